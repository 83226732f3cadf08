#include "server/service/reserve.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_cat.h"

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

void FillReserve(const Workspace& workspace) {
  // A commit may rewrite much of the database.
  const off_t bytes =
      std::clamp<off_t>(SizeOrZero(workspace.database()) / kReserveParts, 128 << 10, 16 << 20);
  for (int number = 0; number < kReserveParts; ++number) {
    const fs::path path = ReservePart(workspace, number);
    if (SizeOrZero(path) > bytes / 2) continue;
    mkdir(path.parent_path().c_str(), 0700);
    const absl::StatusOr<Descriptor> file = OpenFile(path, O_RDWR | O_CREAT, 0600);
    if (!file.ok() || posix_fallocate(file->get(), 0, bytes) != 0) return;
  }
}

void SpendSomeReserve(const Workspace& workspace) {
  for (int number = kReserveParts - 1; number > 0; --number) {
    const bool had_room = SizeOrZero(ReservePart(workspace, number)) > 0;
    if (unlink(ReservePart(workspace, number).c_str()) == 0 && had_room) return;
  }
}

void SpendReserve(const Workspace& workspace) {
  for (int number = 0; number < kReserveParts; ++number) {
    unlink(ReservePart(workspace, number).c_str());
  }
}

}  // namespace cairn::server
