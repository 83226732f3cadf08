// A job's id as its 32 bytes, and the short form of other digests.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

namespace cairn::spec {

struct JobId {
  std::array<char, 32> bytes{};

  static std::optional<JobId> FromHex(std::string_view hex);
  std::string ToHex() const;
  bool operator==(const JobId&) const = default;

  // The bytes are a hash already, so a few of them are as good as all.
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const JobId& id) {
    uint64_t start = 0;
    std::memcpy(&start, id.bytes.data(), sizeof start);
    return Hash::combine(std::move(hash), start);
  }
};

// The first 60 bits of a digest, which are enough to notice a change. It is never 0, so that
// callers can use 0 for "none".
uint64_t Fingerprint(std::string_view hex_digest);

}  // namespace cairn::spec
