// Writing WAV files of integer samples.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "storage/formats/binary/bytes.h"
#include "storage/formats/utterances/excerpt.h"

namespace cairn::data {

// The bytes that come before the samples, each of which takes `sample_bytes`. If the samples take
// an odd number of bytes in all, the caller adds a zero after them.
inline std::string WavHeader(const formats::RecordingShape& shape, size_t sample_bytes) {
  const size_t frame_bytes = sample_bytes * shape.channels, size = frame_bytes * shape.frames;
  std::string header = "RIFF";
  formats::AppendNumber<uint32_t>(36 + size + size % 2, header);
  header += "WAVEfmt ";
  formats::AppendNumber<uint32_t>(16, header);  // The size of this chunk.
  formats::AppendNumber<uint16_t>(1, header);   // The samples are integers.
  formats::AppendNumber<uint16_t>(shape.channels, header);
  formats::AppendNumber<uint32_t>(shape.sample_rate, header);
  formats::AppendNumber<uint32_t>(shape.sample_rate * frame_bytes, header);
  formats::AppendNumber<uint16_t>(frame_bytes, header);
  formats::AppendNumber<uint16_t>(8 * sample_bytes, header);
  header += "data";
  formats::AppendNumber<uint32_t>(size, header);
  return header;
}

}  // namespace cairn::data
