#include "worker/toolkit/train/inference/frame_recognition.h"

#include "proto/spec/struct_json.h"
#include "worker/toolkit/recognition/recognizer.h"
#include "worker/toolkit/train/model/model.h"

namespace cairn::train {
namespace {

search::FrameTopology SearchTopologyOf(const Description& description) {
  const params::Loss loss = params::FromJson<params::Loss>(description.loss).value();
  return recognition::FrameTopologyOf(loss, description.vocabulary)
      .value_or(search::FrameTopology{.filler = description.blank()});
}

std::vector<recognition::Heard> SearchEachRow(const SearchInputs& inputs, const at::Tensor& all,
                                              const search::FrameTopology& topology) {
  std::vector<recognition::Heard> heard(all.size(0));
  const auto hear = [&](int64_t row) {
    const std::span own(all.const_data_ptr<float>() + row * all.size(1) * all.size(2),
                        inputs.output.lengths[row] * all.size(2));
    heard[row] = inputs.recognizer.SearchFrames({own, all.size(2)}, topology);
    return absl::OkStatus();
  };
  inputs.recognizer.OnThreads(all.size(0), inputs.threads, hear).IgnoreError();
  return heard;
}

}  // namespace

std::vector<recognition::Heard> SearchFrames(const SearchInputs& inputs) {
  return SearchEachRow(inputs, inputs.output.logits, SearchTopologyOf(inputs.description));
}

std::vector<recognition::Heard> SearchCtc(const SearchInputs& inputs, const at::Tensor& scores) {
  return SearchEachRow(inputs, scores, {.filler = inputs.description.blank()});
}

recognition::SearchAbilities FrameSearchAbilities(const Description& description) {
  return recognition::AbilitiesOf(SearchTopologyOf(description), description.loss_name());
}

}  // namespace cairn::train
