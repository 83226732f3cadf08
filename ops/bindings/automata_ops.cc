#include <algorithm>

#include "ops/bindings/call.h"
#include "ops/kernels/backend.h"
#include "ops/kernels/require.h"
#include "ops/kernels/staircase.h"

namespace cairn::ops {
namespace {

FrameScores ReadScores(Call& call) {
  const Array scores = call.Floats("am_scores", {kAny, kAny, kAny});
  return {.frames = scores.shape[0],
          .batch = scores.shape[1],
          .classes = scores.shape[2],
          .scores = scores.data};
}

std::vector<Automaton> ReadAutomata(Call& call, const FrameScores& scores, WeightSign sign) {
  const Array edges = call.HostInts("edges", {4, kAny});
  const EdgeList list{
      .batch = scores.batch,
      .count = edges.shape[1],
      .edges = edges.data,
      .weights = call.HostMask("weights", {edges.shape[1]}).data,
      .start_end_states = call.HostInts("start_end_states", {2, scores.batch}).data};
  return SplitAutomata(list, scores.classes, sign);
}

const int32_t* LengthsFromMask(Call& call, const FrameScores& scores) {
  if (!call.OnHost("float_idx")) {
    int32_t* lengths = call.backend().Scratch<int32_t>(scores.batch);
    call.backend().LengthsFromMask(call.Mask("float_idx", {scores.frames, scores.batch}).data,
                                   scores.frames, scores.batch, lengths);
    return lengths;
  }
  const float* mask = call.HostMask("float_idx", {scores.frames, scores.batch}).data;
  std::vector<int32_t> lengths(scores.batch);
  for (int64_t t = 0; t < scores.frames; ++t) {
    for (int64_t b = 0; b < scores.batch; ++b) {
      if (mask[t * scores.batch + b] == 0) continue;
      Require(lengths[b]++ == t, "float_idx[", t, ", ", b,
              "] is set after a frame that is not; only the end may be padding");
    }
  }
  return call.backend().Upload(lengths);
}

void SumPaths(Call& call, const FrameScores& costs, const std::vector<Automaton>& automata) {
  float* fwdbwd = call.NewFloats({costs.frames, costs.batch, costs.classes});
  call.backend().BaumWelch(costs, automata, fwdbwd, call.NewFloats({costs.frames, costs.batch}));
}

void FastBaumWelch(Call& call) {
  FrameScores costs = ReadScores(call);
  costs.lengths = LengthsFromMask(call, costs);
  SumPaths(call, costs, ReadAutomata(call, costs, WeightSign::kCosts));
}

void FastViterbi(Call& call) {
  FrameScores scores = ReadScores(call);
  scores.lengths =
      ReadLengths(call, "am_seq_len", scores.batch, scores.frames, "the frames of am_scores");
  const int64_t filler = call.Int("mask_idx");
  Require(filler == static_cast<int32_t>(filler), "mask_idx does not fit in 32 bits");
  call.backend().Viterbi(scores, ReadAutomata(call, scores, WeightSign::kLogProbabilities),
                         {.alignment = call.NewInts({scores.frames, scores.batch}),
                          .scores = call.NewFloats({scores.batch}),
                          .filler = static_cast<int32_t>(filler)});
}

OwnedEdgeList ReadStaircases(Call& call) {
  const Array lengths = call.HostInts("seq_lens", {kAny});
  std::vector<Staircase> staircases;
  staircases.reserve(lengths.size());
  for (int64_t b = 0; b < lengths.size(); ++b) {
    staircases.push_back({.length = lengths.data[b], .with_loop = call.Bool("with_loop")});
  }
  for (const auto& [name, limit] : {std::pair{"max_skip", &Staircase::max_skip},
                                    {"start_max_skip", &Staircase::start_max_skip},
                                    {"end_max_skip", &Staircase::end_max_skip}}) {
    if (!call.Has(name)) continue;
    const bool shared = call.ShapeOf(name).empty();
    const int32_t* values = call.HostInts(name, shared ? Shape() : lengths.shape).data;
    for (int64_t b = 0; b < lengths.size(); ++b) staircases[b].*limit = values[shared ? 0 : b];
  }
  return BuildStaircases(staircases);
}

void StaircaseAutomata(Call& call) {
  const OwnedEdgeList list = ReadStaircases(call);
  std::ranges::copy(list.edges, call.NewHostInts({4, list.View().count}));
  std::ranges::copy(list.weights, call.NewHostFloats({list.View().count}));
  std::ranges::copy(list.start_end_states, call.NewHostInts({2, list.View().batch}));
}

void StaircaseBaumWelch(Call& call) {
  FrameScores costs = ReadScores(call);
  costs.lengths = ReadLengths(call, "seq_lens", costs.batch, std::min(costs.frames, costs.classes),
                              "the frames or the classes of am_scores, whichever are fewer");
  SumPaths(call, costs,
           SplitAutomata(ReadStaircases(call).View(), costs.classes, WeightSign::kCosts));
}

}  // namespace

std::vector<Operator> AutomataOperators() {
  return {
      {"fast_baum_welch(Tensor am_scores, Tensor edges, Tensor weights, Tensor start_end_states, "
       "Tensor float_idx) -> (Tensor, Tensor)",
       FastBaumWelch, UnderAutocast::kFloat32},
      {"fast_viterbi(Tensor am_scores, Tensor am_seq_len, Tensor edges, Tensor weights, Tensor "
       "start_end_states, int mask_idx=0) -> (Tensor, Tensor)",
       FastViterbi, UnderAutocast::kFloat32},
      {"tf_fast_bw_fsa_staircase(Tensor seq_lens, bool with_loop=False, Tensor? max_skip=None, "
       "Tensor? start_max_skip=None, Tensor? end_max_skip=None) -> (Tensor, Tensor, Tensor)",
       StaircaseAutomata},
      {"fast_baum_welch_staircase(Tensor am_scores, Tensor seq_lens, bool with_loop=False, Tensor? "
       "max_skip=None, Tensor? start_max_skip=None, Tensor? end_max_skip=None) -> (Tensor, Tensor)",
       StaircaseBaumWelch, UnderAutocast::kFloat32},
  };
}

}  // namespace cairn::ops
