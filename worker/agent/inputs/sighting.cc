#include "worker/agent/inputs/sighting.h"

#include "absl/hash/hash.h"
#include "worker/agent/common/file_times.h"

namespace cairn::worker {
namespace {

// Python leaves a __pycache__ in any folder that it imports from.
bool HasLitterSince(const fs::path& folder, int64_t time_ns) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    struct stat status{};
    if (IsLitter(entry->path().filename().native()) && lstat(entry->path().c_str(), &status) == 0 &&
        InNanoseconds(status.st_ctim) >= time_ns) {
      return true;
    }
  }
  return false;
}

}  // namespace

Sighting::Mark Sighting::MarkOf(const Listing::Entry& entry) {
  const struct stat& status = entry.status;
  struct stat link{};
  if (entry.through_link && (lstat(entry.path.c_str(), &link) != 0 || !S_ISLNK(link.st_mode))) {
    link = {};
  }
  return {absl::HashOf(entry.name, S_ISDIR(status.st_mode) ? 0 : status.st_size, status.st_ino,
                       InNanoseconds(link.st_mtim)),
          InNanoseconds(status.st_mtim), InNanoseconds(status.st_ctim),
          absl::HashOf(status.st_mode, status.st_uid, status.st_gid, status.st_nlink)};
}

Sighting::Sighting(const Listing& listing, bool is_output) : is_output_(is_output) {
  marks_.reserve(listing.entries().size());
  for (const Listing::Entry& entry : listing.entries()) marks_.push_back(MarkOf(entry));
}

std::optional<fs::path> Sighting::FindTouched(const Listing& now) const {
  for (size_t i = 0; i < now.entries().size() && i < marks_.size(); ++i) {
    const Listing::Entry& entry = now.entries()[i];
    const Mark& before = marks_[i];
    const Mark mark = MarkOf(entry);
    if (mark.identity != before.identity) return entry.path;
    if (S_ISDIR(entry.status.st_mode)) {
      if (is_output_ || mark.modified_ns == before.modified_ns ||
          HasLitterSince(entry.path, before.changed_ns))
        continue;
      return entry.path;
    }
    // `cp -p` puts a file back with its old mtime, and only its ctime shows that. But the ctime
    // also moves when a job links to the file and unlinks it again, so it is ignored for read-only
    // files.
    const bool was_put_back = !is_output_ && mark.changed_ns != before.changed_ns &&
                              mark.attributes == before.attributes &&
                              (entry.status.st_mode & S_IWUSR) != 0;
    if (mark.modified_ns != before.modified_ns || was_put_back) return entry.path;
  }
  return std::nullopt;
}

}  // namespace cairn::worker
