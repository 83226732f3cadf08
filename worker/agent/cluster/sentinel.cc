#include "worker/agent/cluster/sentinel.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/environment.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/files/process.h"

namespace cairn::worker {
namespace {

constexpr std::string_view kQuestion = "are you there?\n";
// Of the signals that can serve as a notice, only these two would not end a shell by themselves.
constexpr char kEchoScript[] = R"(trap exit URG WINCH; while read -r line; do echo "$line"; done)";

// srun takes options from its environment, and those that are meant for the user's steps would give
// the sentinel more tasks or resources, or send its output elsewhere.
bool WouldShapeStep(std::string_view variable) {
  for (const char* start : {"SLURM_JOB_ID=", "SLURM_CONF",
                            "SLURM_CLUSTER_NAME=", "SLURM_WORKING_CLUSTER=", "SLURM_JWT="}) {
    if (variable.starts_with(start)) return false;
  }
  return variable.starts_with("SLURM_") || variable.starts_with("SRUN_");
}

}  // namespace

bool MayMissNotice() {
  // Slurm numbers its special steps, such as the shell of `salloc`, from here on.
  constexpr int64_t kFirstSpecialStep = 0xFFFFFFF0;
  if (EnvironmentVariable("SLURM_JOB_ID").empty()) return false;
  const int64_t step = ParseInteger(EnvironmentVariable("SLURM_STEP_ID")).value_or(-1);
  return step < 0 || step >= kFirstSpecialStep;
}

Sentinel::~Sentinel() {
  unlink(mark_.c_str());
  if (srun_ < 0) return;
  // The sentinel leaves at the end of its input, and srun then tells Slurm that the step is over.
  input_ = Descriptor();
  pollfd hangup = {output_.get(), POLLHUP};
  poll(&hangup, 1, /*timeout=*/5000);
  kill(srun_, SIGKILL);
  AwaitChild(srun_);
}

absl::Status Sentinel::Start() {
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!WouldShapeStep(*entry)) variables.emplace_back(*entry);
  }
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
  srun_ = Spawn({"srun", "--job-name=cairn-sentinel", "--overlap", "--mem=0", "--gres=none",
                 "--nodes=1", "--ntasks=1", "--cpus-per-task=1", "--cpu-bind=none", "--mpi=none",
                 "--chdir=/", "/bin/sh", "-c", kEchoScript},
                {{in.get(), STDIN_FILENO}, {out.get(), STDOUT_FILENO}, {out.get(), STDERR_FILENO}},
                WordPointers(variables).data());
  if (srun_ < 0) return FileError(errno, "run", "srun");
  Ask();
  return absl::OkStatus();
}

absl::Status Sentinel::Advance() {
  if (is_in_place_) return absl::OkStatus();
  if (srun_ < 0) return access(mark_.c_str(), F_OK) == 0 ? Start() : absl::OkStatus();
  CAIRN_ASSIGN_OR_RETURN(is_in_place_, AwaitEcho(std::chrono::milliseconds(0)));
  // Unlike a write, this needs no room on the disk.
  if (is_in_place_ && truncate(mark_.c_str(), 1) != 0) return FileError(errno, "write", mark_);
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
