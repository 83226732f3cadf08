// The built-in jobs that need no LibTorch. Their parameters are declared in proto/spec.
#pragma once

#include "worker/toolkit/job/job.h"

namespace cairn::tasks {

absl::Status RunCorpus(job::Job& job);
absl::Status RunExportCorpus(job::Job& job);
absl::Status RunFeatures(job::Job& job);
absl::Status RunNgram(job::Job& job);
absl::Status RunPerplexity(job::Job& job);
absl::Status RunRecognize(job::Job& job);
absl::Status RunMergeShards(job::Job& job);
absl::Status RunBestEpoch(job::Job& job);
absl::Status RunBestCheckpoint(job::Job& job);
absl::Status RunAverageCheckpoints(job::Job& job);
absl::Status RunCompileNativeOp(job::Job& job);
absl::Status RunFunction(job::Job& job);
absl::Status RunScore(job::Job& job);
absl::Status RunCompare(job::Job& job);
absl::Status RunSelect(job::Job& job);

// `cairn-task --wav CORPUS ID` prints that utterance as a WAV file. Returns the status to exit
// with.
int PrintWav(const char* corpus, const char* id);

}  // namespace cairn::tasks
