// The CTC losses: PyTorch's and cairn's.
#include "worker/export/converters/sequences/sequences.h"

namespace cairn::exporter {
namespace {

// State 2j is the blank before label j, and state 2j + 1 is that label.
struct CtcLattice {
  Tensor frames, label_counts;  // (B)
  Tensor is_label;              // (S)
  Tensor classes;               // (B,S)

  CtcLattice(Tensor frames, Tensor labels, Tensor label_counts, Tensor blank)
      : frames(frames), label_counts(label_counts) {
    const Tensor states = Range(Size(labels, 1) * 2 + 1);
    is_label = Equal(Remainder(states, 2), 1);
    classes = Where(is_label, Gather(Pad(labels, {0}, {1}), states / 2, 1), blank);
  }

  // Each state's element of scores (T,B,V).
  Tensor Emissions(Tensor scores) const {
    return Doubles(TakeAlong(scores, Expand(classes, {Size(scores, 0), 1, 1}), 2));
  }

  // The log probability (B) of all paths, or of the best. Without `merges`, a label takes one
  // frame.
  Tensor Paths(Tensor emissions, bool merges, bool only_best) const {
    const auto join = [&](const Tensors& ways) {
      return only_best ? Op("Max", {ways.begin(), ways.end()}) : LogSum(ways);
    };
    const Tensor wide = Doubles(classes);
    const Tensor may_skip = merges ? Not(Equal(wide, ShiftedUp(wide, 2))) : is_label;
    const Tensor start = Where(Equal(Places(wide, 1), 0), FullLike(wide, 0), -kInfinity);
    const Tensor end = Loop(LargestCount(frames), {start}, [&](Tensor t, const Tensors& now) {
      const Tensor arriving =
          join({merges ? now[0] : Where(is_label, -kInfinity, now[0]), ShiftedUp(now[0], 1),
                Where(may_skip, ShiftedUp(now[0], 2), -kInfinity)});
      return Tensors{Where(Less(t, AsColumn(frames)), arriving + Gather(emissions, t, 0), now[0])};
    })[0];
    const Tensor last = AsColumn(label_counts * 2);
    return Squeeze(join({TakeAlong(end, last, 1), TakeAlong(ShiftedUp(end, 1), last, 1)}), {1});
  }
};

Tensor CairnCtc(const Call& c, bool only_best) {
  const Tensor given = Widened(c.Get("logits")), targets = c.Get("targets");
  const Tensor logits = c.Flag("logits_time_major") ? given : SwapAxes(given, 0, 1);
  const Tensor frames = ReadLengths(c, "logits_seq_lens", Size(logits, 0), "the frames of logits");
  const Tensor counts =
      ReadLengths(c, "targets_seq_lens", Size(targets, 1), "the width of targets");
  const Tensor blank = ReadBlank(c, Size(logits, 2));
  const CtcLattice lattice(frames, LabelsBesideBlank(targets, counts, Size(logits, 2), blank),
                           counts, blank);
  const bool normalizes = c.Flag("logits_normalize", true);
  Tensor emissions = lattice.Emissions(logits);
  if (normalizes) emissions = emissions - LogSumAlong(logits, 2);
  const Tensor total = lattice.Paths(emissions, c.Flag("ctc_merge_repeated", true), only_best);
  // A NaN shows even where no path goes through it.
  const Tensor is_real = AsColumn(Less(AsColumn(Places(logits, 0)), frames));
  const Tensor is_spoilt = AnyAlong(And(is_real, Not(Less(emissions, kInfinity))), {0, 2});
  return LossOf(c, Where(is_spoilt, kNan, normalizes ? Min(total, 0) : total));
}

// PyTorch also takes all targets in one vector.
Tensor PaddedTargets(Tensor targets, Tensor counts) {
  if (targets.rank() == 2) return targets;
  targets.builder().Require(AtMost(Reduce("Sum", counts, {0}), Item(Size(targets, 0))),
                            "as many targets as target_lengths add up to");
  const Tensor places = AsColumn(RunningSum(counts, 0) - counts) + Range(LargestCount(counts));
  return Gather(targets, Min(places, Size(targets, 0) - 1), 0);
}

Tensor TorchCtc(const Call& c, int64_t reduction) {
  constexpr int64_t kNone = 0, kMean = 1;
  const auto read = [&](const char* name, Tensor most, const char* limit) {
    const bool is_list = std::holds_alternative<Argument::List>(c[name].content);
    return CheckedLengths(is_list ? Pack(c.builder, c.Sizes(name)) : Flatten(c.Get(name)), name,
                          most, limit);
  };
  const bool is_batched = c.Self().rank() == 3;
  const Tensor scores = is_batched ? c.Self() : Unsqueeze(c.Self(), {1});
  const Tensor targets = c.Get("targets"),
               blank = c.builder.Scalar(DType::kInt64, c.Int("blank", 0));
  const Tensor frames = read("input_lengths", Size(scores, 0), "the frames");
  const Tensor counts = read("target_lengths", Size(targets, -1), "the width of targets");
  const Tensor labels = RealLabels(PaddedTargets(targets, counts), counts, Size(scores, 2), blank);
  const CtcLattice lattice(frames, labels, counts, blank);
  const Tensor losses = LossOf(c, lattice.Paths(lattice.Emissions(scores), true, false));
  if (reduction == kNone) return is_batched ? losses : Item(losses);
  if (reduction == kMean) return Reduce("Mean", losses / Max(Doubles(counts), 1), {0});
  return Reduce("Sum", losses, {0});
}

}  // namespace

void AddCtc(Dispatcher& t) {
  t.Add("ctc_loss.Tensor ctc_loss.IntList",
        "self targets input_lengths target_lengths blank reduction zero_infinity",
        [](Call& c) { return TorchCtc(c, c.Int("reduction", 1)); });
  // The operators that call this one apply zero_infinity themselves.
  t.Add("_ctc_loss _ctc_loss.Tensor", "self targets input_lengths target_lengths blank",
        [](Call& c) { return TorchCtc(c, 0); });
  const std::string sequences =
      "logits logits_seq_lens logits_time_major targets targets_seq_lens ";
  t.Add("cairn::ctc_loss",
        sequences +
            "ctc_merge_repeated logits_normalize grad_wrt_softmax_in blank_index zero_infinity",
        [](Call& c) { return CairnCtc(c, false); });
  t.Add("cairn::ctc_loss_viterbi", sequences + "blank_index zero_infinity",
        [](Call& c) { return CairnCtc(c, true); });
}

}  // namespace cairn::exporter
