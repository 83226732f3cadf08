// The reserve is in several files, because a quota may also limit the number of files.
#include <sys/stat.h>

#include <algorithm>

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

}  // namespace

void Store::FillReserve() const {
  // A commit may rewrite much of the database.
  const off_t bytes =
      std::clamp<off_t>(SizeOrZero(workspace_.database()) / kReserveParts, 128 << 10, 16 << 20);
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

}  // namespace cairn::server
