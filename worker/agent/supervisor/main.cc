// cairn-supervisor [CGROUP]: runs one job after another for a worker, enforces their limits, and
// leaves nothing of them behind. It is a process of its own so that it outlives a killed worker.
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "worker/agent/supervisor/leftovers.h"
#include "worker/agent/supervisor/memory_gauge.h"
#include "worker/agent/supervisor/memory_group.h"
#include "worker/agent/supervisor/memory_kills.h"
#include "worker/agent/supervisor/process_tree.h"
#include "worker/agent/supervisor/protocol.h"
#include "worker/agent/supervisor/ration.h"
#include "worker/agent/supervisor/tripwires.h"

namespace cairn::supervisor {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Reason = Result::Reason;
using std::chrono::milliseconds;

// For ranks whose peer has failed, and for what a finished job left running.
constexpr milliseconds kShortGrace = 1s;

std::vector<char*> Pointers(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (std::string& text : texts) pointers.push_back(text.data());
  return pointers;
}

std::vector<char*> MergedEnvironment(Process& process, bool inherits) {
  std::vector<char*> merged = Pointers(process.environment);
  for (char** entry = environ; inherits && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('=') + 1);
    if (std::ranges::none_of(process.environment,
                             [&](const std::string& set) { return set.starts_with(name); })) {
      merged.push_back(*entry);
    }
  }
  merged.push_back(nullptr);
  return merged;
}

