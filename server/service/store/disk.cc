#include "server/service/store/disk.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

namespace cairn::server {
namespace {

int ErrnoOf(int result) { return result == 0 ? 0 : errno; }

}  // namespace

Disk& Disk::Real() {
  static Disk& real = *new Disk;
  return real;
}

absl::Status Disk::WriteFile(const fs::path& path, std::string_view bytes) {
  return cairn::WriteFile(path, bytes);
}

absl::Status Disk::WriteFileAtomically(const fs::path& path, std::string_view bytes) {
  return cairn::WriteFileAtomically(path, bytes);
}

absl::Status Disk::MakeFolders(const fs::path& folder) { return cairn::MakeFolders(folder); }

absl::Status Disk::Copy(const fs::path& from, const fs::path& to) { return cairn::Copy(from, to); }

absl::Status Disk::LinkOrCopy(const fs::path& from, const fs::path& to) {
  return cairn::LinkOrCopy(from, to);
}

absl::Status Disk::Sync(const fs::path& path) { return cairn::Sync(path); }

absl::Status Disk::Seal(const Listing& files) { return files.Seal(); }

absl::Status Disk::RemoveAll(const fs::path& path) { return cairn::RemoveAll(path); }

int Disk::MakeFolder(const fs::path& folder, mode_t mode) {
  return ErrnoOf(mkdir(folder.c_str(), mode));
}

int Disk::Rename(const fs::path& from, const fs::path& to) {
  return ErrnoOf(rename(from.c_str(), to.c_str()));
}

int Disk::Symlink(const fs::path& target, const fs::path& link) {
  return ErrnoOf(symlink(target.c_str(), link.c_str()));
}

int Disk::HardLink(const fs::path& file, const fs::path& link) {
  return ErrnoOf(linkat(AT_FDCWD, file.c_str(), AT_FDCWD, link.c_str(), AT_SYMLINK_FOLLOW));
}

int Disk::Allocate(const fs::path& file, off_t bytes) {
  const Descriptor opened(open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  return opened.is_open() ? posix_fallocate(opened.get(), 0, bytes) : errno;
}

int Disk::SetMode(const fs::path& path, mode_t mode) { return ErrnoOf(chmod(path.c_str(), mode)); }

int Disk::SetGroup(const fs::path& path, gid_t group) {
  return ErrnoOf(chown(path.c_str(), -1, group));
}

int Disk::Unlink(const fs::path& path) { return ErrnoOf(unlink(path.c_str())); }

int Disk::RemoveEmptyFolder(const fs::path& folder) { return ErrnoOf(rmdir(folder.c_str())); }

absl::Status Disk::CopySymlink(const fs::path& from, const fs::path& to) {
  std::error_code unreadable;
  const fs::path target = fs::read_symlink(from, unreadable);
  const int error = unreadable ? unreadable.value() : Symlink(target, to);
  return error == 0 ? absl::OkStatus() : FileError(error, "copy", from);
}

}  // namespace cairn::server
