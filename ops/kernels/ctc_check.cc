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
  for (int64_t b = 0; b < problem.batch; ++b) {
    for (int64_t j = 0; j < problem.target_lengths[b]; ++j) {
      const int32_t label = problem.targets[b * problem.max_labels + j];
      Require(label >= 0 && label < problem.classes, "targets[", b, ", ", j, "] is ", label,
              " but logits has only the classes 0 to ", problem.classes - 1);
      Require(label != problem.blank, "targets[", b, ", ", j, "] is ", label,
              ", the blank; set blank_index to a class that is not a label");
    }
  }
}

}  // namespace cairn::ops
