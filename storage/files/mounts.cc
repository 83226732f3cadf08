#include "storage/files/mounts.h"

#include <algorithm>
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
  std::vector<std::string_view> options;

  bool Has(std::string_view option) const { return std::ranges::count(options, option) > 0; }
};

// The last and longest mount point that the folder is under.
Mount MountOf(const fs::path& folder, std::string_view table) {
  const std::string path = folder.native() + "/";
  Mount found;
  for (const std::string_view line : absl::StrSplit(table, '\n')) {
    const std::vector<std::string_view> fields = absl::StrSplit(line, ' ');
    if (fields.size() < 4) continue;
    std::string point = absl::StrReplaceAll(fields[1], {{"\\040", " "}, {"\\134", "\\"}});
    if (point.size() >= found.point.size() && (point == "/" || path.starts_with(point + "/"))) {
      found = {std::move(point), fields[2], absl::StrSplit(fields[3], ',')};
    }
  }
  return found;
}

std::string_view Remedy(const Mount& mount) {
  if (mount.type.starts_with("nfs") &&
      (mount.Has("nolock") || mount.Has("local_lock=all") || mount.Has("local_lock=posix"))) {
    return "mount it without nolock and local_lock";
  }
  if (mount.type == "lustre" && (mount.Has("localflock") || mount.Has("noflock"))) {
    return "mount it with the option flock";
  }
  if ((mount.type == "cifs" || mount.type == "smb3") && mount.Has("nobrl")) {
    return "mount it without nobrl";
  }
  for (const std::string_view type : {"fuse.sshfs", "fuse.s3fs", "fuse.gcsfuse", "fuse.rclone"}) {
    if (mount.type == type) return "use NFS or a parallel file system";
  }
  return {};
}

}  // namespace

absl::Status CheckLocksAreShared(const fs::path& folder, std::string_view mount_table) {
  const Mount mount = MountOf(folder, mount_table);
  const std::string_view remedy = Remedy(mount);
  if (remedy.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      folder.native(), " is on ", mount.type, " at ", mount.point,
      ", whose locks do not reach other machines, so two of them could write one database; ",
      remedy, ", or set CAIRN_HOME to a folder elsewhere"));
}

}  // namespace cairn
