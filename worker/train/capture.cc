// The job capture.
#include "proto/params/capture.h"

#include <algorithm>

#include "base/status.h"
#include "proto/spec/struct_json.h"
#include "worker/data/waveforms.h"
#include "worker/train/ask_python.h"
#include "worker/train/jobs.h"
#include "worker/train/train_data.h"

namespace cairn::train {

absl::Status RunCapture(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::Capture>());
  CAIRN_ASSIGN_OR_RETURN(const auto data,
                         TrainData::OpenSplits(DataParams::Of(params), job.cpus()));
  const Description& description = *data->description;
  Json request = {{"task", "capture"},
                  {"model", params::ToJson(params.model)},
                  {"seed", params.seed},
                  {"input_dim", description.input.dim},
                  {"input_classes", description.input.classes},
                  {"waveform", description.input.is_waveform()},
                  {"outputs", description.OutputNames().size()}};
  const auto* framewise = std::get_if<params::CrossEntropyLoss>(&params.loss);
  int64_t shortest = framewise != nullptr && framewise->chunk_size ? 1 : INT64_MAX, longest = 1;
  const auto include = [&](const data::Piece& piece) {
    shortest = std::min<int64_t>(shortest, piece.frames);
    longest = std::max<int64_t>(longest, piece.frames);
  };
  std::ranges::for_each(data->dev.pieces, include);
  for (const data::Piece& piece : data->train.pieces) {
    include(piece);
    for (const int32_t speed : data->speeds)
      include(data->train.dataset->waveforms()->AtSpeed(piece.sequence, speed));
  }
  request["frames"] = {std::max<int64_t>(shortest, 1), longest};
  return AskPython(job, request).status();
}

}  // namespace cairn::train
