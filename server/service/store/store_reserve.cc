// The reserve is in several files, because a quota may also limit the number of files.
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "server/service/store/store.h"

namespace cairn::server {
namespace {

constexpr int kReserveParts = 4;

fs::path ReservePart(const Workspace& workspace, int number) {
  return workspace.root() / "reserve" / absl::StrCat(number);
}

off_t SizeOrZero(const fs::path& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? status.st_size : 0;
}

// A commit may rewrite much of the database.
off_t PartSize(const Workspace& workspace) {
  return std::clamp<off_t>(SizeOrZero(workspace.database()) / kReserveParts, 128 << 10, 16 << 20);
}

}  // namespace

void Store::FillReserve() const {
  const off_t bytes = PartSize(workspace_);
  for (int number = 0; number < kReserveParts; ++number) {
    const fs::path part = ReservePart(workspace_, number);
    if (SizeOrZero(part) > bytes / 2) continue;
    disk_.MakeFolder(part.parent_path(), 0700);
    if (disk_.Allocate(part, bytes) != 0) return;
  }
}

void Store::SpendSomeReserve() const {
  for (int number = kReserveParts - 1; number > 0; --number) {
    const fs::path part = ReservePart(workspace_, number);
    const bool had_room = SizeOrZero(part) > 0;
    if (disk_.Unlink(part) == 0 && had_room) return;
  }
}

void Store::SpendReserve() const {
  for (int number = 0; number < kReserveParts; ++number) {
    disk_.Unlink(ReservePart(workspace_, number));
  }
}

bool Store::HasRoomForCommits() const {
  // The room is taken for a moment, since a file system's count of free blocks leaves out quotas.
  const fs::path trial = workspace_.root() / ".room";
  const int error = disk_.Allocate(trial, PartSize(workspace_));
  disk_.Unlink(trial);
  return error != ENOSPC && error != EDQUOT;
}

}  // namespace cairn::server
