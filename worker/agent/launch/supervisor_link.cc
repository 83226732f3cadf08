#include "worker/agent/launch/supervisor_link.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/inotify.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <mutex>
#include <set>

#include "base/status.h"
#include "worker/agent/supervisor/process_tree.h"
#include "worker/agent/supervisor/protocol.h"

namespace cairn::worker {
namespace {

// Any child of this process that is not in here was left by a supervisor that died.
struct Supervisors {
  std::mutex mutex;
  std::set<pid_t> processes;
};

Supervisors& AllSupervisors() {
  static Supervisors& all = *new Supervisors;
  return all;
}

void KillOrphans(const std::set<pid_t>& supervisors) {
  // Killing an orphan makes orphans of its children.
  for (bool found = true; found;) {
    found = false;
    for (const pid_t child : supervisor::ChildrenOf(getpid())) {
      if (supervisors.contains(child) || kill(child, SIGKILL) != 0) continue;
      waitpid(child, nullptr, 0);
      found = true;
    }
  }
}

}  // namespace

absl::Status LaunchError(int error, const std::string& program) {
  const absl::Status status = FileError(error, "start", program);
  return error == EAGAIN ? absl::UnavailableError(status.message()) : status;
}

absl::StatusOr<std::unique_ptr<SupervisorLink>> SupervisorLink::Start(
    const std::vector<std::string>& environment, const std::string& parent_group) {
  std::string program = ProgramFolder() / "cairn-supervisor";
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return LaunchError(errno, program);
  }
  Descriptor ours(ends[0]);
  const Descriptor theirs(ends[1]);
  prctl(PR_SET_CHILD_SUBREAPER, 1);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, theirs.get(), supervisor::kSocket);
  for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    posix_spawn_file_actions_addopen(&files, standard, "/dev/null", O_RDWR, 0);
  }
  // A shell starts background programs with some signals ignored, and gRPC ignores SIGPIPE.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t all_signals;
  sigfillset(&all_signals);
  posix_spawnattr_setsigdefault(&attributes, &all_signals);
  posix_spawnattr_setsigmask(&attributes, &all_signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);

  std::string group = parent_group;
  const std::array<char*, 3> argv = {program.data(), group.data(), nullptr};
  std::vector<char*> variables;
  variables.reserve(environment.size() + 1);
  for (const std::string& variable : environment)
    variables.push_back(const_cast<char*>(variable.c_str()));
  variables.push_back(nullptr);

  const std::lock_guard lock(AllSupervisors().mutex);
  pid_t process = 0;
  const int error =
      posix_spawn(&process, program.c_str(), &files, &attributes, argv.data(), variables.data());
  posix_spawn_file_actions_destroy(&files);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) return LaunchError(error, program);
  AllSupervisors().processes.insert(process);
  return std::unique_ptr<SupervisorLink>(new SupervisorLink(std::move(ours), process));
}

int SupervisorLink::changes() {
  if (!changes_ || changes_->get() < 0) changes_.emplace(inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
  return changes_->get();
}

SupervisorLink::~SupervisorLink() {
  shutdown(socket_.get(), SHUT_RDWR);
  int status = 0;
  while (waitpid(process_, &status, 0) < 0 && errno == EINTR) {
  }
  const std::lock_guard lock(AllSupervisors().mutex);
  AllSupervisors().processes.erase(process_);
  if (status != 0) KillOrphans(AllSupervisors().processes);
}

}  // namespace cairn::worker
