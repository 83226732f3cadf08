#include "ops/kernels/arguments.h"

#include "ops/kernels/require.h"

namespace cairn::ops {

void RequireTargets(const PaddedLabels& padded) {
  for (int64_t b = 0; b < padded.batch; ++b) {
    for (int64_t j = 0; j < padded.lengths[b]; ++j) {
      const int32_t label = padded.labels[b * padded.width + j];
      Require(label >= 0 && label < padded.classes, "targets[", b, ", ", j, "] is ", label,
              " but logits has only the classes 0 to ", padded.classes - 1);
      Require(label != padded.blank, "targets[", b, ", ", j, "] is ", label,
              ", the blank; set blank_index to a class that is not a label");
    }
  }
}

}  // namespace cairn::ops
