// RETURNN's HDF datasets, as HDFDatasetWriter and SimpleHDFWriter make them.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "storage/files/file.h"

namespace cairn::formats {

// The name of the stream that the file calls `inputs`.
inline constexpr char kHdfInputs[] = "data";

struct HdfStream {
  bool sparse = false;  // One class index a frame, instead of a vector.
  int64_t dim = 0;      // The vector's size, or the number of classes.
  std::vector<std::string> labels;
  std::vector<int64_t> offsets = {0};  // Each sequence's first frame, then the total.

  int64_t frames(int64_t sequence) const { return offsets[sequence + 1] - offsets[sequence]; }
};

// Reads frames and tags when asked. Any thread may call; HDF5 itself runs on one at a time.
class HdfReader {
 public:
  static absl::StatusOr<std::unique_ptr<HdfReader>> Open(const fs::path& path);
  ~HdfReader();

  int64_t size() const { return size_; }
  const std::map<std::string, HdfStream>& streams() const { return streams_; }
  const std::string& model_description() const { return model_description_; }  // See HdfLayout.
  const std::string& utterances() const { return utterances_; }

  absl::StatusOr<std::string> ReadTag(int64_t sequence) const;
  // Fills `out`, which is whole frames long, from the sequence's frame `start` on.
  absl::Status Read(const std::string& stream, int64_t sequence, int64_t start,
                    std::span<float> out) const;

 private:
  struct Handles;

  HdfReader();
  void ReadLayout();

  fs::path path_;
  std::unique_ptr<Handles> handles_;
  int64_t size_ = 0;
  std::map<std::string, HdfStream> streams_;
  std::string model_description_;
  std::string utterances_;
};

struct HdfLayout {
  int64_t dim = 0;  // `dim` and `sparse` are as in HdfStream.
  bool sparse = false;
  std::vector<std::string> labels;  // One for each class or value, or none.
  // If the frames are a model's outputs, the description of that model from its checkpoint.
  std::string model_description;
  // For a model's outputs, JSON that says where each sequence lies in its recording.
  std::string utterances;
};

// Writes sequences as the stream `data`, which is how RETURNN's users keep alignments and a model's
// outputs. The file appears whole on Commit, or not at all.
class HdfWriter {
 public:
  static absl::StatusOr<std::unique_ptr<HdfWriter>> Create(const fs::path& path,
                                                           const HdfLayout& layout);
  ~HdfWriter();

  absl::Status Add(const std::string& tag, std::span<const int32_t> classes);
  absl::Status Add(const std::string& tag, std::span<const float> frames);
  absl::Status Commit();

 private:
  struct Handles;

  HdfWriter();
  template <typename Number>
  absl::Status Append(const std::string& tag, std::span<const Number> values);

  fs::path path_;
  std::unique_ptr<Handles> handles_;
  std::vector<std::string> tags_;
  // Two for each sequence: its length, and a zero that RETURNN expects.
  std::vector<int32_t> lengths_;
};

}  // namespace cairn::formats
