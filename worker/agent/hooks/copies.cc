#include "worker/agent/hooks/copies.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <span>

#include "worker/agent/hooks/protocol.h"
#include "worker/agent/hooks/system.h"

namespace cairn::hooks {
namespace {

// A descriptor beyond these stays with the original.
constexpr int kMostDescriptors = 1 << 16;

struct Switched {
  uint64_t copy_device;
  uint64_t copy_inode;
  struct stat original;
};

std::span<const StagedFile> staged_files;
const char* copy_folders = nullptr;
Switched* switched = nullptr;  // By descriptor. One that was closed since has another inode.

const StagedFile* FindStaged(const struct stat& status) {
  const StagedFile wanted = {.device = status.st_dev, .inode = status.st_ino};
  const auto found = std::ranges::lower_bound(staged_files, wanted, ComesBefore);
  return found != staged_files.end() && !ComesBefore(wanted, *found) &&
                 found->size == status.st_size &&
                 found->modified_ns == Nanoseconds(status.st_mtim) &&
                 found->changed_ns == Nanoseconds(status.st_ctim)
             ? &*found
             : nullptr;
}

}  // namespace

void StartCopies() {
  const char* path = std::getenv(kStagedVariable);
  // A shell opens files to hand them on, and the next program would see the copy's times and path.
  const std::string_view program = program_invocation_short_name;
  if (path == nullptr || (program.ends_with("sh") && program.size() <= 4)) return;
  const KeepErrno keep;
  const int file = OpenAt(AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return;
  struct stat status{};
  const size_t size = Stat(file, "", status) ? status.st_size : 0;
  void* const table = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  Close(file);
  if (table == MAP_FAILED) return;
  const uint64_t* const count = static_cast<const uint64_t*>(table);
  if (*count > size / sizeof(StagedFile)) return;
  void* const slots = mmap(nullptr, kMostDescriptors * sizeof(Switched), PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (slots == MAP_FAILED) return;
  staged_files = {reinterpret_cast<const StagedFile*>(count + 1), *count};
  copy_folders = reinterpret_cast<const char*>(staged_files.data() + *count);
  switched = static_cast<Switched*>(slots);
}

void SwitchToCopy(int descriptor) {
  if (switched == nullptr || descriptor < 0 || descriptor >= kMostDescriptors) return;
  const KeepErrno keep;
  struct stat original{};
  const StagedFile* staged = Stat(descriptor, "", original) ? FindStaged(original) : nullptr;
  if (staged == nullptr) return;
  const int flags = fcntl(descriptor, F_GETFL);
  if ((flags & O_PATH) != 0) return;
  std::array<char, 16> name{};
  std::snprintf(name.data(), name.size(), "/%u", staged->number);
  Path path;
  (path += copy_folders + staged->folder_offset) += name.data();
  const int copy = OpenAt(AT_FDCWD, path.c_str(), flags | O_CLOEXEC);
  if (copy < 0) return;
  // A copy that anybody has touched since the worker checked it is passed over.
  if (struct stat status{}; Stat(copy, "", status) && status.st_size == staged->size &&
                            Nanoseconds(status.st_ctim) == staged->copy_changed_ns) {
    switched[descriptor] = {status.st_dev, status.st_ino, original};
    const bool closes = (fcntl(descriptor, F_GETFD) & FD_CLOEXEC) != 0;
    syscall(SYS_dup3, copy, descriptor, closes ? O_CLOEXEC : 0);
  }
  Close(copy);
}

void ShowOriginal(int descriptor, struct stat& status) {
  if (switched == nullptr || descriptor < 0 || descriptor >= kMostDescriptors) return;
  const Switched& slot = switched[descriptor];
  if (slot.copy_inode != 0 && slot.copy_inode == status.st_ino && slot.copy_device == status.st_dev)
    status = slot.original;
}

}  // namespace cairn::hooks
