#include "proto/workspace/workspace.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>

#include "base/status.h"
#include "storage/files/digest.h"

namespace cairn {
namespace {

constexpr std::string_view kServerLock = "server.lock";
constexpr std::string_view kDatabaseLock = "database.lock";

// Open-file-description locks work across NFS clients, and can be tested without being taken.
absl::StatusOr<Descriptor> Lock(const fs::path& path, bool wait) {
  CAIRN_ASSIGN_OR_RETURN(Descriptor file, OpenFile(path, O_RDWR | O_CREAT));
  struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  while (fcntl(file.get(), wait ? F_OFD_SETLKW : F_OFD_SETLK, &whole) != 0) {
    if (errno == EINTR) continue;
    if (errno == EAGAIN || errno == EACCES) {
      return absl::AlreadyExistsError(absl::StrCat("another process holds ", path.native()));
    }
    return absl::FailedPreconditionError(absl::StrCat(
        FileError(errno, "lock", path).message(),
        "; mount this file system with locking, or set CAIRN_HOME to one that has it"));
  }
  return file;
}

// Of several processes that race here, one's secret stays, and nobody sees half of it.
absl::Status CreateSecretOnce(const fs::path& path, mode_t mode) {
  if (access(path.c_str(), F_OK) == 0) return absl::OkStatus();
  const fs::path draft = absl::StrCat(path.native(), ".", RandomHex(6));
  CAIRN_RETURN_IF_ERROR(WriteFileAtomically(draft, RandomHex(32) + "\n", mode));
  const bool there = link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST ||
                     rename(draft.c_str(), path.c_str()) == 0;  // No hard links here.
  const int error = errno;
  unlink(draft.c_str());
  return there ? Sync(path.parent_path()) : FileError(error, "create", path);
}

}  // namespace

Workspace Workspace::Locate() {
  std::error_code error;
  // Every process must spell the root alike, whatever links led it there.
  const auto at = [&](const fs::path& path) {
    const fs::path root = fs::weakly_canonical(fs::absolute(path, error), error);
    if (error) return Workspace(path);
    return Workspace(root.has_filename() ? root : root.parent_path());
  };
  if (const char* home = std::getenv("CAIRN_HOME"); home != nullptr && *home != '\0') {
    return at(home);
  }
  for (fs::path folder = fs::current_path(error); !folder.empty(); folder = folder.parent_path()) {
    if (fs::is_directory(folder / ".cairn", error)) return at(folder / ".cairn");
    if (!folder.has_relative_path()) break;
  }
  return at(".cairn");
}

absl::Status Workspace::Create() const {
  CAIRN_RETURN_IF_ERROR(MakeFolders(store()));
  CAIRN_RETURN_IF_ERROR(CreateSecretOnce(token_file(), 0600));
  return CreateSecretOnce(identity_file(), 0666);
}

bool Workspace::HasServer() const {
  const absl::StatusOr<Descriptor> file = OpenFile(root_ / kServerLock, O_RDONLY);
  struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  return file.ok() && fcntl(file->get(), F_OFD_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
}

absl::StatusOr<Descriptor> Workspace::LockAsServer() const {
  return Lock(root_ / kServerLock, /*wait=*/false);
}

absl::StatusOr<Descriptor> Workspace::LockDatabase(bool wait) const {
  return Lock(root_ / kDatabaseLock, wait);
}

absl::StatusOr<Descriptor> Workspace::LockAsScaler() const {
  return Lock(root_ / "scaler.lock", /*wait=*/false);
}

AttemptPaths::AttemptPaths(std::string_view job_id, uint32_t attempt, uint32_t rank)
    : stem(absl::StrCat(JobFolder(job_id).native(), "/attempt-", attempt)) {
  if (rank > 0) absl::StrAppend(&stem, "-rank-", rank);
}

fs::path AttemptPaths::JobFolder(std::string_view job_id) {
  return absl::StrCat(job_id.substr(0, 2), "/", job_id);
}

bool AttemptPaths::IsKept(const fs::path& stored) {
  return std::distance(stored.begin(), stored.end()) > 2 &&
         std::next(stored.begin(), 2)->extension() == ".kept";
}

fs::path AttemptPaths::WrittenAs(const fs::path& stored) {
  int to_skip = IsKept(stored) ? 4 : 3;
  fs::path written;
  for (const fs::path& part : stored) {
    if (--to_skip < 0) written /= part;
  }
  return written;
}

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace cairn
