// What a running job's input looked like at one moment. Content alone does not show a file that was
// changed and then put back, as by switching branches, though the job may have read it in between.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "storage/files/content.h"

namespace cairn::worker {

inline int64_t InNanoseconds(const timespec& time) {
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

class Sighting {
 public:
  // Nobody swaps the files of an `output`, but jobs link to them and keep scratch files beside
  // them. So there only a write to a file counts.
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
