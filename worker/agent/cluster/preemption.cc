#include "worker/agent/cluster/preemption.h"

#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/environment.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/files/process.h"

namespace cairn::worker {

bool MayMissPreemption() {
  // Slurm numbers its special steps, such as the shell of `salloc`, from here on.
  constexpr int64_t kFirstSpecialStep = 0xFFFFFFF0;
  if (EnvironmentVariable("SLURM_JOB_ID").empty()) return false;
  const int64_t step = ParseInteger(EnvironmentVariable("SLURM_STEP_ID")).value_or(-1);
  return step < 0 || step >= kFirstSpecialStep;
}

std::optional<bool> ReadWhetherPreempted(std::string_view lines, std::string_view job) {
  // The number of one task of a job array may stand for all of them.
  for (const std::string_view line : absl::StrSplit(lines, '\n')) {
    const std::vector<std::string_view> fields = absl::StrSplit(line, ' ', absl::SkipEmpty());
    if (fields.size() != 3 || fields[0] != job) continue;
    const std::optional<int64_t> start = ParseInteger(fields[1]);
    if (!start) continue;
    // Without a notice, its time is a word such as N/A. One from before the start was for an
    // earlier run of a job that has been requeued.
    return ParseInteger(fields[2]).value_or(0) >= *start;
  }
  return std::nullopt;
}

absl::StatusOr<bool> AskWhetherPreempted() {
  // The user's own settings could hide the job, or write its times in another way.
  std::vector<std::string> variables = {"SLURM_TIME_FORMAT=%s"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    if (!variable.starts_with("SQUEUE_") && !variable.starts_with("SLURM_CLUSTERS=") &&
        !variable.starts_with("SLURM_TIME_FORMAT=")) {
      variables.emplace_back(variable);
    }
  }
  CAIRN_ASSIGN_OR_RETURN(const MemoryFile out, MemoryFile::Create());
  const std::string job = EnvironmentVariable("SLURM_JOB_ID");
  const pid_t child = Spawn({"squeue", "--noheader", "--all", "--states=all", "--jobs=" + job,
                             "--Format=JobID,StartTime,PreemptTime"},
                            {{out.descriptor(), STDOUT_FILENO}, {out.descriptor(), STDERR_FILENO}},
                            WordPointers(variables).data());
  if (child < 0) return FileError(errno, "run", "squeue");
  AwaitChild(child);
  CAIRN_ASSIGN_OR_RETURN(const std::string said, out.Read());
  if (const std::optional<bool> answer = ReadWhetherPreempted(said, job)) return *answer;
  return absl::UnavailableError(absl::StrCat("squeue said: ", absl::StripAsciiWhitespace(said)));
}

}  // namespace cairn::worker
