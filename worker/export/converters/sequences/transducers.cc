// The transducer losses. ops/kernels/transducer.h describes their lattices.
#include "worker/export/converters/sequences/sequences.h"

namespace cairn::exporter {
namespace {

// Two numbers for each cell (B,T,positions) of the lattices: one for the step that emits the blank,
// and one for the step that emits the next label. They are log probabilities or shares of paths.
struct BlankAndLabel {
  Tensor blank, label;
};

struct TransducerBatch {
  Tensor frames, label_counts;  // (B)
  Tensor blank;
  Tensor labels;  // (B,U+1), with the blank from a sequence's last position on.

  TransducerBatch(const Call& c, Tensor logits) {
    const Tensor targets = c.Get("targets"), classes = Size(logits, -1);
    frames = ReadLengths(c, "logit_lengths", Size(logits, 1), "the frames of the logits");
    label_counts = ReadLengths(c, "target_lengths", Size(targets, 1), "the width of targets");
    blank = ReadBlank(c, classes);
    labels = Pad(LabelsBesideBlank(targets, label_counts, classes, blank), {0}, {1}, blank);
  }

  void RequirePositions(Tensor count) const {
    count.builder().Require(Equal(count, Size(labels, 1)), "one more label position than targets");
  }
};

// Walks along the anti-diagonals, whose cells do not depend on each other.
class TransducerLattices {
 public:
  // `steps` are log probabilities. Those outside a sequence may be anything.
  TransducerLattices(const TransducerBatch& batch, const BlankAndLabel& steps)
      : batch_(batch),
        times_(Places(steps.blank, 1)),
        positions_(Places(batch.labels, 1)),
        ends_(AsColumn(batch.frames + batch.label_counts)),
        diagonals_(Item(Size(steps.blank, 1) + Size(batch.labels, 1))) {
    const Tensor counts = AsColumn(batch.label_counts);
    blanks_ = ByDiagonal(steps.blank, AtMost(positions_, counts));
    labels_ = ByDiagonal(steps.label, Less(positions_, counts));
    start_ = Expand(OnlyAt(positions_.builder().Scalar(DType::kInt64, 0)), {ShapeOf(batch.labels)});
  }

  Tensor Total() const { return Min(Squeeze(TotalOf(Forward(0)[0]), {1}), 0); }

  // The shares of all paths that leave each cell by each step, rounded as the kernel rounds them.
  BlankAndLabel Shares() const {
    const Tensors forward = Forward(1);
    const Tensor end = OnlyAt(AsColumn(batch_.label_counts));
    const Tensors backward = Loop(
        diagonals_, {end, end, end},
        [&](Tensor step, const Tensors& now) {
          const Tensor d = diagonals_ - 1 - step;
          const Tensor above = Slice(Pad(now[2], {0}, {1}, -kInfinity), 1, 1, kEnd);
          const Tensor blank = Gather(blanks_, d, 1) + now[2],
                       label = Gather(labels_, d, 1) + above;
          return Tensors{blank, label, Where(Less(d, ends_), LogSum({blank, label}), now[2])};
        },
        2);
    const Tensor arriving =
        Slice(Concat({Unsqueeze(start_, {0}), forward[1]}, 0), 0, 0, -1) - TotalOf(forward[0]);
    const Tensor places = Expand(AsColumn(times_) + positions_, {Size(start_, 0), 1, 1});
    const auto share = [&](Tensor onward) {
      const Tensor logarithm = TakeAlong(SwapAxes(arriving + Flip(onward, 0), 0, 1), places, 1);
      return Doubles(
          Where(AtMost(-30, logarithm), Cast(Exp(Min(logarithm, 0)), DType::kFloat32), 0));
    };
    return {share(backward[3]), share(backward[4])};
  }

 private:
  Tensor OnlyAt(Tensor position) const {
    return Where(Equal(positions_, position), positions_.builder().Scalar(DType::kFloat64, 0),
                 -kInfinity);
  }

