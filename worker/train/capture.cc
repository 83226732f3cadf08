// The job capture.
#include <algorithm>

#include "base/status.h"
#include "worker/train/ask_python.h"
#include "worker/train/jobs.h"
#include "worker/train/train_data.h"

namespace cairn::train {

absl::Status RunCapture(job::Job& job) {
  const Json& params = job.params();
  CAIRN_ASSIGN_OR_RETURN(const auto data, TrainData::OpenSplits(params));
  const Description& description = *data->description;
  Json request = {{"task", "capture"},
                  {"model", params.at("model")},
                  {"seed", params.at("seed")},
                  {"input_dim", description.input.dim},
                  {"input_classes", description.input.classes},
                  {"outputs", description.OutputNames().size()}};
  const Json chunk = params.at("loss").value("chunk_size", Json());
  int64_t shortest = chunk.is_null() ? INT64_MAX : 1, longest = 1;
  for (const DataSplit* split : {&data->train, &data->dev}) {
    for (const data::Piece& piece : split->pieces) {
      shortest = std::min<int64_t>(shortest, piece.frames);
      longest = std::max<int64_t>(longest, piece.frames);
    }
  }
  request["frames"] = {std::max<int64_t>(shortest, 1), longest};
  return AskPython(job, request).status();
}

}  // namespace cairn::train
