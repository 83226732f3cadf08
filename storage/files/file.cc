#include "storage/files/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/status.h"
#include "base/text.h"
#include "storage/files/random_hex.h"

namespace cairn {
namespace {

fs::path FolderOf(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : fs::path(".");
}

absl::Status Duplicate(const fs::path& from, const fs::path& to, bool may_link) {
  std::error_code error;
  if (fs::is_directory(from, error)) {
    CAIRN_RETURN_IF_ERROR(MakeFolders(to));
    for (fs::directory_iterator entry(from, error), end; !error && entry != end;
         entry.increment(error)) {
      CAIRN_RETURN_IF_ERROR(Duplicate(entry->path(), to / entry->path().filename(), may_link));
    }
    return error ? FileError(error.value(), "list", from) : absl::OkStatus();
  }
  if (error) return FileError(error.value(), "read", from);
  if (may_link && linkat(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), AT_SYMLINK_FOLLOW) == 0) {
    return absl::OkStatus();
  }
  if (fs::copy_file(from, to, error)) {
    fs::permissions(to, fs::perms::owner_write, fs::perm_options::add, error);
  }
  return error ? FileError(error.value(), absl::StrCat("copy ", from.native(), " to"), to)
               : absl::OkStatus();
}

}  // namespace

absl::Status FileError(int error, std::string_view action, const fs::path& path) {
  const bool full = error == ENOSPC || error == EDQUOT;
  const absl::StatusCode code =
      full ? absl::StatusCode::kResourceExhausted
      // Running out of descriptors or memory passes by itself, unlike a full disk.
      : error == EMFILE || error == ENFILE || error == ENOMEM ? absl::StatusCode::kUnavailable
                                                              : absl::ErrnoToStatusCode(error);
  return {code, ToValidUtf8(absl::StrCat("cannot ", action, " ", path.native(), ": ",
                                         std::generic_category().message(error),
                                         full ? "; free some space and try again" : ""))};
}

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

absl::StatusOr<Descriptor> OpenFile(const fs::path& path, int flags, mode_t mode) {
  const int fd = open(path.c_str(), flags | O_CLOEXEC, mode);
  if (fd < 0) return FileError(errno, (flags & O_CREAT) != 0 ? "create" : "open", path);
  return Descriptor(fd);
}

absl::StatusOr<std::string> ReadFile(const fs::path& path) {
  return ReadRange(path, 0, std::string::npos);
}

absl::StatusOr<std::string> ReadRange(const fs::path& path, int64_t offset, size_t size) {
  CAIRN_ASSIGN_OR_RETURN(const Descriptor file, OpenFile(path, O_RDONLY));
  if (offset > 0 && lseek(file.get(), offset, SEEK_SET) < 0) return FileError(errno, "read", path);
  std::string bytes;
  while (bytes.size() < size) {
    const size_t filled = bytes.size();
    bytes.resize(filled + std::min(size - filled, std::max<size_t>(filled, 4096)));
    const ssize_t count = read(file.get(), bytes.data() + filled, bytes.size() - filled);
    if (count < 0 && errno != EINTR) return FileError(errno, "read", path);
    bytes.resize(filled + std::max<ssize_t>(count, 0));
    if (count == 0) break;
  }
  return bytes;
}

absl::Status WriteAll(const Descriptor& file, std::string_view bytes, const fs::path& path) {
  while (!bytes.empty()) {
    const ssize_t count = write(file.get(), bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return FileError(errno, "write", path);
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return absl::OkStatus();
}

absl::Status WriteFile(const fs::path& path, std::string_view bytes) {
  CAIRN_ASSIGN_OR_RETURN(const Descriptor file, OpenFile(path, O_WRONLY | O_CREAT | O_TRUNC));
  return WriteAll(file, bytes, path);
}

AtomicFile::AtomicFile(Descriptor file, fs::path temporary, fs::path path)
    : file_(std::move(file)), temporary_(std::move(temporary)), path_(std::move(path)) {}

absl::StatusOr<AtomicFile> AtomicFile::Create(const fs::path& path, mode_t mode) {
  // A process on another machine may have the same pid.
  fs::path temporary = FolderOf(path) / (".partial-" + RandomHex(8));
  const int fd = open(temporary.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (fd < 0) return FileError(errno, "create", path);
  return AtomicFile(Descriptor(fd), std::move(temporary), path);
}

AtomicFile::~AtomicFile() {
  if (file_.is_open()) unlink(temporary_.c_str());
}

absl::Status AtomicFile::Append(std::string_view bytes) { return WriteAll(file_, bytes, path_); }

absl::Status AtomicFile::Commit() {
  if (fsync(file_.get()) != 0 || rename(temporary_.c_str(), path_.c_str()) != 0) {
    return FileError(errno, "write", path_);
  }
  file_ = Descriptor();
  return Sync(FolderOf(path_));
}

absl::Status WriteFileAtomically(const fs::path& path, std::string_view bytes, mode_t mode) {
  CAIRN_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(path, mode));
  CAIRN_RETURN_IF_ERROR(file.Append(bytes));
  return file.Commit();
}

absl::Status MakeFolders(const fs::path& folder) {
  if (mkdir(folder.c_str(), 0777) == 0) return absl::OkStatus();
  if (errno == ENOENT && folder.has_relative_path() && folder.has_parent_path()) {
    CAIRN_RETURN_IF_ERROR(MakeFolders(folder.parent_path()));
    if (mkdir(folder.c_str(), 0777) == 0) return absl::OkStatus();
  }
  const int error = errno;
  std::error_code ignored;
  if (error == EEXIST && fs::is_directory(folder, ignored)) return absl::OkStatus();
  return FileError(error, "create the folder", folder);
}

absl::Status Sync(const fs::path& path) {
  CAIRN_ASSIGN_OR_RETURN(const Descriptor file, OpenFile(path, O_RDONLY));
  // Some network file systems cannot sync a folder, and need not.
  if (fsync(file.get()) != 0 && errno != EINVAL) return FileError(errno, "sync", path);
  return absl::OkStatus();
}

absl::Status LinkOrCopy(const fs::path& from, const fs::path& to) {
  CAIRN_RETURN_IF_ERROR(MakeFolders(FolderOf(to)));
  return Duplicate(from, to, /*may_link=*/true);
}

absl::Status Copy(const fs::path& from, const fs::path& to) {
  CAIRN_RETURN_IF_ERROR(MakeFolders(FolderOf(to)));
  return Duplicate(from, to, /*may_link=*/false);
}

absl::Status RemoveAll(const fs::path& path) {
  std::error_code error;
  fs::remove_all(path, error);
  return error ? FileError(error.value(), "remove", path) : absl::OkStatus();
}

fs::path ProgramFolder() {
  std::error_code ignored;
  return fs::read_symlink("/proc/self/exe", ignored).parent_path();
}

}  // namespace cairn