  // (B, T + U + 1, U + 1), where cell (t, u) lies in row t + u.
  Tensor ByDiagonal(Tensor steps, Tensor has_position) const {
    const Tensor times = AsColumn(Range(diagonals_)) - positions_;
    const Tensor has_time = And(AtMost(0, times), Less(times, Unsqueeze(batch_.frames, {1, 2})));
    const Tensor places = Where(And(has_time, AsRow(has_position)), times, -1);
    return TakeAlong(Pad(steps, {0, 0}, {1, 0}, -kInfinity), places, 1);
  }

  // The forward scores on the last diagonal and, if `recorded` is 1, those after every step.
  Tensors Forward(int recorded) const {
    const auto step = [&](Tensor d, const Tensors& now) {
      const Tensor next =
          LogSum({now[0] + Gather(blanks_, d, 1), ShiftedUp(now[0] + Gather(labels_, d, 1), 1)});
      return Tensors{Where(Less(d, ends_), next, now[0])};
    };
    return Loop(diagonals_, {start_}, step, recorded);
  }

  Tensor TotalOf(Tensor last) const { return TakeAlong(last, AsColumn(batch_.label_counts), 1); }

  const TransducerBatch& batch_;
  Tensor times_, positions_, ends_, diagonals_, blanks_, labels_, start_;
};

// `labels` has each cell's next label.
BlankAndLabel JoinerSteps(const TransducerBatch& batch, Tensor logits, Tensor labels) {
  const Tensor sums = Squeeze(LogSumAlong(logits, 3), {3});
  return {Doubles(Gather(logits, batch.blank, 3)) - sums,
          Doubles(Squeeze(TakeAlong(logits, AsColumn(labels), 3), {3})) - sums};
}

Tensor LabelsByFrame(const TransducerBatch& batch, Tensor logits) {
  return Expand(AsRow(batch.labels), {Size(logits, 1), 1});
}

Tensor FullLoss(Call& c) {
  const Tensor logits = Widened(c.Self());
  const TransducerBatch batch(c, logits);
  batch.RequirePositions(Size(logits, 2));
  const BlankAndLabel steps = JoinerSteps(batch, logits, LabelsByFrame(batch, logits));
  return LossOf(c, TransducerLattices(batch, steps).Total());
}

// The first label position of each frame's band, as (B,T,1).
Tensor ReadBandStarts(const Call& c, Tensor positions) {
  return AsColumn(ReadLengths(c, "band_starts", positions - 1, "the last label position"));
}

Tensor BandedLoss(Call& c) {
  const Tensor logits = Widened(c.Self()), band = Item(Size(logits, 2));
  const TransducerBatch batch(c, logits);
  const Tensor positions = Size(batch.labels, 1), starts = ReadBandStarts(c, positions);
  const Tensor labels =
      TakeAlong(LabelsByFrame(batch, logits), Min(starts + Range(band), positions - 1), 2);
  const BlankAndLabel steps = JoinerSteps(batch, logits, labels);
  const Tensor offsets = Range(positions) - starts;
  const Tensor places = Where(And(AtMost(0, offsets), Less(offsets, band)), offsets, band);
  const auto spread = [&](Tensor it) {
    return TakeAlong(Pad(it, {0}, {1}, -kInfinity), places, 2);
  };
  return LossOf(c, TransducerLattices(batch, {spread(steps.blank), spread(steps.label)}).Total());
}

Tensor GatherBands(Call& c) {
  const Tensor predicted = c.Self(), positions = Size(predicted, 1);
  const Tensor places = ReadBandStarts(c, positions) + Range(Min(positions, c.Int("band")));
  return Op("GatherND", {Pad(predicted, {0, 0}, {1, 0}), AsColumn(Min(places, positions))},
            {{"batch_dims", 1}});
}

// The steps of a joiner that adds encoder (B,T,V) and predictor (B,P,V), where P is U + 1 or 1. The
// positions take turns, so that no (B,T,P,V) is made.
BlankAndLabel AddingSteps(const TransducerBatch& batch, Tensor encoder, Tensor predictor) {
  const Tensor none = Full(encoder.builder(), {ShapeOf(encoder, 0, 2)}, DType::kFloat64, 0);
  const auto normalize = [&](Tensor u, const Tensors&) {
    return Tensors{Squeeze(LogSumAlong(encoder + AsRow(Gather(predictor, u, 1)), 2), {2})};
  };
  const Tensor sums = MoveAxis(Loop(Size(predictor, 1), {none}, normalize, 1)[1], 0, 2);
  const Tensor by_position = Expand(predictor, {Size(batch.labels, 1), 1});
  return {
      AsColumn(Gather(encoder, batch.blank, 2)) + AsRow(Gather(by_position, batch.blank, 2)) - sums,
      TakeAlong(encoder, LabelsByFrame(batch, encoder), 2) +
          SwapAxes(TakeAlong(by_position, AsColumn(batch.labels), 2), 1, 2) - sums};
}

// Chooses where each frame's band of label positions starts, for the pruned loss. It follows the
// kernel in ops/kernels/portable/transducer_bands.h, which explains the rule.
Tensor ChooseBands(const TransducerBatch& batch, const BlankAndLabel& shares, Tensor band) {
  const Tensor frames = Item(Size(shares.blank, 1)), later = Size(shares.blank, 2) - band;
  const Tensor last = Max(batch.label_counts + 1 - band, 0);
  const Tensor changes = Slice(shares.blank, 2, band, kEnd) - Slice(shares.blank, 2, 0, later);
  const Tensor kept = Pad(RunningSum(changes, 2) - Slice(shares.label, 2, 0, later), {1}, {0});
  const Tensor is_allowed = AtMost(Places(kept, 2), Unsqueeze(last, {1, 2}));
  const Tensor best = PlaceOfMax(Where(is_allowed, kept, -kInfinity), 2, false);
  const auto smooth = [&](Tensor step, const Tensors& now) -> Tensors {
    const Tensor t = frames - 1 - step, is_real = Less(t, batch.frames);
    const Tensor lowest = Min(now[1], Where(Less(t + 1, batch.frames), Gather(best, t, 1), last));
    const Tensor start = Max(now[2] - (band - 1), lowest);
    return {Where(is_real, Min(start, t * (band - 1)), last), lowest, start};
  };
  return SwapAxes(Flip(Loop(frames, {last, last, last}, smooth, 1)[3], 0), 0, 1);
}

Tensors SimpleLoss(Call& c) {
  const Tensor encoder = Doubles(c.Self()), predictor = Doubles(c.Get("predictor_logits"));
  const TransducerBatch batch(c, encoder);
  batch.RequirePositions(Size(predictor, 1));
  BlankAndLabel steps;
  const auto mix_in = [&](double scale, Tensor by_frame, Tensor by_position) {
    if (scale <= 0) return;  // Such a term may be infinite.
    const BlankAndLabel term = AddingSteps(batch, by_frame, by_position);
    steps = steps.blank
                ? BlankAndLabel{steps.blank + term.blank * scale, steps.label + term.label * scale}
                : BlankAndLabel{term.blank * scale, term.label * scale};
  };
  const double alone = c.Float("predictor_only_scale", 0), mean = c.Float("encoder_only_scale", 0);
  mix_in(1 - (alone + mean), encoder, predictor);
  mix_in(alone, FullLike(encoder, 0), predictor);
  const Tensor is_real = AsColumn(AtMost(Places(predictor, 1), AsColumn(batch.label_counts)));
  mix_in(mean, encoder,
         LogSumAlong(Where(is_real, predictor - LogSumAlong(predictor, 2), -kInfinity), 1));
  const TransducerLattices lattices(batch, steps);
  const Tensor band = Item(Min(Size(predictor, 1), c.Int("band", 5)));
  return {LossOf(c, lattices.Total()),
          c.Wants(1) ? ChooseBands(batch, lattices.Shares(), band) : Tensor()};
}

}  // namespace

void AddTransducers(Dispatcher& t) {
  const std::string sequences = " logit_lengths targets target_lengths blank_index zero_infinity";
  t.Add("cairn::transducer_loss", "self" + sequences, FullLoss);
  t.Add("cairn::banded_transducer_loss", "self band_starts" + sequences, BandedLoss);
  t.Add("cairn::simple_transducer_loss",
        "self predictor_logits" + sequences + " band predictor_only_scale encoder_only_scale",
        SimpleLoss);
  t.Add("cairn::gather_bands", "self band_starts band", GatherBands);
}

}  // namespace cairn::exporter
