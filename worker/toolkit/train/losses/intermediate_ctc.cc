#include "worker/toolkit/train/losses/intermediate_ctc.h"

#include "worker/toolkit/train/losses/ctc_parts.h"

namespace cairn::train {

IntermediateCtc::IntermediateCtc(const std::vector<params::IntermediateCtc>& options,
                                 const Description& description) {
  for (const params::IntermediateCtc& it : options) {
    taps_.push_back({it.layer, it.block, std::ssize(description.OutputNames())});
    scales_.push_back(it.scale);
  }
}

std::vector<std::string> IntermediateCtc::WithNames(std::vector<std::string> own) const {
  for (const graph::Tap& tap : taps_) own.push_back("ctc_" + tap.Name());
  return own;
}

std::vector<at::Tensor> IntermediateCtc::WithLosses(std::vector<at::Tensor> own,
                                                    const LossInputs& inputs) const {
  for (size_t i = 0; i < taps_.size(); ++i) {
    // Layers only shorten a sequence, so one that is long enough at the end is so here.
    LossInputs at_tap = inputs;
    at_tap.output = {inputs.output.more.at(2 * i), inputs.output.more.at(2 * i + 1)};
    own.push_back(CtcLosses(at_tap.output.logits, at_tap));
  }
  return own;
}

at::Tensor IntermediateCtc::AddTo(at::Tensor minimised,
                                  const std::vector<at::Tensor>& all_losses) const {
  const std::span own = std::span(all_losses).last(scales_.size());
  for (size_t i = 0; i < own.size(); ++i) minimised = minimised.add(own[i], scales_[i]);
  return minimised;
}

}  // namespace cairn::train
