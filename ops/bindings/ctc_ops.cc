#include <algorithm>

#include "ops/bindings/call.h"
#include "ops/kernels/backend.h"
#include "ops/kernels/cpu_loops.h"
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

// Returns the problem with its integers on the host.
CtcProblem Checked(Call& call, CtcProblem problem) {
  problem.targets = call.HostInts("targets", {kAny, kAny}).data;
  problem.logit_lengths = call.HostInts("logits_seq_lens", {kAny}).data;
  problem.target_lengths = call.HostInts("targets_seq_lens", {kAny}).data;
  CheckCtc(problem);
  return problem;
}

float* NewSaved(Call& call, const CtcProblem& problem) {
  if (!call.BackwardFollows()) return nullptr;
  return call.NewFloats({problem.batch, problem.frames, problem.max_labels + kCtcLabels});
}

void FullSum(Call& call) {
  const CtcProblem problem = ReadFullSum(call);
  Checked(call, problem);
  float* loss = call.NewFloats({problem.batch});
  call.backend().CtcForward(problem, loss, NewSaved(call, problem));
}

int64_t EdgeCount(const CtcAutomata& automata) {
  const int64_t count = automata.batch * automata.edges_each();
  Require(count < INT32_MAX, "targets needs more than 2^31 edges; use a smaller batch");
  return count;
}

std::vector<Automaton> HostAutomata(const CtcProblem& on_host) {
  const CtcAutomata automata{on_host.batch, on_host.max_labels, on_host.targets,
                             on_host.target_lengths, on_host.blank};
  const int64_t count = EdgeCount(automata);
  std::vector<int32_t> edges(4 * count);
  std::vector<float> weights(count);
  std::vector<int32_t> ends(2 * on_host.batch);
  CpuLoops loops;
  WriteCtcAutomata(loops, automata, edges.data(), weights.data(), ends.data());
  return SplitAutomata({on_host.batch, count, edges.data(), weights.data(), ends.data()},
                       on_host.classes, WeightSign::kLogProbabilities);
}

// Normalising shifts all paths alike, so the search can use the logits as they are.
void BestPath(Call& call) {
  const CtcProblem p = ReadCtc(call);
  const std::vector<Automaton> automata = HostAutomata(Checked(call, p));
  Backend& backend = call.backend();
  const ViterbiResults path{backend.Scratch<int32_t>(p.frames * p.batch),
                            backend.Scratch<float>(p.batch)};
  backend.Viterbi({p.frames, p.batch, p.classes, p.logits, p.time_major, p.logit_lengths}, automata,
                  path);
  float* loss = call.NewFloats({p.batch});
  backend.CtcAlongPath(p, path, loss, NewSaved(call, p));
}

template <CtcProblem (*kRead)(Call&)>
void Backward(Call& call) {
  call.backend().CtcBackward(kRead(call), call.Result(1), call.ResultGradient(0),
                             call.Gradient("logits"));
}

void Automata(Call& call) {
  const Array targets = call.HostInts("targets", {kAny, kAny});
  const int64_t batch = targets.shape[0];
  const int64_t width = targets.shape[1];
  const int64_t blank = call.Int("blank_idx");
  Require(blank >= 0 && blank <= INT32_MAX, "blank_idx is ", blank, " but must be a class, from 0");
  const CtcAutomata automata{batch,
                             width,
                             call.Ints("targets", targets.shape).data,
                             ReadLengths(call, "seq_lens", batch, width, "the width of targets"),
                             static_cast<int32_t>(blank),
                             call.Bool("label_loop")};
  const int32_t* lengths = call.HostInts("seq_lens", {batch}).data;
  for (int64_t b = 0; b < batch; ++b) {
    for (int64_t j = 0; j < lengths[b]; ++j) {
      const int32_t label = targets.data[b * width + j];
      Require(label >= 0 && label != blank, "targets[", b, ", ", j, "] is ", label,
              " but must be a class other than blank_idx");
    }
  }
  int32_t* edges = call.NewInts({4, EdgeCount(automata)});
  float* weights = call.NewFloats({EdgeCount(automata)});
  call.backend().WriteCtcAutomata(automata, edges, weights, call.NewInts({2, batch}));
}

}  // namespace

std::vector<Operator> CtcOperators() {
  return {
      {"ctc_loss(Tensor logits, Tensor logits_seq_lens, bool logits_time_major, Tensor targets, "
       "Tensor targets_seq_lens, bool ctc_merge_repeated=True, bool logits_normalize=True, "
       "bool grad_wrt_softmax_in=True, int blank_index=-1, bool zero_infinity=False) -> Tensor",
       FullSum,
       Backward<ReadFullSum>,
       {"logits"}},
      {"ctc_loss_viterbi(Tensor logits, Tensor logits_seq_lens, bool logits_time_major, Tensor "
       "targets, Tensor targets_seq_lens, int blank_index=-1, bool zero_infinity=False) -> Tensor",
       BestPath,
       Backward<ReadCtc>,
       {"logits"}},
      {"get_ctc_fsa_fast_bw(Tensor targets, Tensor seq_lens, int blank_idx, bool label_loop=True) "
       "-> (Tensor, Tensor, Tensor)",
       Automata},
  };
}

}  // namespace cairn::ops
