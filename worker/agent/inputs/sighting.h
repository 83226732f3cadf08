// A sighting is the metadata that a running job's input had at one moment. Content alone does not
// show a file that was
// changed and then put back, as by switching branches, though the job may have read it in between.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "storage/files/content.h"

namespace cairn::worker {

class Sighting {
 public:
  // Set `is_output` for another job's output. Nobody swaps those files, but jobs link to them and
  // keep scratch files beside them, so only a write to one of them counts as a change.
  Sighting(const Listing& listing, bool is_output);

  // A file or folder that has been written to or replaced since this sighting, if there is one.
  std::optional<fs::path> FindTouched(const Listing& now) const;

 private:
  // Hashes, since a corpus may have millions of files.
  struct Mark {
    size_t identity;  // Name, size and inode, also of a link that leads to it.
    int64_t modified_ns;
    int64_t changed_ns;
    size_t attributes;  // What else moves `changed_ns`: mode, owner and the number of names.
  };

  static Mark MarkOf(const Listing::Entry& entry);

  const bool is_output_;
  std::vector<Mark> marks_;
};

}  // namespace cairn::worker
