// Every change that the store makes to the file system. A test replaces these methods to fill the
// disk or to fail one step, and then checks what is left. Reads do not come through here.
#pragma once

#include <sys/types.h>

#include <string_view>

#include "absl/status/status.h"
#include "storage/files/content.h"
#include "storage/files/file.h"

namespace cairn::server {

// Whether an attempt's last message says that the disk or the quota was full. The worker and
// FileError give this remedy for that, and for nothing else.
inline bool BlamesAFullDisk(std::string_view message) {
  return message.find("free some space") != std::string_view::npos;
}

// Any thread may call.
class Disk {
 public:
  static Disk& Real();
  virtual ~Disk() = default;

  // These do what the functions of the same names in storage/files do.
  virtual absl::Status WriteFile(const fs::path& path, std::string_view bytes);
  virtual absl::Status WriteFileAtomically(const fs::path& path, std::string_view bytes);
  virtual absl::Status MakeFolders(const fs::path& folder);
  virtual absl::Status Copy(const fs::path& from, const fs::path& to);
  virtual absl::Status LinkOrCopy(const fs::path& from, const fs::path& to);
  virtual absl::Status Sync(const fs::path& path);
  virtual absl::Status Seal(const Listing& files);
  virtual absl::Status RemoveAll(const fs::path& path);

  // These are single steps whose failure is often expected, so they give only the errno value, or
  // 0.
  virtual int MakeFolder(const fs::path& folder, mode_t mode);
  virtual int Rename(const fs::path& from, const fs::path& to);
  virtual int Symlink(const fs::path& target, const fs::path& link);
  virtual int HardLink(const fs::path& file, const fs::path& link);
  // Creates a private file if it is missing, and reserves room for so many bytes in it.
  virtual int Allocate(const fs::path& file, off_t bytes);
  virtual int SetMode(const fs::path& path, mode_t mode);
  virtual int SetGroup(const fs::path& path, gid_t group);
  virtual int Unlink(const fs::path& path);
  virtual int RemoveEmptyFolder(const fs::path& folder);

  // Makes a symbolic link `to` with the same text as the link `from`.
  absl::Status CopySymlink(const fs::path& from, const fs::path& to);
};

}  // namespace cairn::server
