// Decoding one stream, with libsndfile or mpg123. Use a decoder from one thread.
#pragma once

#include <memory>
#include <span>

#include "storage/formats/utterances/excerpt.h"
#include "worker/toolkit/data/audio/audio_bytes.h"

namespace cairn::data {

// A frame of MPEG audio and the byte at which it starts, which spares a search from the first one.
struct Landmark {
  int64_t number = 0;
  int64_t offset = 0;
};

class Decoder {
 public:
  virtual ~Decoder() = default;

  const formats::RecordingShape& shape() const { return shape_; }
  int64_t position() const { return position_; }

  // Fills `out` with whole frames, their channels interleaved, or fails.
  virtual absl::Status Read(std::span<float> out) = 0;
  // Moves to `frame`, and returns whether it did. It declines unless the samples from there on
  // would be exactly those that reading up to `frame` gives. With lossy codecs they are not, and
  // libsndfile even lands on the wrong ones in Vorbis.
  virtual bool Jump(int64_t frame) = 0;
  // What AudioStream::OpenNear needs in order to get to `frame`.
  virtual Landmark LandmarkFor(int64_t /*frame*/) const { return {}; }

 protected:
  formats::RecordingShape shape_;
  int64_t position_ = 0;
};

// The bytes of one stream, and the way to decode them.
struct AudioStream {
  AudioBytes bytes;
  bool is_mpeg = false;

  absl::StatusOr<std::unique_ptr<Decoder>> Open() const;
  // Opens a stream that Open has accepted before, to read from `frame` on. It checks nothing and
  // reads little, however long the stream is. The decoder stands at `frame` or before it, and from
  // `frame` on it gives the samples that decoding all before would, to rounding, or in Opus to well
  // below the codec's own noise. Its shape has no length.
  absl::StatusOr<std::unique_ptr<Decoder>> OpenNear(int64_t frame, const Landmark& landmark) const;
};

// The streams of a recording, in order. Fails if it can be seen that a part of it is missing.
// `first` becomes the first one's decoder.
absl::StatusOr<std::vector<AudioStream>> FindStreams(const AudioBytes& bytes,
                                                     std::unique_ptr<Decoder>& first);

}  // namespace cairn::data
