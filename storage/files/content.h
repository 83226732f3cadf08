// What a file or a folder holds, as one digest (docs/writing/ids.md).
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "storage/files/file.h"

namespace cairn {

// The names and metadata of some files at one moment. Making a listing reads none of their bytes.
class Listing {
 public:
  struct Entry {
    std::string name;  // Empty for a lone file. A folder's ends in '/'.
    fs::path path;
    struct stat status;  // Of what a symbolic link leads to, unless it leads nowhere.
    bool through_link;
    // The file's size, times and inode. File times move in ticks, so this is empty for a file that
    // was written so recently that another write could leave them as they are.
    std::string settled_metadata;
  };

  // Remembers digests of files by their metadata.
  class Cache {
   public:
    virtual ~Cache() = default;
    virtual std::optional<std::string> Find(const Entry& file) = 0;
    virtual void Remember(const Entry& file, const std::string& digest) = 0;
  };

  // A file, or a folder with all that is in it except a workspace and litter such as __pycache__.
  static absl::StatusOr<Listing> Of(const fs::path& path);

  // A file together with the files that it lists, which count by their place in the list.
  static absl::StatusOr<Listing> OfManifest(const fs::path& path,
                                            const std::vector<fs::path>& listed);

  // Lists `paths` as if one folder held them under their last names. It also leaves out .git.
  static absl::StatusOr<Listing> OfCode(const std::vector<std::string>& paths);

  const std::vector<Entry>& entries() const { return entries_; }  // By name.
  bool is_folder() const { return entries_.size() != 1 || !entries_[0].name.empty(); }
  int64_t size_bytes() const;

  // Reads every file that `cache` (if not null) does not know.
  absl::StatusOr<std::string> Digest(Cache* cache = nullptr) const;

  // A stamp is a short digest of metadata, which tells without reading the files that they are
  // unchanged. This one changes whenever the content may have. It is empty, and then proves
  // nothing, while any entry lacks its `settled_metadata`.
  std::string InputStamp() const;

  // The stamp for jobs' outputs, which are read-only. It uses only names, sizes and modification
  // times, so it stays the same when a hard link is added or the workspace is moved.
  std::string OutputStamp() const;

  // Flushes everything to disk, and takes write permission from the files that are ours alone.
  absl::Status Seal() const;

 private:
  std::vector<Entry> entries_;
};

// Whether the name is one that appears in a folder merely because someone works with it, and is no
// part of its content.
bool IsLitter(std::string_view name);

// Checks an output against its record, reading it only if its stamp has changed (or is empty).
// kNotFound: it is gone. kDataLoss: it has other content.
absl::Status CheckOutput(const fs::path& path, const std::string& digest, const std::string& stamp);

}  // namespace cairn
