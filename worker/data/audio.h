// Decoding audio with libsndfile.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "storage/formats/manifest.h"
#include "storage/formats/zip.h"

namespace cairn::data {

// Keeps the last recording open, since its segments usually follow each other. Errors name the
// utterance and the file. Use it from one thread.
class AudioReader {
 public:
  AudioReader();
  ~AudioReader();

  // From the file's header, which must reach as far as the utterance does.
  absl::StatusOr<double> Seconds(const formats::Utterance& utterance);
  // The mean of the channels, within [-1, 1], at `sample_rate`.
  absl::StatusOr<std::vector<float>> Samples(const formats::Utterance& utterance, int sample_rate);
  // The whole recording as it is stored.
  absl::StatusOr<std::string> EncodedBytes(const formats::Utterance& utterance);

 private:
  struct Recording;
  struct Span {
    int64_t begin;
    int64_t end;
  };

  absl::StatusOr<Span> Open(const formats::Utterance& utterance);

  fs::path archive_path_;
  std::optional<formats::ZipReader> archive_;
  std::unique_ptr<Recording> recording_;
};

}  // namespace cairn::data
