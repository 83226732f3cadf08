// The job capture.
#include "proto/params/train/capture.h"

#include <algorithm>

#include "base/status.h"
#include "proto/spec/struct_json.h"
#include "worker/toolkit/data/sets/waveforms.h"
#include "worker/toolkit/train/jobs/jobs.h"
#include "worker/toolkit/train/learning/train_data.h"
#include "worker/toolkit/train/user_code/ask_python.h"

namespace cairn::train {
namespace {

// The lengths and labels of a few sequences from the middle, which take little memory.
absl::StatusOr<Json> ExampleSequences(const TrainData& data) {
  std::vector<data::Piece> all = data.mixture->Draw(/*seed=*/0, /*pass=*/0), chosen;
  std::ranges::stable_sort(all, {}, &data::Piece::frames);
  for (const size_t tenths : {6, 5, 4}) chosen.push_back(all[all.size() * tenths / 10]);
  CAIRN_ASSIGN_OR_RETURN(const data::Batch batch, data.TrainingLoader().Load(chosen));
  Json examples;
  for (int64_t row = 0; row < batch.size(); ++row) {
    examples.push_back(
        {{"id", batch.ids[row]}, {"frames", batch.lengths[row]}, {"labels", batch.targets[row]}});
  }
  return examples;
}

}  // namespace

absl::Status RunCapture(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::Capture>());
  CAIRN_ASSIGN_OR_RETURN(const auto data,
                         TrainData::OpenSplits(DataParams::Of(params), job.cpus()));
  const Description& description = *data->description;
  Json request = {{"task", "capture"},
                  {"model", params.model ? params::ToJson(*params.model) : Json()},
                  {"seed", params.seed},
                  {"input_dim", description.input.dim},
                  {"input_classes", description.input.classes},
                  {"waveform", description.input.is_waveform()},
                  {"encodes", !description.loss_layout().adds_output_layer},
                  {"blank", description.blank()},
                  {"has_dev", !data->dev_sets.empty()},
                  {"loss", params::ToJson(params.loss)},
                  {"outputs", description.OutputNames().size()}};
  const auto* framewise = std::get_if<params::CrossEntropyLoss>(&params.loss);
  int64_t shortest = framewise != nullptr && framewise->chunk_size ? 1 : INT64_MAX, longest = 1;
  const auto include = [&](const data::Piece& piece) {
    shortest = std::min<int64_t>(shortest, piece.frames);
    longest = std::max<int64_t>(longest, piece.frames);
  };
  for (const DataSplit& set : data->dev_sets) std::ranges::for_each(set.pieces, include);
  for (const DataSplit& set : data->train_sets) {
    for (const data::Piece& piece : set.pieces) {
      include(piece);
      for (const int32_t speed : data->speeds)
        include(set.dataset->waveforms()->AtSpeed(piece.sequence, speed));
    }
  }
  request["frames"] = {std::max<int64_t>(shortest, 1), longest};
  CAIRN_ASSIGN_OR_RETURN(request["examples"], ExampleSequences(*data));
  return AskPython(job, request).status();
}

}  // namespace cairn::train