// Returns the child, or -1 with errno set.
pid_t Spawn(Process& process, bool inherits_environment, int group_entrance) {
  std::vector<char*> argv = Pointers(process.argv);
  argv.push_back(nullptr);
  std::vector<char*> environment = MergedEnvironment(process, inherits_environment);
  const int log = open(process.log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (log < 0) return -1;
  sigset_t no_signals;
  sigemptyset(&no_signals);
  char** const own_environment = environ;
  environ = environment.data();  // So that execvp searches the job's PATH.
  volatile int error = 0;
  // posix_spawn can neither join a cgroup nor die with us. The child only makes system calls, and
  // this program has one thread.
  const pid_t child = vfork();  // NOLINT(bugprone-unsafe-functions)
  if (child == 0) {
    if (setpgid(0, 0) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 &&
        (group_entrance < 0 || write(group_entrance, "0", 1) == 1) &&
        dup2(log, STDOUT_FILENO) >= 0 && dup2(log, STDERR_FILENO) >= 0 &&
        chdir(process.folder.c_str()) == 0 && sigprocmask(SIG_SETMASK, &no_signals, nullptr) == 0) {
      execvp(argv[0], argv.data());
    }
    error = errno;
    _exit(127);
  }
  if (child < 0) error = errno;
  environ = own_environment;
  close(log);
  errno = error;
  return error == 0 ? child : -1;
}

// One job, from its start until no descendant of this process is left.
class Watch {
 public:
  Watch(Order order, int child_signals, const std::string& parent_group)
      : order_(std::move(order)),
        child_signals_(child_signals),
        group_(parent_group, order_.header.memory_bytes),
        memory_(group_.entrance() < 0 ? order_.header.memory_bytes : 0) {}

  Result Run() {
    for (Process& process : order_.processes) {
      const pid_t child = Spawn(process, order_.header.inherits_environment, group_.entrance());
      if (child < 0) {
        result_ = {.process = static_cast<uint32_t>(running_.size()), .error = errno};
        End(Reason::kNotStarted, 0ms);
        break;
      }
      running_.push_back(child);
      tripwires_.Cover({child});
    }
    while (Reap()) {
      Enforce();
      Sleep();
    }
    if (was_killed_for_memory_ && result_.reason == Reason::kExited) {
      result_.reason = Reason::kKilledForMemory;
    }
    result_.got_sigterm = WasTerminated() ? 1 : 0;
    if (group_.RanOut()) result_.reason = Reason::kOutOfMemory;
    result_.peak_memory_bytes = std::max(result_.peak_memory_bytes, memory_.peak_bytes());
    result_.seconds = std::chrono::duration<double>(Clock::now() - start_).count();
    return result_;
  }

 private:
  // Returns whether any descendant is left.
  bool Reap() {
    int status = 0;
    rusage usage{};
    pid_t child = 0;
    while ((child = wait4(-1, &status, WNOHANG, &usage)) > 0) {
      for (const timeval& time : {usage.ru_utime, usage.ru_stime}) {
        result_.cpu_seconds +=
            static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
      }
      result_.peak_memory_bytes =
          std::max<int64_t>(result_.peak_memory_bytes, usage.ru_maxrss * 1024);
      const auto rank = std::ranges::find(running_, child);
      if (rank == running_.end()) {
        if (status != 0 && leftovers_ && leftovers_->written_output()) Blame(Reason::kWriterFailed);
        continue;
      }
      *rank = 0;
      if (status != 0 && !kill_at_ && result_.wait_status == 0) {
        result_.process = rank - running_.begin();
        result_.wait_status = status;
        was_killed_for_memory_ = kills_.Explains(child, status);
      }
    }
    if (child < 0) return false;
    const bool all_exited = std::ranges::count(running_, 0) == std::ssize(running_);
    if (kill_at_ || (!all_exited && result_.wait_status == 0)) return true;
    const milliseconds grace(order_.header.grace_ms);
    const std::vector<std::string>& outputs = order_.processes[0].outputs;
    if (result_.wait_status != 0 || outputs.empty() || WasTerminated()) {
      End(Reason::kExited, WasTerminated() ? grace : kShortGrace);
    } else if (!leftovers_) {
      leftovers_.emplace(outputs, grace);
      next_look_ = {};
    }
    return true;
  }

  void JudgeLeftovers() {
    const Leftovers::Verdict verdict = leftovers_->Look();
    if (verdict == Leftovers::Verdict::kIdle) End(Reason::kExited, kShortGrace);
    if (verdict == Leftovers::Verdict::kStillWriting) Blame(Reason::kLeftWriting);
  }

  void Blame(Reason reason) {
    if (kill_at_) return;
    result_.output = leftovers_->written_output().value_or(0);
    End(reason, kShortGrace);
  }

  // Whether the supervisor itself has got SIGTERM. Slurm and systemd signal every process, and a
  // job's shell then dies at once while its child is still saving, so that child needs the whole
  // grace.
  static bool WasTerminated() {
    sigset_t pending;
    return sigpending(&pending) == 0 && sigismember(&pending, SIGTERM) == 1;
  }

  // The first reason stands; a later call can only bring the end nearer.
  void End(Reason reason, milliseconds grace) {
    if (!kill_at_) {
      result_.reason = reason;
      for (const pid_t process : WithoutContainerRuntimes(DescendantsOf(getpid())))
        kill(process, SIGTERM);
    }
    kill_at_ = std::min(kill_at_.value_or(Clock::time_point::max()), Clock::now() + grace);
  }

  static void Signal(int signal) {
    for (const pid_t process : DescendantsOf(getpid())) kill(process, signal);
  }

  void Enforce() {
    const Order::Header& limits = order_.header;
    const Clock::time_point now = Clock::now();
    // Again and again, since a process may fork between our look and our signal.
    if (kill_at_ && now >= *kill_at_) return Signal(SIGKILL);
    if (limits.time_ms > 0 && now - start_ >= milliseconds(limits.time_ms) && !kill_at_) {
      End(Reason::kOutOfTime, milliseconds(limits.grace_ms));
    }
    if (now < next_look_) return;
    next_look_ = now + (now - start_ < 10s ? 25ms : 250ms);
    if (leftovers_ && !kill_at_) JudgeLeftovers();
    if (WatchesMemory() || surveys_.IsDue()) Survey();
    kills_.Look(memory_.largest());
    if (memory_.IsOverLimit()) End(Reason::kOutOfMemory, 0ms);
    if (limits.silence_ms > 0 && IsSilent(now) && !kill_at_ && !leftovers_)
      End(Reason::kSilent, kShortGrace);
  }

  bool WatchesMemory() const { return order_.header.memory_bytes > 0 && group_.entrance() < 0; }

  void Survey() {
    surveys_.Begin();
    const std::vector<pid_t> tree = DescendantsOf(getpid());
    tripwires_.Cover(tree);
    surveys_.End();
    kills_.PutFirst(tree);
    memory_.Measure(tree);
  }

  bool IsSilent(Clock::time_point now) {
    int64_t written = 0;
    for (const std::string* path : {&order_.processes[0].log, &order_.processes[0].events}) {
      if (struct stat status{}; stat(path->c_str(), &status) == 0) written += status.st_size;
    }
    if (std::exchange(written_, written) != written) last_heard_ = now;
    return now - last_heard_ >= milliseconds(order_.header.silence_ms);
  }

  void Sleep() {
    const Clock::time_point now = Clock::now();
    Clock::time_point until = std::max(next_look_, now + 10ms);
    if (kill_at_) {
      until = std::min(until, std::max(*kill_at_, now + 10ms));
    } else if (order_.header.time_ms > 0) {
      until = std::min(until, start_ + milliseconds(order_.header.time_ms));
    }
    std::array<pollfd, 2> sources = {
        {{child_signals_, POLLIN}, {orphaned_ ? -1 : kSocket, POLLIN}}};
    poll(sources.data(), sources.size(),
         static_cast<int>(std::max(std::chrono::ceil<milliseconds>(until - now), 0ms).count()));
    if (signalfd_siginfo signal{}; sources[0].revents != 0) {
      [[maybe_unused]] const ssize_t ignored = read(child_signals_, &signal, sizeof signal);
      if (std::cmp_equal(signal.ssi_signo, OutOfMemorySignal()) &&
          std::ranges::count(DescendantsOf(getpid()), signal.ssi_int) > 0) {
        End(Reason::kKilledForMemory, 0ms);
      }
    } else if (sources[1].revents != 0) {
      const std::optional<Order> stop = ReceiveOrder(kSocket);
      // If the worker is gone, the job gets no grace, since nobody could report what it saves.
      orphaned_ = !stop;
      End(Reason::kStopped, stop ? milliseconds(stop->header.grace_ms) : 0ms);
    }
  }

  Order order_;
  const int child_signals_;
  const MemoryGroup group_;
  MemoryGauge memory_;
  MemoryKills kills_;
  bool was_killed_for_memory_ = false;
  Tripwires tripwires_;
  Ration surveys_;
  const Clock::time_point start_ = Clock::now();
  std::vector<pid_t> running_;  // By rank; 0 once it has exited.
  Result result_;
  std::optional<Leftovers> leftovers_;  // Once every rank has succeeded.
  std::optional<Clock::time_point> kill_at_;
  Clock::time_point next_look_ = start_ + 10ms;
  Clock::time_point last_heard_ = start_;
  int64_t written_ = 0;
  bool orphaned_ = false;
};

int Main(const std::string& parent_group) {
  if (struct stat status{}; fstat(kSocket, &status) != 0 || !S_ISSOCK(status.st_mode)) {
    std::fputs("cairn-supervisor is started by `cairn worker`, not by hand\n", stderr);
    return 2;
  }
  fcntl(kSocket, F_SETFD, FD_CLOEXEC);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  setsid();  // Out of reach of the terminal, and of a signal to the worker's group.
  // Blocked rather than ignored, since a job would inherit being ignored.
  sigset_t signals;
  sigfillset(&signals);
  sigprocmask(SIG_SETMASK, &signals, nullptr);
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  sigaddset(&signals, OutOfMemorySignal());
  const int child_signals = signalfd(-1, &signals, SFD_CLOEXEC);
  while (std::optional<Order> order = ReceiveOrder(kSocket)) {
    if (order->header.type == Order::Type::kStop) continue;  // The job had already ended.
    if (!Send(kSocket, Watch(*std::move(order), child_signals, parent_group).Run())) break;
  }
  return 0;
}

}  // namespace
}  // namespace cairn::supervisor

int main(int argc, char** argv) { return cairn::supervisor::Main(argc > 1 ? argv[1] : ""); }
