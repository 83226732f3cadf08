#include "proto/workspace/privacy.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace cairn {
namespace {

constexpr mode_t kRightsOfOthers = S_IRWXG | S_IRWXO;

constexpr std::array<std::string_view, 8> kOwnFolders = {"store",   "results", "debug", "slurm",
                                                         "backups", "inputs",  "tls",   "reserve"};
// A file's name may go on, as in cairn.db-wal.
constexpr std::array<std::string_view, 12> kOwnFiles = {
    "cairn.db",    "digests.db",    "site.yaml",     "token",       "identity",    "server.json",
    "server.lock", "database.lock", "database.held", "server.held", "scaler.lock", "scaler.held"};

bool IsOwnFile(std::string_view name) {
  return std::ranges::any_of(kOwnFiles, [&](std::string_view own) {
    return name == own || (name.starts_with(own) &&
                           std::string_view(".-").find(name[own.size()]) != std::string_view::npos);
  });
}

// Returns whether it is closed now.
bool Close(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return false;
  if ((status.st_mode & kRightsOfOthers) == 0) return true;
  // A sticky folder, such as /tmp, is meant for many users.
  return status.st_uid == geteuid() && (status.st_mode & S_ISVTX) == 0 &&
         chmod(path.c_str(), status.st_mode & 07700) == 0;
}

}  // namespace

void CloseToOthers(const fs::path& root) {
  bool has_other_files = false;
  std::error_code error;
  for (fs::directory_iterator entry(root, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    std::error_code ignored;
    const bool is_folder = std::ranges::count(kOwnFolders, name) > 0;
    // The store may be a link to another disk, while a linked site.yaml may be the whole lab's.
    if (is_folder || (IsOwnFile(name) && !entry->is_symlink(ignored))) Close(entry->path());
    if (!is_folder && !IsOwnFile(name) && name != "shared" && !name.starts_with(".partial-")) {
      has_other_files = true;
    }
  }
  if ((!has_other_files || root.filename() == ".cairn") && Close(root)) return;
  // The root stays open, so these folders are made now. Made later, they would be open too.
  for (const std::string_view name : kOwnFolders) mkdir((root / name).c_str(), 0700);
}

bool IsClosedToOthers(const fs::path& folder) {
  struct stat status{};
  return stat(folder.c_str(), &status) == 0 && (status.st_mode & kRightsOfOthers) == 0;
}

}  // namespace cairn
