#include <algorithm>

#include "ops/bindings/call.h"
#include "ops/kernels/backend.h"
#include "ops/kernels/require.h"

namespace cairn::ops {
namespace {

CtcProblem ReadCtc(Call& call) {
  const Array logits = call.Floats("logits", {kAny, kAny, kAny});
  CtcProblem problem{.classes = logits.shape[2],
                     .logits = logits.data,
                     .time_major = call.Bool("logits_time_major"),
                     .zero_infinity = call.Bool("zero_infinity")};
  problem.frames = logits.shape[problem.time_major ? 0 : 1];
  problem.batch = logits.shape[problem.time_major ? 1 : 0];
  const int64_t blank = call.Int("blank_index");
  problem.blank = std::clamp<int64_t>(blank < 0 ? blank + problem.classes : blank, -1, INT32_MAX);
  const Array targets = call.Ints("targets", {problem.batch, kAny});
  problem.max_labels = targets.shape[1];
  problem.targets = targets.data;
  problem.logit_lengths = call.Ints("logits_seq_lens", {problem.batch}).data;
  problem.target_lengths = call.Ints("targets_seq_lens", {problem.batch}).data;
  return problem;
}

CtcProblem ReadFullSum(Call& call) {
  CtcProblem problem = ReadCtc(call);
  problem.merge_repeated = call.Bool("ctc_merge_repeated");
  problem.normalize = call.Bool("logits_normalize");
  problem.gradient_has_softmax = call.Bool("grad_wrt_softmax_in");
  return problem;
}

void Check(Call& call, CtcProblem p) {
  if (call.OnHost("targets") && call.OnHost("logits_seq_lens") && call.OnHost("targets_seq_lens")) {
    p.targets = call.HostInts("targets", {kAny, kAny}).data;
    p.logit_lengths = call.HostInts("logits_seq_lens", {kAny}).data;
    p.target_lengths = call.HostInts("targets_seq_lens", {kAny}).data;
    return CheckCtc(p);
  }
  CheckCtc({.classes = p.classes, .blank = p.blank});
  ReadLengths(call, "logits_seq_lens", p.batch, p.frames, "the frames of logits");
  ReadLengths(call, "targets_seq_lens", p.batch, p.max_labels, "the width of targets");
  call.backend().CheckLabels(
      {p.batch, p.max_labels, p.targets, p.target_lengths, p.classes, p.blank});
}

float* NewSaved(Call& call, const CtcProblem& problem) {
  if (!call.BackwardFollows()) return nullptr;
  return call.NewFloats({problem.batch, problem.frames, problem.max_labels + kCtcLabels});
}

void FullSum(Call& call) {
  const CtcProblem problem = ReadFullSum(call);
  Check(call, problem);
  float* loss = call.NewFloats({problem.batch});
  call.backend().CtcForward(problem, loss, NewSaved(call, problem));
}

// Normalising shifts all paths alike, so the search can use the logits as they are.
void BestPath(Call& call) {
  const CtcProblem p = ReadCtc(call);
  Check(call, p);
  Backend& backend = call.backend();
  const ViterbiResults path{backend.Scratch<int32_t>(p.frames * p.batch),
                            backend.Scratch<float>(p.batch)};
  backend.CtcBestPath(p, path);
  float* loss = call.NewFloats({p.batch});
  backend.CtcAlongPath(p, path, loss, NewSaved(call, p));
}

template <CtcProblem (*kRead)(Call&)>
void Backward(Call& call) {
  call.backend().CtcBackward(kRead(call), call.Result(1), call.ResultGradient(0),
                             call.Gradient("logits"));
}

void CheckLabels(Call& call, const CtcAutomata& automata) {
  const int64_t width = automata.max_labels;
  if (!call.OnHost("targets") || !call.OnHost("seq_lens")) {
    return call.backend().CheckLabels(
        {automata.batch, width, automata.targets, automata.lengths, INT64_MAX, automata.blank});
  }
  const int32_t* targets = call.HostInts("targets", {kAny, kAny}).data;
  const int32_t* lengths = call.HostInts("seq_lens", {kAny}).data;
  for (int64_t b = 0; b < automata.batch; ++b) {
    for (int64_t j = 0; j < lengths[b]; ++j) {
      const int32_t label = targets[b * width + j];
      Require(label >= 0 && label != automata.blank, "targets[", b, ", ", j, "] is ", label,
              " but must be a class other than blank_idx");
    }
  }
}

void Automata(Call& call) {
  const Array targets = call.Ints("targets", {kAny, kAny});
  const int64_t batch = targets.shape[0];
  const int64_t width = targets.shape[1];
  const int64_t blank = call.Int("blank_idx");
  Require(blank >= 0 && blank <= INT32_MAX, "blank_idx is ", blank, " but must be a class, from 0");
  const CtcAutomata automata{batch,
                             width,
                             targets.data,
                             ReadLengths(call, "seq_lens", batch, width, "the width of targets"),
                             static_cast<int32_t>(blank),
                             call.Bool("label_loop")};
  CheckLabels(call, automata);
  int32_t* edges = call.NewInts({4, automata.EdgeCount()});
  float* weights = call.NewFloats({automata.EdgeCount()});
  call.backend().WriteCtcAutomata(automata, edges, weights, call.NewInts({2, batch}));
}

}  // namespace

std::vector<Operator> CtcOperators() {
  return {
      {"ctc_loss(Tensor logits, Tensor logits_seq_lens, bool logits_time_major, Tensor targets, "
       "Tensor targets_seq_lens, bool ctc_merge_repeated=True, bool logits_normalize=True, "
       "bool grad_wrt_softmax_in=True, int blank_index=-1, bool zero_infinity=False) -> Tensor",
       FullSum,
       UnderAutocast::kFloat32,
       Backward<ReadFullSum>,
       {"logits"}},
      {"ctc_loss_viterbi(Tensor logits, Tensor logits_seq_lens, bool logits_time_major, Tensor "
       "targets, Tensor targets_seq_lens, int blank_index=-1, bool zero_infinity=False) -> Tensor",
       BestPath,
       UnderAutocast::kFloat32,
       Backward<ReadCtc>,
       {"logits"}},
      {"get_ctc_fsa_fast_bw(Tensor targets, Tensor seq_lens, int blank_idx, bool label_loop=True) "
       "-> (Tensor, Tensor, Tensor)",
       Automata},
  };
}

}  // namespace cairn::ops
