#include "worker/agent/common/assignment.h"

#include "absl/strings/strip.h"
#include "base/environment.h"
#include "proto/spec/kinds/kinds.h"
#include "proto/workspace/workspace.h"
#include "worker/agent/hooks/protocol.h"

namespace cairn::worker {

bool MayShareFiles(const v1::Assignment& job) {
  const absl::StatusOr<const spec::Kind*> kind = spec::FindKind(job.kind());
  return kind.ok() && !(*kind)->runs_users_code;
}

std::string AllocationOf(const v1::Assignment& job) {
  if (job.environment().empty()) return EnvironmentVariable("SLURM_JOB_ID");
  for (std::string_view entry : job.environment()) {
    if (absl::ConsumePrefix(&entry, "SLURM_JOB_ID=")) return std::string(entry);
  }
  return "";
}

fs::path TraceFile(const fs::path& store, const v1::Assignment& job) {
  return store / (AttemptPaths(job.key().job_id(), job.key().number()).stem + ".trace");
}

fs::path TakenFile(const fs::path& store, const v1::Assignment& job) {
  return store / (AttemptPaths(job.key().job_id(), job.key().number()).stem + ".taken");
}

fs::path StepMarkFile(const fs::path& store, const v1::Assignment& job) {
  const AttemptPaths paths(job.key().job_id(), job.key().number(), FirstRank(job));
  return store / (paths.stem + "." + AllocationOf(job) + hooks::kStepMarkEnding);
}

std::vector<const v1::ExpectedOutput*> FileOutputs(const v1::Assignment& job) {
  std::vector<const v1::ExpectedOutput*> files;
  for (const v1::ExpectedOutput& output : job.outputs()) {
    if (!output.path().empty()) files.push_back(&output);
  }
  return files;
}

}  // namespace cairn::worker
