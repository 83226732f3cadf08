// Code snapshots: read-only copies of the files that jobs name as their `code`, each in a folder
// that is named by its digest.
#include <cerrno>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"
#include "server/service/store/store.h"
#include "storage/files/random_hex.h"

namespace cairn::server {
namespace {

absl::Status CopyCode(Disk& disk, const Listing& code, const fs::path& folder) {
  CAIRN_RETURN_IF_ERROR(disk.MakeFolders(folder));
  for (const Listing::Entry& entry : code.entries()) {
    const mode_t mode = entry.status.st_mode;
    if (S_ISDIR(mode)) CAIRN_RETURN_IF_ERROR(disk.MakeFolders(folder / entry.name));
    if (S_ISREG(mode)) CAIRN_RETURN_IF_ERROR(disk.Copy(entry.path, folder / entry.name));
    if (S_ISLNK(mode)) CAIRN_RETURN_IF_ERROR(disk.CopySymlink(entry.path, folder / entry.name));
  }
  return absl::OkStatus();
}

// Permissions do not count in the digest. So after a forgotten `chmod +x` the user submits the same
// snapshot again, and it must take on the new mode.
void CopyExecutableModes(Disk& disk, const Listing& code, const fs::path& folder) {
  for (const Listing::Entry& entry : code.entries()) {
    const mode_t mode = entry.status.st_mode;
    if (S_ISREG(mode) && (mode & S_IXUSR) != 0) disk.SetMode(folder / entry.name, mode & 0555);
  }
}

}  // namespace

absl::StatusOr<std::string> Store::KeepCode(const Listing& code, const std::string& digest) const {
  if (std::error_code ignored; fs::exists(PathOf(CodeFolder(digest)), ignored)) {
    CopyExecutableModes(disk_, code, PathOf(CodeFolder(digest)));
    return digest;
  }
  const fs::path draft = PathOf(CodeFolder(".partial-" + RandomHex(6)));
  const absl::Cleanup tidy = [&] { disk_.RemoveAll(draft).IgnoreError(); };
  CAIRN_RETURN_IF_ERROR(CopyCode(disk_, code, draft));
  CAIRN_ASSIGN_OR_RETURN(const Listing copy, Listing::Of(draft));
  CAIRN_ASSIGN_OR_RETURN(std::string copied_digest, copy.Digest());
  CAIRN_RETURN_IF_ERROR(disk_.Seal(copy));
  const fs::path folder = PathOf(CodeFolder(copied_digest));
  // Another submission may have put the same snapshot there meanwhile.
  if (const int error = disk_.Rename(draft, folder);
      error != 0 && error != ENOTEMPTY && error != EEXIST) {
    return FileError(error, "create", folder);
  }
  for (const Listing::Entry& entry : copy.entries()) {
    if (S_ISDIR(entry.status.st_mode)) disk_.SetMode(folder.native() + "/" + entry.name, 0555);
  }
  CAIRN_RETURN_IF_ERROR(disk_.Sync(folder.parent_path()));
  CAIRN_RETURN_IF_ERROR(disk_.Sync(location_));
  return copied_digest;
}

}  // namespace cairn::server
