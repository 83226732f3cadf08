// Zip archives: torch checkpoints, OggZip corpora and the audio of our own corpora.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "storage/files/file.h"

struct zip;

namespace cairn::formats {

// Reads entries with libzip. Use it from one thread.
class ZipReader {
 public:
  static absl::StatusOr<ZipReader> Open(const fs::path& path);

  std::vector<std::string> Names() const;
  // The whole entry, after its checksum was verified.
  absl::StatusOr<std::string> Read(const std::string& name) const;

 private:
  ZipReader(fs::path path, ::zip* archive);

  fs::path path_;
  std::unique_ptr<::zip, void (*)(::zip*)> archive_;
};

// Maps the name of each entry that is neither compressed nor encrypted to the offset of its bytes
// in the archive. It reads the archive's directory itself, since libzip does not tell those
// offsets.
absl::StatusOr<std::map<std::string, int64_t>> FindStoredEntries(const fs::path& archive);

// Writes entries as they come, uncompressed, with no times and aligned for mmap, none of which
// libzip's writer does. The archive appears whole on Commit, or not at all.
class ZipWriter {
 public:
  static absl::StatusOr<ZipWriter> Create(const fs::path& path);

  absl::Status Add(std::string_view name, std::string_view bytes);
  absl::Status Commit();
  // Where the last entry's bytes end.
  int64_t size() const { return static_cast<int64_t>(size_); }

 private:
  explicit ZipWriter(AtomicFile file) : file_(std::move(file)) {}

  AtomicFile file_;
  uint64_t size_ = 0;
  uint64_t entries_ = 0;
  std::string directory_;
};

}  // namespace cairn::formats
