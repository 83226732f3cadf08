// What a file or a folder holds, as one digest (docs/ids.md).
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "storage/files/file.h"

namespace cairn {

// One look at some files: their names and metadata, but none of their bytes.
class Listing {
 public:
  struct Entry {
    std::string name;  // Empty for a lone file. A folder's ends in '/'.
    fs::path path;
    struct stat status;  // Of what a symbolic link leads to, unless it leads nowhere.
    bool through_link;
    // Its size, times and inode; empty if it was written so recently that another write could
    // leave them as they are.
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

  // As if a folder held `paths` under their last names, less .git too.
  static absl::StatusOr<Listing> OfCode(const std::vector<std::string>& paths);

  const std::vector<Entry>& entries() const { return entries_; }  // By name.
  bool is_folder() const { return entries_.size() != 1 || !entries_[0].name.empty(); }
  int64_t size_bytes() const;

  // Reads every file that `cache` (if not null) does not know.
  absl::StatusOr<std::string> Digest(Cache* cache = nullptr) const;

  // Changes whenever the content may have. Empty, which vouches for nothing, until all is settled.
  std::string InputStamp() const;

  // The same for our read-only outputs, by names, sizes and modification times alone, so that it
  // outlives hard links and a move of the workspace.
  std::string OutputStamp() const;

  // Flushes everything to disk, and takes write permission from the files that are ours alone.
  absl::Status Seal() const;

 private:
  std::vector<Entry> entries_;
};

// What appears in a folder merely because someone works with it, and is no part of its content.
bool IsLitter(std::string_view name);

// Checks an output against its record, reading it only if its stamp has changed (or is empty).
// kNotFound: it is gone. kDataLoss: it has other content.
absl::Status CheckOutput(const fs::path& path, const std::string& digest, const std::string& stamp);

}  // namespace cairn
