// The CTC loss of one label over two frames in which it and the blank are equally likely. Three of
// the four paths spell the label, so it is -log(3/4).
#include <cstdint>
#include <iostream>
#include <vector>

#include "ops/kernels/ctc.h"

int main() {
  const std::vector<float> logits(4, 0.0F);
  const int32_t frames = 2;
  const int32_t label = 1;
  const int32_t labels = 1;
  const cairn::ops::CtcProblem problem = {.frames = frames,
                                          .batch = 1,
                                          .classes = 2,
                                          .max_labels = labels,
                                          .logits = logits.data(),
                                          .logit_lengths = &frames,
                                          .targets = &label,
                                          .target_lengths = &labels};
  cairn::ops::CheckCtc(problem);
  float loss = 0;
  cairn::ops::CtcForward(problem, &loss, /*saved=*/nullptr);
  std::cout << loss << "\n";
}
