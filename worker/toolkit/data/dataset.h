// Dataset, the interface to the sequences that a model is trained or run on. Dataset::Open reads a
// `features` job's folder or a RETURNN HDF file; the other implementations are in sets/.
#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "storage/formats/utterances/utterance.h"

namespace cairn::data {

using Json = nlohmann::json;

class Waveforms;

// What a model reads.
struct InputType {
  int64_t dim = 0;
  int64_t classes = 0;  // If positive, dim is 1 and each frame is an index below this.
  Json settings;        // How the features were computed; null if that is unknown.
  // The type of the front end that computes them from samples; empty if they are stored.
  std::string front_end;

  // For a waveform, dim is 1, and a batch has no axis for it.
  bool is_waveform() const { return front_end == "waveform"; }
  // The time from one frame to the next, if that is known.
  std::optional<double> frame_seconds() const;

  // Fails if `other` is known to be something else; the message describes `other` first.
  absl::Status CheckSame(const InputType& other) const;
};

// Only lengths are held in memory. Any thread may read.
class Dataset {
 public:
  static absl::StatusOr<std::unique_ptr<Dataset>> Open(const fs::path& path,
                                                       bool allow_empty_sequences = false);
  virtual ~Dataset() = default;

  const fs::path& path() const { return path_; }
  const InputType& type() const { return type_; }
  // Null unless the frames are computed from a corpus.
  virtual const Waveforms* waveforms() const { return nullptr; }
  // How many threads are worth using for a pass over the frames.
  virtual int reading_threads() const { return 1; }
  virtual int64_t size() const = 0;
  virtual int64_t frames(int64_t index) const = 0;

  // Its id and, if it has one, its text.
  virtual absl::StatusOr<formats::Utterance> ReadUtterance(int64_t index) const = 0;
  // Fills `out`, which is whole frames long, from the sequence's frame `start` on.
  virtual absl::Status ReadFrames(int64_t index, int64_t start, std::span<float> out) const = 0;

  // HDF files also have streams of class indices. A class without a name gets its number.
  virtual absl::StatusOr<std::vector<std::string>> ClassNames(const std::string& stream) const;
  // Call it only for a stream that ClassNames accepts.
  virtual absl::StatusOr<std::vector<int32_t>> ReadClasses(const std::string& stream,
                                                           int64_t index) const;

 protected:
  Dataset(fs::path path, InputType type) : path_(std::move(path)), type_(std::move(type)) {}

 private:
  fs::path path_;
  InputType type_;
};

// Whether it is a folder of features or an HDF file.
bool HoldsFrames(const fs::path& path);

struct FeatureStatistics {
  std::vector<float> mean;
  std::vector<float> inverse_deviation;
};

// Measures each column over all sequences, or over 10,000 of them at even distances if there are
// more.
absl::StatusOr<FeatureStatistics> MeasureFeatures(const Dataset& dataset);

}  // namespace cairn::data
