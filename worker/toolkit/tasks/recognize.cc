// The jobs recognize and merge_shards. Stored scores are searched here, which spares a sweep the
// time and memory that LibTorch takes to load.
#include "proto/params/speech/recognize.h"

#include "base/status.h"
#include "proto/params/speech/merge_shards.h"
#include "worker/toolkit/recognition/recognizer.h"
#include "worker/toolkit/recognition/stored_scores.h"
#include "worker/toolkit/tasks/tasks.h"

namespace cairn::tasks {

absl::Status RunRecognize(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::Recognize>());
  if (!params.scores || recognition::NeedsNeuralLm(params.search)) return job.PassTo("cairn-torch");
  return recognition::RecognizeStoredScores(job, params, /*load_neural=*/nullptr);
}

absl::Status RunMergeShards(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::MergeShards>());
  return recognition::Merge(std::vector<fs::path>(params.found.begin(), params.found.end()));
}

}  // namespace cairn::tasks
