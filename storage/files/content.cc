#include "storage/files/content.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>

#include "base/status.h"
#include "storage/files/digest.h"

namespace cairn {
namespace {

constexpr size_t kStampDigits = 24;

int64_t Nanoseconds(const timespec& time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; }

std::string SettledMetadata(const struct stat& status) {
  // File times move in ticks: a few milliseconds, or whole seconds on some file systems. Should the
  // file server's clock differ from ours, the worst outcome of a young file is another read.
  const int64_t tick = status.st_ctim.tv_nsec == 0 ? 2'000'000'000 : 20'000'000;
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  if (std::abs(Nanoseconds(now) - Nanoseconds(status.st_ctim)) < tick) return "";
  return absl::StrCat(status.st_size, " ", Nanoseconds(status.st_mtim), " ",
                      Nanoseconds(status.st_ctim), " ", status.st_ino);
}

class Walker {
 public:
  explicit Walker(std::vector<Listing::Entry>& entries, bool skip_git = false)
      : entries_(entries), skip_git_(skip_git) {}

  absl::Status Add(const fs::path& path, const std::string& name, bool through_link = false) {
    Listing::Entry entry = {.name = name, .path = path, .through_link = through_link};
    if (lstat(path.c_str(), &entry.status) != 0) return FileError(errno, "read", path);
    if (S_ISLNK(entry.status.st_mode)) {
      entry.through_link = true;
      if (struct stat target{}; stat(path.c_str(), &target) == 0) {
        if (!IsAncestor(target)) entry.status = target;
      } else if (ancestors_.empty()) {
        return FileError(errno, "follow the link", path);
      }
    }
    if (S_ISDIR(entry.status.st_mode)) return AddFolder(std::move(entry));
    if (ancestors_.empty() && !S_ISREG(entry.status.st_mode)) {
      return Invalid(path.native(), " is neither a file nor a folder");
    }
    entry.settled_metadata = SettledMetadata(entry.status);
    entries_.push_back(std::move(entry));
    return absl::OkStatus();
  }

 private:
  bool IsAncestor(const struct stat& status) const {
    return std::ranges::count(ancestors_, std::pair(status.st_dev, status.st_ino)) > 0;
  }

  absl::Status AddFolder(Listing::Entry folder) {
    const std::string prefix = folder.name.empty() ? "" : folder.name + "/";
    folder.name += '/';
    entries_.push_back(folder);
    ancestors_.emplace_back(folder.status.st_dev, folder.status.st_ino);
    std::error_code error;
    for (fs::directory_iterator child(folder.path, error), end; !error && child != end;
         child.increment(error)) {
      const std::string name = child->path().filename();
      if (IsLitter(name) || (skip_git_ && name == ".git")) continue;
      CAIRN_RETURN_IF_ERROR(Add(child->path(), prefix + name, folder.through_link));
    }
    ancestors_.pop_back();
    return error ? FileError(error.value(), "list", folder.path) : absl::OkStatus();
  }

