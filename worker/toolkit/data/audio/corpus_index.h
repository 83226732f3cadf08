// A list that says where each utterance's samples lie, so that a job knows all lengths at its start
// and reads any utterance by itself. It is JSON Lines, with a first line about the corpus.
#pragma once

#include <mutex>
#include <span>

#include "worker/toolkit/data/audio/audio.h"

namespace cairn::data {

inline constexpr std::string_view kCorpusArchive = "audio.zip";

struct IndexEntry {
  // Its id, text and file. `member` is set only if the file is an archive that must unpack it.
  formats::Utterance utterance;
  AudioPlace place;

  std::string ToLine() const;
};

// Writes the index. A `corpus` job calls it once the other files of `folder` are complete. `lines`
// are in the manifest's order, and name the audio relative to the folder.
absl::Status WriteCorpusIndex(const fs::path& folder, std::span<const std::string> lines);

// Holds 16 bytes for each utterance. Any thread may read.
class CorpusIndex {
 public:
  // `corpus` is anything that formats::ReadUtterances takes. If it has no index, `threads` threads
  // measure its recordings and make one, which lasts as long as this object.
  static absl::StatusOr<std::unique_ptr<CorpusIndex>> Open(const fs::path& corpus, int threads);

  int64_t size() const { return std::ssize(rows_); }
  int64_t samples(int64_t index) const { return rows_[index].samples; }
  int sample_rate(int64_t index) const { return rows_[index].sample_rate; }

  absl::StatusOr<IndexEntry> Read(int64_t index) const;
  // At the recording's own rate.
  absl::StatusOr<std::vector<float>> ReadSamples(const IndexEntry& entry) const;

 private:
  struct Row {
    int64_t offset;  // Of its line.
    int32_t samples;
    int32_t sample_rate;
  };

  CorpusIndex() = default;
  absl::Status ReadRows(const fs::path& path);
  absl::Status Measure(const fs::path& corpus, int threads);
  absl::StatusOr<AudioBytes> BytesOf(const formats::Utterance& utterance) const;

  fs::path folder_;
  std::optional<AudioBytes> lines_;
  std::vector<Row> rows_;
  mutable std::mutex mutex_;  // For the three below.
  mutable fs::path open_path_;
  mutable std::optional<AudioBytes> open_file_;
  mutable AudioReader unpacker_;
};

// The error for an utterance whose samples cannot be counted in 32 bits.
absl::Status TooLong(std::string_view id);

}  // namespace cairn::data
