#include "worker/agent/cluster/sentinel.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <ctime>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/environment.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/files/process.h"
#include "worker/agent/common/assignment.h"

namespace cairn::worker {
namespace {

constexpr std::string_view kQuestion = "are you there?\n";
// Of the signals that can serve as a notice, only these two would not end a shell by themselves.
constexpr char kEchoScript[] = R"(trap exit URG WINCH; while read -r line; do echo "$line"; done)";

// srun takes options from its environment, and those that are meant for the user's steps would give
// the sentinel more tasks or resources, or send its output elsewhere. Those of squeue would
// hide jobs.
bool WouldShapeCommand(std::string_view variable) {
  for (const char* start : {"SLURM_JOB_ID=", "SLURM_CONF",
                            "SLURM_CLUSTER_NAME=", "SLURM_WORKING_CLUSTER=", "SLURM_JWT="}) {
    if (variable.starts_with(start)) return false;
  }
  return variable.starts_with("SLURM_") || variable.starts_with("SRUN_") ||
         variable.starts_with("SQUEUE_");
}

// Starts one of Slurm's commands with the PATH, the cluster and the allocation that the job has.
pid_t SpawnSlurmCommand(const v1::Assignment& job, std::vector<std::string> command,
                        const std::vector<Redirection>& redirections) {
  std::vector<std::string> variables(job.environment().begin(), job.environment().end());
  if (variables.empty()) {
    for (char** entry = environ; *entry != nullptr; ++entry) variables.emplace_back(*entry);
  }
  std::erase_if(variables, WouldShapeCommand);
  // Spawn itself would search the worker's PATH.
  command.insert(command.begin(), "/usr/bin/env");
  return Spawn(command, redirections, WordPointers(variables).data());
}

}  // namespace

bool MayMissNotice(const v1::Assignment& job) {
  // Slurm numbers its special steps, such as the shell of `salloc`, from here on.
  constexpr int64_t kFirstSpecialStep = 0xFFFFFFF0;
  const std::string allocation = AllocationOf(job);
  if (allocation.empty()) return false;
  if (allocation != EnvironmentVariable("SLURM_JOB_ID")) return true;
  const int64_t step = ParseInteger(EnvironmentVariable("SLURM_STEP_ID")).value_or(-1);
  return step < 0 || step >= kFirstSpecialStep;
}

bool IsBeingPreempted(const v1::Assignment& job) {
  const std::string allocation = AllocationOf(job);
  const absl::StatusOr<MemoryFile> answer = MemoryFile::Create();
  if (!answer.ok()) return false;
  const pid_t squeue = SpawnSlurmCommand(job,
                                         {"squeue", "--noheader", "--states=all",
                                          "--jobs=" + allocation, "--Format=JobID,PreemptTime"},
                                         {{answer->descriptor(), STDOUT_FILENO}});
  if (squeue < 0 || AwaitChild(squeue) != 0) return false;
  // If the id is also that of a job array, there is a line for each of the array's jobs.
  const std::string lines = answer->Read().value_or("");
  for (const std::string_view line : absl::StrSplit(lines, '\n')) {
    const std::vector<std::string_view> words = absl::StrSplit(line, ' ', absl::SkipEmpty());
    if (words.size() == 2 && words[0] == allocation) return absl::ascii_isdigit(words[1][0]);
  }
  return false;
}

bool IsLateInAllocation() {
  const int64_t start = ParseInteger(EnvironmentVariable("SLURM_JOB_START_TIME")).value_or(0);
  const int64_t end = ParseInteger(EnvironmentVariable("SLURM_JOB_END_TIME")).value_or(0);
  return start > 0 && end > start && std::time(nullptr) >= end - (end - start) / 4;
}

Sentinel::~Sentinel() {
  unlink(mark_.c_str());
  Dismiss();
}

void Sentinel::Dismiss() {
  if (srun_ < 0) return;
  // The sentinel leaves at the end of its input, and srun then tells Slurm that the step is over.
  input_ = Descriptor();
  pollfd hangup = {output_.get(), POLLHUP};
  poll(&hangup, 1, /*timeout=*/5000);
  kill(srun_, SIGKILL);
  AwaitChild(srun_);
  srun_ = -1;
}

absl::Status Sentinel::Start() {
  // Writing to a socket need not raise SIGPIPE. But the output is a pipe, since srun reads from its
  // standard error if that is a socket.
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return FileError(errno, "run", "srun");
  input_ = Descriptor(ends[0]);
  const Descriptor in(ends[1]);
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return FileError(errno, "run", "srun");
  output_ = Descriptor(ends[0]);
  const Descriptor out(ends[1]);
  // With --overlap, --mem=0 and --gres=none, Slurm sets nothing of the allocation aside for it.
  srun_ = SpawnSlurmCommand(
      job_,
      {"srun", "--job-name=cairn-sentinel", "--overlap", "--mem=0", "--gres=none", "--nodes=1",
       "--ntasks=1", "--cpus-per-task=1", "--cpu-bind=none", "--mpi=none", "--chdir=/", "/bin/sh",
       "-c", kEchoScript},
      {{in.get(), STDIN_FILENO}, {out.get(), STDOUT_FILENO}, {out.get(), STDERR_FILENO}});
  if (srun_ < 0) return FileError(errno, "run", "srun");
  Ask();
  return absl::OkStatus();
}

absl::Status Sentinel::Advance() {
  if (is_in_place_) return absl::OkStatus();
  if (srun_ < 0) return access(mark_.c_str(), F_OK) == 0 ? Start() : absl::OkStatus();
  absl::Status status = ReleaseStepsAtEcho();
  if (!status.ok()) Dismiss();
  return status;
}

absl::Status Sentinel::ReleaseStepsAtEcho() {
  CAIRN_ASSIGN_OR_RETURN(const bool has_echoed, AwaitEcho(std::chrono::milliseconds(0)));
  // Unlike a write, this needs no room on the disk.
  if (has_echoed && truncate(mark_.c_str(), 1) != 0) return FileError(errno, "write", mark_);
  is_in_place_ = has_echoed;
  return absl::OkStatus();
}

void Sentinel::Ask() {
  heard_.clear();
  // A failure shows when the echo is awaited.
  send(input_.get(), kQuestion.data(), kQuestion.size(), MSG_NOSIGNAL);
}

absl::StatusOr<bool> Sentinel::AwaitEcho(std::chrono::milliseconds time) {
  pollfd source = {output_.get(), POLLIN};
  if (poll(&source, 1, static_cast<int>(time.count())) <= 0) return false;
  std::array<char, 4096> bytes{};
  const ssize_t size = read(output_.get(), bytes.data(), bytes.size());
  if (size <= 0) {
    return absl::AbortedError(absl::StrCat("srun ended: ", absl::StripAsciiWhitespace(heard_)));
  }
  // Slurm and a site's prolog may print lines of their own.
  heard_.append(bytes.data(), size);
  return absl::StrContains(heard_, kQuestion);
}

}  // namespace cairn::worker
