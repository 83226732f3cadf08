#include "proto/workspace/lock.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <map>
#include <vector>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "storage/files/digest.h"
#include "storage/files/random_hex.h"

namespace cairn {
namespace {

using namespace std::chrono_literals;
using Moment = std::chrono::nanoseconds;

constexpr auto kBetweenTouches = 500ms;
// For this long after it touched its mark, a holder may assume that it still has the role.
constexpr auto kTrusted = 2s;
// A newcomer that suspects a holder whose mark is missing waits this long for the mark to return.
// It is longer than kTrusted, so by then that holder has either put the mark back or stopped.
constexpr auto kAwaitReturn = 2500ms;
// Another machine's mark is void once it has been watched for this long without a touch.
constexpr auto kLongestSilence = 15s;

// Unlike the steady clock, this one goes on while the machine is suspended.
Moment SinceBoot() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return std::chrono::seconds(now.tv_sec) + Moment(now.tv_nsec);
}

std::string_view RoleName(Role role) {
  return role == Role::kServer ? "server" : role == Role::kDatabase ? "database" : "scaler";
}

fs::path LockFile(const Workspace& workspace, Role role) {
  return workspace.root() / absl::StrCat(RoleName(role), ".lock");
}

// "PID-START", which no later process of the machine shares. Empty if there is no such process.
std::string DescribeProcess(std::string_view pid) {
  constexpr size_t kStartField = 19;  // Counted from the state, which follows the program's name.
  const std::string text = ReadFile(absl::StrCat("/proc/", pid, "/stat")).value_or("");
  const size_t name_end = text.rfind(") ");
  if (name_end == std::string::npos) return "";
  const std::vector<std::string> fields = absl::StrSplit(text.substr(name_end + 2), ' ');
  if (fields.size() <= kStartField || fields[0] == "Z") return "";
  return absl::StrCat(text.substr(0, text.find(' ')), "-", fields[kStartField]);
}

// Equal for processes that can look each other up in /proc. The workspace counts too, so that the
// marks in a copy of it do not pass for those of the original's holder.
std::string DescribePlace(const Workspace& workspace) {
  static const std::string& boot =
      *new std::string(ReadFile("/proc/sys/kernel/random/boot_id").value_or(RandomHex(16)));
  struct stat pids{}, proc{}, root{};
  stat("/proc/self/ns/pid", &pids);
  stat("/proc", &proc);
  stat(workspace.root().c_str(), &root);
  return DigestOf(
             absl::StrCat(boot, pids.st_ino, " ", proc.st_dev, " ", geteuid(), " ", root.st_ino))
      .substr(0, 16);
}

// Its file is named ROLE.held.PLACE.PROCESS.
struct Mark {
  // The first two are void, and code relies on this order.
  enum class State : uint8_t {
    kEnded,    // Its process was on this machine, and has ended.
    kSilent,   // It is from another machine, and was not touched for kLongestSilence.
    kUnheard,  // It is from another machine, and has not been watched for long enough to tell.
    kAlive,
  };

