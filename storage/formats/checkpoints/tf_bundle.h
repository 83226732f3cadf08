// TensorFlow's checkpoints (PREFIX.index and PREFIX.data-*), without TensorFlow.
#pragma once

#include <memory>

#include "storage/files/file.h"
#include "storage/formats/checkpoints/tensor.h"

namespace cairn::formats {

// TensorFlow's checkpoints go by the path of their .index file.
inline bool IsTfCheckpoint(const fs::path& file) { return file.extension() == ".index"; }

struct BundleEntry {
  std::string name;
  TensorType type;
  uint64_t shard = 0;
  uint64_t offset = 0;
  uint32_t checksum = 0;
};

struct BundleIndex {
  uint64_t shards = 0;
  std::vector<BundleEntry> entries;
};

// The bytes of a .index file. Strings and sliced tensors are refused.
absl::StatusOr<BundleIndex> ParseBundleIndex(std::string_view bytes);
std::string FormatBundleIndex(const BundleIndex& index);

class TfBundle : public TensorFile {
 public:
  static absl::StatusOr<std::unique_ptr<TfBundle>> Open(const fs::path& index_file);

  // What follows the prefix in the name of each of its files, .meta included if it exists.
  std::vector<std::string> Suffixes() const;

  const std::map<std::string, size_t>& weights() const override { return weights_; }
  const TensorType& type(size_t index) const override { return index_.entries[index].type; }
  absl::StatusOr<std::string> Read(size_t index) const override;

 private:
  TfBundle() = default;

  std::string prefix_;
  BundleIndex index_;
  std::map<std::string, size_t> weights_;
};

// Writes one shard, then the index. `source` is asked for the tensors in the order of their names.
absl::Status WriteTfBundle(const fs::path& index_file,
                           const std::map<std::string, TensorType>& tensors,
                           const TensorSource& source);

}  // namespace cairn::formats
