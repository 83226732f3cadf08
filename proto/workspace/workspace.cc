#include "proto/workspace/workspace.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>

#include "base/status.h"
#include "proto/workspace/privacy.h"
#include "storage/files/random_hex.h"

namespace cairn {
namespace {

// Whoever owns a link decides where it leads, so both the link and its target count.
bool BelongsToAnotherUser(const fs::path& path) {
  struct stat status{};
  return (lstat(path.c_str(), &status) == 0 && status.st_uid != geteuid()) ||
         (stat(path.c_str(), &status) == 0 && status.st_uid != geteuid());
}

// Of several processes that race here, one's secret stays, and nobody sees half of it.
absl::Status CreateSecretOnce(const fs::path& path, mode_t mode) {
  if (access(path.c_str(), F_OK) == 0) return absl::OkStatus();
  const fs::path draft = absl::StrCat(path.native(), ".", RandomHex(6));
  CAIRN_RETURN_IF_ERROR(WriteFileAtomically(draft, RandomHex(32) + "\n", mode));
  const bool there =
      link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST ||
      rename(draft.c_str(), path.c_str()) == 0;  // For a file system without hard links.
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
    const fs::path found = folder / ".cairn";
    if (fs::is_directory(found, error) && !BelongsToAnotherUser(found)) return at(found);
    if (!folder.has_relative_path()) break;
  }
  Workspace here = at(".cairn");
  here.is_foreign_ = BelongsToAnotherUser(".cairn");
  return here;
}

absl::Status Workspace::CheckIsOurs() const {
  if (!is_foreign_) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("the .cairn in this folder belongs to another user; set CAIRN_HOME to a folder "
                   "of your own, or to ",
                   root_.native(), " if you trust its owner"));
}

absl::Status Workspace::Create() const {
  CAIRN_RETURN_IF_ERROR(CheckIsOurs());
  CAIRN_RETURN_IF_ERROR(MakeFolders(store()));
  CloseToOthers(root_);
  CAIRN_RETURN_IF_ERROR(CreateSecretOnce(token_file(), 0600));
  return CreateSecretOnce(identity_file(), 0666);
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