  fs::path path;
  std::string role;
  State state;
};

// Judges another machine's mark by all that this process has seen of it.
Mark::State Listen(const fs::path& path) {
  struct Heard {
    Moment modified;
    Moment last_look;
    Moment silence{};
    bool has_changed = false;
  };
  static std::mutex& mutex = *new std::mutex;
  static auto& marks = *new std::map<fs::path, Heard>;
  // Opening a file makes a network file system ask for its times again.
  OpenFile(path, O_RDONLY).IgnoreError();
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return Mark::State::kUnheard;
  const Moment modified =
      std::chrono::seconds(status.st_mtim.tv_sec) + Moment(status.st_mtim.tv_nsec);
  const Moment now = SinceBoot();
  const std::lock_guard lock(mutex);
  Heard& heard = marks.try_emplace(path, Heard{modified, now}).first->second;
  if (heard.modified != modified) heard = {modified, now, {}, /*has_changed=*/true};
  // A file system that kept us waiting may have kept the holder waiting too.
  heard.silence += std::min<Moment>(now - std::exchange(heard.last_look, now), kTrusted);
  if (heard.has_changed && heard.silence < kTrusted) return Mark::State::kAlive;
  return heard.silence < kLongestSilence ? Mark::State::kUnheard : Mark::State::kSilent;
}

absl::StatusOr<std::vector<Mark>> ListMarks(const Workspace& workspace) {
  std::vector<Mark> marks;
  std::error_code error;
  for (fs::directory_iterator entry(workspace.root(), error), end; !error && entry != end;
       entry.increment(error)) {
    const std::vector<std::string> parts = absl::StrSplit(entry->path().filename().native(), '.');
    if (parts.size() != 4 || parts[1] != "held") continue;
    const std::string& process = parts[3];
    const Mark::State state = parts[2] != DescribePlace(workspace) ? Listen(entry->path())
                              : DescribeProcess(process.substr(0, process.find('-'))) == process
                                  ? Mark::State::kAlive
                                  : Mark::State::kEnded;
    marks.push_back({entry->path(), parts[0], state});
  }
  if (error) return FileError(error.value(), "list", workspace.root());
  return marks;
}

Holder HolderAmong(const std::vector<Mark>& marks, Role role, const fs::path& own = {}) {
  Holder holder = Holder::kNone;
  for (const Mark& mark : marks) {
    if (mark.role != RoleName(role) || mark.path == own) continue;
    if (mark.state == Mark::State::kAlive) return Holder::kAlive;
    if (mark.state == Mark::State::kUnheard) holder = Holder::kUnheard;
  }
  return holder;
}

absl::Status HeldByAnother(const Workspace& workspace, Role role) {
  return absl::AlreadyExistsError(
      absl::StrCat("another process holds ", LockFile(workspace, role).native()));
}

std::string OwnMark(const Workspace& workspace, Role role) {
  return workspace.root() / absl::StrCat(RoleName(role), ".held.", DescribePlace(workspace), ".",
                                         DescribeProcess("self"));
}

// Returns whether it got the lock. This sort of lock, on an open file description, is used because
// FindHolder can test it without taking it.
absl::StatusOr<bool> TryKernelLock(const Descriptor& file, const fs::path& path) {
  struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  if (fcntl(file.get(), F_OFD_SETLK, &whole) == 0) return true;
  if (errno == EAGAIN || errno == EACCES) return false;
  return absl::FailedPreconditionError(
      absl::StrCat(FileError(errno, "lock", path).message(),
                   "; mount this file system with locking, or set CAIRN_HOME to one that has it"));
}

// Returns the marks once `lock_file` is locked and none of them has the role.
absl::StatusOr<std::vector<Mark>> AwaitVacancy(const Workspace& workspace, Role role,
                                               const Descriptor& lock_file, bool wait) {
  const Moment start = SinceBoot();
  for (bool told = false;; std::this_thread::sleep_for(10ms)) {
    CAIRN_ASSIGN_OR_RETURN(const bool locked, TryKernelLock(lock_file, LockFile(workspace, role)));
    CAIRN_ASSIGN_OR_RETURN(std::vector<Mark> marks, ListMarks(workspace));
    const Holder holder = locked ? HolderAmong(marks, role) : Holder::kAlive;
    if (holder == Holder::kNone) return marks;
    if (holder == Holder::kAlive && !wait) return HeldByAnother(workspace, role);
    // A server never gives the database up, so it is not waited for. The caller has missed it if
    // its mark was purged for a moment.
    if (HolderAmong(marks, Role::kServer, OwnMark(workspace, Role::kServer)) == Holder::kAlive &&
        role == Role::kDatabase) {
      return HeldByAnother(workspace, role);
    }
    if (holder == Holder::kUnheard && SinceBoot() - start > 3s && !std::exchange(told, true)) {
      std::fputs("cairn: another machine holds the workspace, and is silent; taking over soon\n",
                 stderr);
    }
  }
}

// A holder removes a certain file when it leaves. If that is still there, so may the holder be,
// even if a purge has removed its mark.
bool LooksHeld(const Workspace& workspace, Role role) {
  const std::string sign = role == Role::kServer ? workspace.endpoint_file().native()
                                                 : workspace.database().native() + "-wal";
  return role != Role::kScaler && access(sign.c_str(), F_OK) == 0;
}

}  // namespace

Holder FindHolder(const Workspace& workspace, Role role) {
  const absl::StatusOr<Descriptor> file = OpenFile(LockFile(workspace, role), O_RDONLY);
  struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  if (file.ok() && fcntl(file->get(), F_OFD_GETLK, &whole) == 0 && whole.l_type != F_UNLCK) {
    return Holder::kAlive;
  }
  return HolderAmong(ListMarks(workspace).value_or(std::vector<Mark>()), role);
}

