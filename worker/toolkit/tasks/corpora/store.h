// Writing a corpus's folder. The audio is copied, so that the corpus stays whole when its source is
// moved or changed, and packed into one archive, since clusters ration files more than bytes.
#pragma once

#include <vector>

#include "storage/formats/utterances/utterance.h"
#include "worker/toolkit/job/job.h"

namespace cairn::tasks {

struct CorpusSummary {
  size_t utterances = 0;
  size_t transcribed = 0;
  size_t speakers = 0;
  double seconds = 0;
  job::Json lengths;  // A histogram, as docs/writing/jobs.md describes it.
};

// `utterances` is not empty. Progress counts from `done` to `total`.
absl::StatusOr<CorpusSummary> StoreCorpus(job::Job& job,
                                          const std::vector<formats::Utterance>& utterances,
                                          const fs::path& folder, size_t done, size_t total);

}  // namespace cairn::tasks
