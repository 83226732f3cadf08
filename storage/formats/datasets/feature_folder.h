// What a `features` job makes: features.json, manifest.jsonl, and all frames in frames.npy.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <span>
#include <vector>

#include "storage/formats/corpora/manifest.h"

namespace cairn::formats {

class FeatureWriter {
 public:
  // `settings` says how the frames were computed, so that a model can refuse other features.
  static absl::StatusOr<FeatureWriter> Create(const fs::path& folder, int64_t dim,
                                              nlohmann::json settings);

  absl::Status Add(const Utterance& utterance, std::span<const float> frames);
  absl::Status Commit();

 private:
  FeatureWriter(fs::path folder, int64_t dim, nlohmann::json settings, AtomicFile frames,
                AtomicFile manifest);

  fs::path folder_;
  int64_t dim_;
  nlohmann::json settings_;
  AtomicFile frames_;
  AtomicFile manifest_;
  int64_t utterance_count_ = 0;
  int64_t frame_count_ = 0;
};

// Holds 16 bytes for each utterance, and reads the rest when asked. Any thread may read.
class FeatureReader {
 public:
  static absl::StatusOr<FeatureReader> Open(const fs::path& folder);

  int64_t size() const { return std::ssize(first_frames_) - 1; }
  int64_t dim() const { return dim_; }
  const nlohmann::json& settings() const { return settings_; }
  int64_t frames(int64_t index) const { return first_frames_[index + 1] - first_frames_[index]; }

  // Its id, text, speaker and origin.
  absl::StatusOr<Utterance> ReadUtterance(int64_t index) const;
  // Fills `out`, which is whole frames long, from the utterance's frame `start` on.
  absl::Status ReadFrames(int64_t index, int64_t start, std::span<float> out) const;

 private:
  FeatureReader() = default;

  fs::path folder_;
  int64_t dim_ = 0;
  nlohmann::json settings_;
  Descriptor frames_;
  Descriptor manifest_;
  std::vector<int64_t> first_frames_ = {0};
  std::vector<int64_t> line_offsets_ = {0};
};

}  // namespace cairn::formats
