#include <algorithm>

#include "ops/bindings/call.h"
#include "ops/kernels/backend.h"
#include "ops/kernels/require.h"

namespace cairn::ops {
namespace {

// `logits` has the batch and the frames first, and the classes last.
TransducerLattices ReadLattices(Call& call, const Shape& logits) {
  const int64_t batch = logits[0], classes = logits.back(), blank = call.Int("blank_index");
  Require(blank >= -classes && blank < classes, "blank_index is ", blank,
          " but must name one of the ", classes, " classes of the logits");
  const Array targets = call.Ints("targets", {batch, kAny});
  return {.batch = batch,
          .frames = logits[1],
          .max_labels = targets.shape[1],
          .classes = classes,
          .logit_lengths = call.Ints("logit_lengths", {batch}).data,
          .targets = targets.data,
          .target_lengths = call.Ints("target_lengths", {batch}).data,
          .blank = static_cast<int32_t>(blank < 0 ? blank + classes : blank),
          .zero_infinity = call.Bool("zero_infinity")};
}

void RequirePositions(const char* name, int64_t positions, const TransducerLattices& lattices) {
  Require(positions == lattices.max_labels + 1, name, " has ", positions,
          " label positions, but targets is ", lattices.max_labels, " wide and so needs ",
          lattices.max_labels + 1, ": one before each label and one after the last");
}

void CheckBandStarts(Call& call, int64_t batch, int64_t frames, int64_t last_position) {
  if (!call.OnHost("band_starts")) {
    return call.backend().CheckLengths(call.Ints("band_starts", {batch, frames}).data,
                                       batch * frames, last_position);
  }
  const int32_t* starts = call.HostInts("band_starts", {batch, frames}).data;
  for (int64_t i = 0; i < batch * frames; ++i) {
    Require(starts[i] >= 0 && starts[i] <= last_position, "band_starts[", i / frames, ", ",
            i % frames, "] is ", starts[i], " but must lie between 0 and ", last_position,
            ", the last label position");
  }
}

void CheckLattices(Call& call, const TransducerLattices& all) {
  ReadLengths(call, "logit_lengths", all.batch, all.frames, "the frames of the logits");
  ReadLengths(call, "target_lengths", all.batch, all.max_labels, "the width of targets");
  if (all.band_starts) CheckBandStarts(call, all.batch, all.frames, all.max_labels);
  PaddedLabels labels{all.batch,          all.max_labels, all.targets,
                      all.target_lengths, all.classes,    all.blank};
  if (!call.OnHost("targets") || !call.OnHost("target_lengths"))
    return call.backend().CheckLabels(labels);
  labels.labels = call.HostInts("targets", {kAny, kAny}).data;
  labels.lengths = call.HostInts("target_lengths", {kAny}).data;
  RequireTargets(labels);
}

// An array by cell of a struct of floats, which is kept for the backward pass.
template <typename T>
T* NewByCell(Call& call, const TransducerLattices& all) {
  return reinterpret_cast<T*>(
      call.NewFloats({all.batch, all.frames, all.band, sizeof(T) / sizeof(float)}));
}

TransducerProblem ReadFull(Call& call) {
  const Array logits = call.Floats("logits", {kAny, kAny, kAny, kAny});
  const TransducerLattices lattices = ReadLattices(call, logits.shape);
  RequirePositions("logits", logits.shape[2], lattices);
  return {lattices, logits.data};
}

TransducerProblem ReadBanded(Call& call) {
  const Array logits = call.Floats("logits", {kAny, kAny, kAny, kAny});
  TransducerLattices lattices = ReadLattices(call, logits.shape);
  lattices.band = logits.shape[2];
  Require(lattices.band > 0, "logits has bands of no label positions");
  lattices.band_starts = call.Ints("band_starts", {lattices.batch, lattices.frames}).data;
  return {lattices, logits.data};
}

template <TransducerProblem (*kRead)(Call&)>
void Forward(Call& call) {
  TransducerProblem problem = kRead(call);
  CheckLattices(call, problem.lattices);
  float* loss = call.NewFloats({problem.lattices.batch});
  if (call.BackwardFollows()) {
    problem.softmaxes = NewByCell<Softmax>(call, problem.lattices);
    problem.shares = NewByCell<StepShares>(call, problem.lattices);
  }
  call.backend().TransducerForward(problem, loss);
}

template <TransducerProblem (*kRead)(Call&)>
void Backward(Call& call) {
  TransducerProblem problem = kRead(call);
  problem.softmaxes = reinterpret_cast<Softmax*>(call.Result(1));
  problem.shares = reinterpret_cast<StepShares*>(call.Result(2));
  call.backend().TransducerBackward(problem, call.ResultGradient(0), call.Gradient("logits"));
}

SimpleTransducerProblem ReadSimple(Call& call) {
  const Array encoder = call.Floats("encoder_logits", {kAny, kAny, kAny});
  const TransducerLattices lattices = ReadLattices(call, encoder.shape);
  const Array predictor = call.Floats("predictor_logits", {lattices.batch, kAny, lattices.classes});
  RequirePositions("predictor_logits", predictor.shape[1], lattices);
  const SimpleTransducerProblem p{lattices, encoder.data, predictor.data,
                                  call.Real("predictor_only_scale"),
                                  call.Real("encoder_only_scale")};
  Require(p.predictor_only_scale >= 0 && p.encoder_only_scale >= 0 && p.JointScale() >= 0,
          "predictor_only_scale is ", p.predictor_only_scale, " and encoder_only_scale is ",
          p.encoder_only_scale, ", but each must be at least 0 and their sum at most 1");
  return p;
}

// A band is never wider than all positions.
int64_t ReadBand(Call& call, int64_t positions) {
  const int64_t band = call.Int("band");
  Require(band >= std::min<int64_t>(2, positions), "band is ", band,
          " but must be at least 2, so that a frame can say a label");
  return std::min(band, positions);
}

void SimpleForward(Call& call) {
  SimpleTransducerProblem problem = ReadSimple(call);
  const TransducerLattices& all = problem.lattices;
  const int64_t band = ReadBand(call, all.max_labels + 1);
  CheckLattices(call, all);
  Backend& backend = call.backend();
  float* loss = call.NewFloats({all.batch});
  int32_t* starts = call.NewInts({all.batch, all.frames});
  problem.shares = call.BackwardFollows() ? NewByCell<StepShares>(call, all)
                                          : backend.Scratch<StepShares>(all.CellCount());
  backend.SimpleTransducerForward(problem, loss);
  backend.ChooseBands(all, problem.shares, band, starts);
}

void SimpleBackward(Call& call) {
  SimpleTransducerProblem problem = ReadSimple(call);
  problem.shares = reinterpret_cast<StepShares*>(call.Result(2));
  call.backend().SimpleTransducerBackward(problem, call.ResultGradient(0),
                                          call.Gradient("encoder_logits"),
                                          call.Gradient("predictor_logits"));
}

Banding ReadBanding(Call& call) {
  const Shape predicted = call.ShapeOf("predicted");
  RequireShape("predicted", predicted, {kAny, kAny, kAny});
  Require(predicted[1] > 0, "predicted has no label positions, but needs one even without labels");
  const Array starts = call.Ints("band_starts", {predicted[0], kAny});
  return {.batch = predicted[0],
          .positions = predicted[1],
          .features = predicted[2],
          .frames = starts.shape[1],
          .band = ReadBand(call, predicted[1]),
          .starts = starts.data};
}

void Gather(Call& call) {
  const Banding bands = ReadBanding(call);
  const float* predicted = call.Floats("predicted", {kAny, kAny, kAny}).data;
  CheckBandStarts(call, bands.batch, bands.frames, bands.positions - 1);
  call.backend().GatherBands(
      bands, predicted, call.NewFloats({bands.batch, bands.frames, bands.band, bands.features}));
}

void GatherBackward(Call& call) {
  call.backend().SumBands(ReadBanding(call), call.ResultGradient(0), call.Gradient("predicted"));
}

}  // namespace

std::vector<Operator> TransducerOperators() {
  return {
      {"transducer_loss(Tensor logits, Tensor logit_lengths, Tensor targets, "
       "Tensor target_lengths, int blank_index=-1, bool zero_infinity=False) -> Tensor",
       Forward<ReadFull>,
       UnderAutocast::kFloat32,
       Backward<ReadFull>,
       {"logits"}},
      {"simple_transducer_loss(Tensor encoder_logits, Tensor predictor_logits, "
       "Tensor logit_lengths, Tensor targets, Tensor target_lengths, int blank_index=-1, "
       "bool zero_infinity=False, int band=5, float predictor_only_scale=0.0, "
       "float encoder_only_scale=0.0) -> (Tensor, Tensor)",
       SimpleForward,
       UnderAutocast::kFloat32,
       SimpleBackward,
       {"encoder_logits", "predictor_logits"}},
      {"gather_bands(Tensor predicted, Tensor band_starts, int band) -> Tensor",
       Gather,
       UnderAutocast::kUnchanged,
       GatherBackward,
       {"predicted"}},
      {"banded_transducer_loss(Tensor logits, Tensor band_starts, Tensor logit_lengths, "
       "Tensor targets, Tensor target_lengths, int blank_index=-1, bool zero_infinity=False) "
       "-> Tensor",
       Forward<ReadBanded>,
       UnderAutocast::kFloat32,
       Backward<ReadBanded>,
       {"logits"}},
  };
}

}  // namespace cairn::ops