absl::StatusOr<std::unique_ptr<WorkspaceLock>> WorkspaceLock::Take(const Workspace& workspace,
                                                                   Role role, bool wait) {
  CAIRN_RETURN_IF_ERROR(workspace.CheckIsOurs());
  std::unique_ptr<WorkspaceLock> lock(new WorkspaceLock);
  CAIRN_ASSIGN_OR_RETURN(lock->kernel_lock_, OpenFile(LockFile(workspace, role), O_RDWR | O_CREAT));
  const fs::path own = OwnMark(workspace, role);
  bool holder_ended = false;
  while (true) {
    CAIRN_ASSIGN_OR_RETURN(std::vector<Mark> marks,
                           AwaitVacancy(workspace, role, lock->kernel_lock_, wait));
    for (const Mark& mark : marks) {
      const bool is_rival = mark.role == RoleName(role);
      // Every verb takes the database, so that is when the void marks of all roles go.
      if (mark.state > Mark::State::kSilent || !(is_rival || role == Role::kDatabase)) continue;
      unlink(mark.path.c_str());
      if (is_rival && mark.state == Mark::State::kEnded) holder_ended = true;
      if (is_rival && mark.state == Mark::State::kSilent) lock->ousted_a_holder_ = true;
    }
    CAIRN_RETURN_IF_ERROR(OpenFile(own, O_WRONLY | O_CREAT, 0600).status());
    lock->mark_ = own;
    if (lock->ousted_a_holder_ || (!holder_ended && LooksHeld(workspace, role))) {
      std::this_thread::sleep_for(kAwaitReturn);
    }
    lock->touched_at_ = SinceBoot();
    const bool is_marked = utimensat(AT_FDCWD, own.c_str(), nullptr, 0) == 0 || errno != ENOENT;
    CAIRN_ASSIGN_OR_RETURN(marks, ListMarks(workspace));
    if (is_marked && HolderAmong(marks, role, own) == Holder::kNone) break;
    unlink(own.c_str());
    lock->mark_.clear();
    // Two newcomers that saw each other both give way. A random pause keeps them from meeting
    // again.
    std::this_thread::sleep_for(std::stoi(RandomHex(1), nullptr, 16) * 200us);
  }
  // The thread inherits this mask, and so leaves signals to those who wait for them.
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  lock->thread_ = std::thread(&WorkspaceLock::KeepTouching, lock.get());
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return lock;
}

WorkspaceLock::~WorkspaceLock() {
  {
    const std::lock_guard lock(mutex_);
    releasing_ = true;
  }
  released_.notify_one();
  if (thread_.joinable()) thread_.join();
  if (!mark_.empty()) unlink(mark_.c_str());
}

void WorkspaceLock::Confirm() {
  const std::lock_guard lock(mutex_);
  if (SinceBoot() - touched_at_ >= kTrusted) Touch();
}

void WorkspaceLock::Preserve(const fs::path& file) {
  const std::lock_guard lock(mutex_);
  preserved_file_ = file;
  preserved_text_ = file.empty() ? "" : ReadFile(file).value_or("");
}

void WorkspaceLock::KeepTouching() {
  std::unique_lock lock(mutex_);
  while (!released_.wait_for(lock, kBetweenTouches, [&] { return releasing_; })) {
    Touch();
    if (preserved_text_.empty() || access(preserved_file_.c_str(), F_OK) == 0) continue;
    WriteFileAtomically(preserved_file_, preserved_text_).IgnoreError();
  }
}

void WorkspaceLock::Touch() {
  const Moment now = SinceBoot();
  if (utimensat(AT_FDCWD, mark_.c_str(), nullptr, 0) == 0) {
    touched_at_ = now;
    return;
  }
  if (errno != ENOENT && errno != ESTALE) return;  // The mark is still there.
  // Nobody can have taken over yet if the mark returns this soon.
  const bool is_back = now - touched_at_ < kTrusted &&
                       OpenFile(mark_, O_WRONLY | O_CREAT, 0600).ok() &&
                       SinceBoot() - touched_at_ < kTrusted;
  if (is_back) {
    touched_at_ = now;
    return;
  }
  std::fprintf(stderr,
               "cairn: stopping, as %s was removed, or another process took it over while this "
               "one was frozen; start again\n",
               mark_.parent_path().c_str());
  std::_Exit(1);
}

}  // namespace cairn