  std::vector<Listing::Entry>& entries_;
  const bool skip_git_;
  std::vector<std::pair<dev_t, ino_t>> ancestors_;
};

absl::StatusOr<std::string> DigestEntry(const Listing::Entry& entry, Listing::Cache* cache) {
  if (S_ISLNK(entry.status.st_mode)) {
    std::error_code ignored;
    return "link:" + fs::read_symlink(entry.path, ignored).native();
  }
  if (!S_ISREG(entry.status.st_mode)) return "";
  if (cache == nullptr) return DigestFile(entry.path);
  if (std::optional<std::string> known = cache->Find(entry)) return *std::move(known);
  CAIRN_ASSIGN_OR_RETURN(std::string digest, DigestFile(entry.path));
  cache->Remember(entry, digest);
  return digest;
}

}  // namespace

bool IsLitter(std::string_view name) {
  return name == ".cairn" || name == "__pycache__" || name == ".DS_Store" ||
         name == ".ipynb_checkpoints";
}

absl::StatusOr<Listing> Listing::Of(const fs::path& path) {
  Listing listing;
  CAIRN_RETURN_IF_ERROR(Walker(listing.entries_).Add(path, ""));
  std::ranges::sort(listing.entries_, {}, &Entry::name);
  return listing;
}

absl::StatusOr<Listing> Listing::OfManifest(const fs::path& path,
                                            const std::vector<fs::path>& listed) {
  Listing listing;
  Walker walker(listing.entries_);
  CAIRN_RETURN_IF_ERROR(walker.Add(path, "manifest"));
  for (size_t i = 0; i < listed.size(); ++i) {
    CAIRN_RETURN_IF_ERROR(WithContext(walker.Add(listed[i], absl::StrCat(i)), path.native()));
  }
  std::ranges::sort(listing.entries_, {}, &Entry::name);
  return listing;
}

absl::StatusOr<Listing> Listing::OfCode(const std::vector<std::string>& paths) {
  Listing listing;
  Walker walker(listing.entries_, /*skip_git=*/true);
  std::vector<std::string> names;
  for (const std::string& given : paths) {
    fs::path path = fs::path(given).lexically_normal();
    if (!path.has_filename()) path = path.parent_path();
    const std::string name = path.filename();
    if (name.empty() || std::ranges::count(names, name) > 0) {
      return Invalid("each path needs a last name of its own, unlike ", given,
                     "; name a folder that holds them instead");
    }
    names.push_back(name);
    CAIRN_RETURN_IF_ERROR(walker.Add(path, name));
  }
  std::ranges::sort(listing.entries_, {}, &Entry::name);
  return listing;
}

int64_t Listing::size_bytes() const {
  int64_t size = 0;
  for (const Entry& entry : entries_) {
    if (S_ISREG(entry.status.st_mode)) size += entry.status.st_size;
  }
  return size;
}

absl::StatusOr<std::string> Listing::Digest(Cache* cache) const {
  if (!is_folder()) return DigestEntry(entries_[0], cache);
  Sha256 hash;
  hash.Update({"folder\0", 7});
  for (const Entry& entry : entries_) {
    if (entry.name == "/") continue;
    CAIRN_ASSIGN_OR_RETURN(const std::string digest, DigestEntry(entry, cache));
    hash.Update({entry.name.c_str(), entry.name.size() + 1});
    hash.Update({digest.c_str(), digest.size() + 1});
  }
  return hash.Finish();
}

std::string Listing::InputStamp() const {
  Sha256 hash;
  for (const Entry& entry : entries_) {
    hash.Update({entry.name.c_str(), entry.name.size() + 1});
    if (S_ISDIR(entry.status.st_mode)) continue;
    const std::string& metadata = entry.settled_metadata;
    if (metadata.empty()) return "";
    hash.Update({metadata.c_str(), metadata.size() + 1});
  }
  return hash.Finish().substr(0, kStampDigits);
}

std::string Listing::OutputStamp() const {
  Sha256 hash;
  for (const Entry& entry : entries_) {
    hash.Update({entry.name.c_str(), entry.name.size() + 1});
    if (S_ISDIR(entry.status.st_mode)) continue;
    hash.Update(absl::StrCat(entry.status.st_size, " ", Nanoseconds(entry.status.st_mtim), " "));
  }
  return hash.Finish().substr(0, kStampDigits);
}

absl::Status Listing::Seal() const {
  for (const Entry& entry : entries_) {
    const mode_t mode = entry.status.st_mode;
    // A file with another name, or behind a link, may be the user's own.
    if (S_ISREG(mode) && entry.status.st_nlink == 1 && !entry.through_link) {
      chmod(entry.path.c_str(), mode & 0555);
    }
    if (S_ISREG(mode) || S_ISDIR(mode)) CAIRN_RETURN_IF_ERROR(Sync(entry.path));
  }
  return absl::OkStatus();
}

absl::Status CheckOutput(const fs::path& path, const std::string& digest,
                         const std::string& stamp) {
  CAIRN_ASSIGN_OR_RETURN(const Listing listing, Listing::Of(path));
  if (listing.OutputStamp() == stamp) return absl::OkStatus();
  CAIRN_ASSIGN_OR_RETURN(const std::string now, listing.Digest());
  if (now == digest) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat(path.native(), " has been altered"));
}

}  // namespace cairn
