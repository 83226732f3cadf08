// The samples of utterances.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "storage/formats/manifest.h"
#include "storage/formats/zip.h"

namespace cairn::data {

// Keeps the last recording open. A lossy one is always decoded from its start, so that a segment
// is the same samples whatever was read before; follow ReadingOrder to decode it only once. Errors
// name the utterance and the file. Use it from one thread.
class AudioReader {
 public:
  struct Measured {
    formats::Segment segment;
    double seconds;
  };

  AudioReader();
  ~AudioReader();

  // Fails if the recording is cut short, or lacks what the utterance asks for. It decodes little.
  absl::StatusOr<Measured> Measure(const formats::Utterance& utterance);
  // The mean of the utterance's channels, within [-1, 1], at `sample_rate`. They last until the
  // next call.
  absl::StatusOr<std::span<const float>> Samples(const formats::Utterance& utterance,
                                                 int sample_rate);
  // The whole recording as it is stored.
  absl::StatusOr<std::string> EncodedBytes(const formats::Utterance& utterance);

 private:
  class Recording;

  absl::StatusOr<formats::Segment> Open(const formats::Utterance& utterance);

  fs::path archive_path_;
  std::optional<formats::ZipReader> archive_;
  std::pair<fs::path, std::string> recording_name_;
  std::unique_ptr<Recording> recording_;
  std::vector<float> converted_;
};

bool ShareRecording(const formats::Utterance& a, const formats::Utterance& b);

// Places in `utterances`: the recordings as they first appear, and within each by channel and time.
std::vector<size_t> ReadingOrder(std::span<const formats::Utterance> utterances);

}  // namespace cairn::data
