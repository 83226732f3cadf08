// Reads the samples of utterances, from files of any supported format, and converts their rate.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "storage/formats/binary/zip.h"
#include "storage/formats/utterances/utterance.h"
#include "worker/toolkit/data/audio/audio_decoders.h"

namespace cairn::data {

// Where an utterance's samples lie in its recording, so that they can be read without the rest.
struct AudioPlace {
  // What one of the recording's streams contributes. Nearly all recordings have only one.
  struct Part {
    int64_t offset = 0;  // The stream's bytes.
    int64_t size = 0;
    bool is_mpeg = false;
    int64_t first = 0;  // Its samples.
    int64_t count = 0;
    Landmark landmark;
  };

  int sample_rate = 0;
  std::vector<int> channels;  // Their mean is meant. None stands for all.
  std::vector<Part> parts;

  int64_t count() const;
  // For a recording that begins at `offset` in a larger file.
  void MoveBy(int64_t offset);
};

// Reads the samples at their own rate, in a time that does not grow with the recording. They are
// those that AudioReader gives, as closely as AudioStream::OpenNear promises. Any thread may call.
absl::StatusOr<std::vector<float>> ReadSamples(const AudioBytes& file, const AudioPlace& place);

int64_t ResampledCount(int64_t count, double from_rate, double to_rate);
// Converts the rate. The response is flat up to 91% of the lower rate's Nyquist frequency.
absl::Status Resample(std::span<const float> samples, double from_rate, double to_rate,
                      std::vector<float>& out);

// Keeps the last recording open. A lossy one is always decoded from its start, so that a segment
// is the same samples whatever was read before; follow ReadingOrder to decode it only once. Errors
// name the utterance and the file. Use it from one thread.
class AudioReader {
 public:
  struct Measured {
    formats::Segment segment;
    double seconds;
    AudioPlace place;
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

// An error that names the utterance and its file.
absl::Status Unreadable(const formats::Utterance& utterance, const absl::Status& why);

bool ShareRecording(const formats::Utterance& a, const formats::Utterance& b);

// The indices of `utterances` in the order that is quickest to read: recording by recording as they
// first appear, and within each by channel and time.
std::vector<size_t> ReadingOrder(std::span<const formats::Utterance> utterances);

}  // namespace cairn::data
