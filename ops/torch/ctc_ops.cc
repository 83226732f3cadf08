#include <algorithm>

#include "ops/kernels/ctc.h"
#include "ops/torch/backend.h"
#include "ops/torch/call.h"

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

template <CtcProblem (*kRead)(Call&)>
void Forward(Call& call) {
  const CtcProblem problem = kRead(call);
  CtcProblem on_host = problem;
  on_host.targets = call.HostInts("targets", {kAny, kAny}).data;
  on_host.logit_lengths = call.HostInts("logits_seq_lens", {kAny}).data;
  on_host.target_lengths = call.HostInts("targets_seq_lens", {kAny}).data;
  CheckCtc(on_host);
  float* loss = call.NewFloats({problem.batch});
  float* saved = nullptr;
  if (call.BackwardFollows()) {
    saved = call.NewFloats({problem.batch, problem.frames, problem.max_labels + kCtcLabels});
  }
  call.backend().CtcForward(problem, loss, saved);
}

template <CtcProblem (*kRead)(Call&)>
void Backward(Call& call) {
  call.backend().CtcBackward(kRead(call), call.Result(1), call.ResultGradient(0),
                             call.Gradient("logits"));
}

}  // namespace

std::vector<Operator> CtcOperators() {
  return {
      {"ctc_loss(Tensor logits, Tensor logits_seq_lens, bool logits_time_major, Tensor targets, "
       "Tensor targets_seq_lens, bool ctc_merge_repeated=True, bool logits_normalize=True, "
       "bool grad_wrt_softmax_in=True, int blank_index=-1, bool zero_infinity=False) -> Tensor",
       Forward<ReadFullSum>,
       Backward<ReadFullSum>,
       {"logits"}},
  };
}

}  // namespace cairn::ops
