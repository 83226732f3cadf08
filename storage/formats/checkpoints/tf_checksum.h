// The checksum in TensorFlow's files.
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

#include "absl/crc/crc32c.h"

namespace cairn::formats {

// CRC-32C, masked so that bytes which hold checksums still get a good one.
inline uint32_t TfChecksum(std::string_view bytes) {
  return std::rotr(static_cast<uint32_t>(absl::ComputeCrc32c(bytes)), 15) + 0xa282ead8;
}

}  // namespace cairn::formats
