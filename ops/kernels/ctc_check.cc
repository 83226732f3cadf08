#include "ops/kernels/arguments.h"
#include "ops/kernels/ctc.h"
#include "ops/kernels/require.h"

namespace cairn::ops {

void CheckCtc(const CtcProblem& problem) {
  Require(problem.blank >= 0 && problem.blank < problem.classes,
          "blank_index must name one of the ", problem.classes, " classes of logits");
  RequireLengths("logits_seq_lens", problem.logit_lengths, problem.batch, problem.frames,
                 "the frames of logits");
  RequireLengths("targets_seq_lens", problem.target_lengths, problem.batch, problem.max_labels,
                 "the width of targets");
  RequireTargets({problem.batch, problem.max_labels, problem.targets, problem.target_lengths,
                  problem.classes, problem.blank});
}

}  // namespace cairn::ops
