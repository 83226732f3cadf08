// The compact form of an n-gram model, called its image since it has the same bytes in memory and
// in a file. So a stored one is mapped, and needs no parsing.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "storage/files/file.h"
#include "worker/toolkit/ngram/trie.h"
#include "worker/toolkit/ngram/words.h"

namespace cairn::ngram {

struct Image {
  // Raised with any change to the stored bytes. Files of other formats are built anew.
  static constexpr int kFormat = 1;

  struct Header {
    int32_t order = 0;
    int32_t unknown = 0;
    int32_t lists_unknown = 0;
    int32_t sentence_start = 0;
    int32_t sentence_end = 0;
    Widths widths;
    uint32_t inner_count = 0;
    uint32_t leaf_count = 0;
  };

  // Reads the ARPA file, in little more memory than the result takes.
  static absl::StatusOr<Image> Build(const fs::path& arpa);

  // Fails if the file is not as Save wrote it.
  static absl::StatusOr<Image> Map(const fs::path& path);
  absl::Status Save(const fs::path& path) const;

  Header header;
  Words words;
  Trie trie;
  std::shared_ptr<const void> memory;  // What those two point into.
};

}  // namespace cairn::ngram
