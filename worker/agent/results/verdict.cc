#include "worker/agent/results/verdict.h"

#include <sys/wait.h>

#include <cstring>

#include "absl/strings/str_cat.h"
#include "base/units.h"
#include "worker/agent/common/assignment.h"
#include "worker/agent/common/ending.h"
#include "worker/agent/results/event_reader.h"
#include "worker/agent/results/outputs.h"

namespace cairn::worker {
namespace {

using ExitReason = supervisor::Result::Reason;

std::string DescribeExit(const supervisor::Result& result, const v1::Assignment& job, uint32_t rank,
                         const fs::path& store) {
  std::string text =
      LastError(store / AttemptPaths(job.key().job_id(), job.key().number(), rank).events());
  if (text.empty() && WIFEXITED(result.wait_status)) {
    text = absl::StrCat("exit status ", WEXITSTATUS(result.wait_status));
  } else if (text.empty()) {
    const int signal = WTERMSIG(result.wait_status);
    text = absl::StrCat("killed by signal ", signal, " (", strsignal(signal), ")");
  }
  return absl::StrCat(
      job.ranks() > 1 ? absl::StrCat("rank ", rank, ": ") : "", text,
      DiskIsFull(store) ? "; the disk is full, so free some space and try again" : "");
}

}  // namespace

v1::Ending JudgeResult(const supervisor::Result& result, const v1::Assignment& job,
                       const fs::path& store, bool in_allocation) {
  const v1::Needs& needs = job.needs();
  switch (result.reason) {
    case ExitReason::kOutOfMemory:
      return MakeEnding(v1::OUTCOME_OUT_OF_MEMORY,
                        absl::StrCat("out of memory: it took more than ",
                                     FormatBytes(static_cast<int64_t>(needs.memory_bytes())),
                                     "; raise needs.mem"));
    case ExitReason::kKilledForMemory:
      return MakeEnding(
          v1::OUTCOME_OUT_OF_MEMORY,
          absl::StrCat("out of memory: it was killed at ", FormatBytes(result.peak_memory_bytes),
                       ", as its ", in_allocation ? "allocation" : "machine", " had no more; ",
                       needs.memory_bytes() > 0 ? "raise" : "give", " needs.mem"));
    case ExitReason::kOutOfTime:
      return MakeEnding(v1::OUTCOME_OUT_OF_TIME,
                        absl::StrCat("out of time: it ran for more than ",
                                     FormatSeconds(needs.time_seconds()), "; raise needs.time"));
    case ExitReason::kSilent:
      return MakeEnding(v1::OUTCOME_SILENT,
                        absl::StrCat("no progress: it wrote neither log nor events for ",
                                     FormatSeconds(needs.silence_seconds()), " (needs.silence)"));
    case ExitReason::kStopped:
      return MakeEnding(v1::OUTCOME_CANCELLED, "");
    case ExitReason::kLeftWriting:
    case ExitReason::kWriterFailed:
      return MakeEnding(
          v1::OUTCOME_ERROR,
          absl::StrCat("it left a process running that ",
                       result.reason == ExitReason::kLeftWriting ? "was still" : "failed while",
                       " making the output '", FileOutputs(job).at(result.output)->name(),
                       "'; end the command with `wait`, or stop that process first"));
    default:
      break;
  }
  if (result.wait_status == 0) return MakeEnding(v1::OUTCOME_SUCCEEDED, "");
  const uint32_t rank = FirstRank(job) + result.process;
  v1::Ending ending = MakeEnding(v1::OUTCOME_ERROR, DescribeExit(result, job, rank, store));
  ending.set_failed_rank(rank);
  return ending;
}

}  // namespace cairn::worker
