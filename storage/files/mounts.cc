#include "storage/files/mounts.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace cairn {
namespace {

struct Mount {
  std::string point;
  std::string_view type;
};

// The mount with the longest path that the folder is under. Of equal ones, the last hides the
// others.
Mount MountOf(const fs::path& folder, std::string_view table) {
  const std::string path = folder.native() + "/";
  Mount found;
  for (const std::string_view line : absl::StrSplit(table, '\n')) {
    const std::vector<std::string_view> fields = absl::StrSplit(line, ' ');
    if (fields.size() < 4) continue;
    std::string point = absl::StrReplaceAll(fields[1], {{"\\040", " "}, {"\\134", "\\"}});
    if (point.size() >= found.point.size() && (point == "/" || path.starts_with(point + "/"))) {
      found = {std::move(point), fields[2]};
    }
  }
  return found;
}

}  // namespace

absl::Status CheckChangesShowAtOnce(const fs::path& folder, std::string_view mount_table) {
  constexpr std::array<std::string_view, 4> kLate = {"fuse.sshfs", "fuse.s3fs", "fuse.gcsfuse",
                                                     "fuse.rclone"};
  const Mount mount = MountOf(folder, mount_table);
  if (std::ranges::count(kLate, mount.type) == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      folder.native(), " is on ", mount.type, " at ", mount.point,
      ", which shows other machines' changes late, so two of them could write one database; set "
      "CAIRN_HOME to a folder on a disk, on NFS or on a parallel file system"));
}

}  // namespace cairn
