// The losses.
#include "proto/spec/train_params.h"

namespace cairn::spec {

Param Loss() {
  return Variant(
             "loss", "What is minimised",
             {
                 Record("ctc",
                        "Connectionist temporal classification, with the blank as the last output",
                        {}),
                 Record("full_sum",
                        "The sum over all paths through a left-to-right HMM of the labels",
                        {
                            Int("states_per_label", "Each is an output of the model")
                                .Default(1)
                                .AtLeast(1)
                                .AtMost(100),
                            Float("loop_probability", "Of staying in a state")
                                .Default(0.5)
                                .AtLeast(0.001)
                                .AtMost(0.999),
                            Choice("silence",
                                   "Where a path may be silent: nowhere, at its ends, or between "
                                   "labels too",
                                   {"none", "edges", "between"})
                                .Default("edges"),
                        }),
                 Record("cross_entropy", "Against one class for each frame",
                        {
                            Int("chunk_size", "Train on chunks of this many input frames")
                                .AtLeast(1)
                                .Optional(),
                            Int("chunk_step",
                                "Frames from one chunk's start to the next; by default chunk_size")
                                .AtLeast(1)
                                .Optional(),
                        }),
             })
      .Default({{"type", "ctc"}});
}

}  // namespace cairn::spec
