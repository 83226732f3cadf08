#include "proto/spec/job/job_id.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/escaping.h"

namespace cairn::spec {

std::optional<JobId> JobId::FromHex(std::string_view hex) {
  JobId id;
  std::string bytes;
  if (hex.size() != 2 * id.bytes.size() || !absl::HexStringToBytes(hex, &bytes))
    return std::nullopt;
  std::ranges::copy(bytes, id.bytes.begin());
  return id;
}

std::string JobId::ToHex() const { return absl::BytesToHexString({bytes.data(), bytes.size()}); }

uint64_t Fingerprint(std::string_view hex_digest) {
  const std::string_view digits = hex_digest.substr(0, 15);
  uint64_t fingerprint = 0;
  std::from_chars(digits.begin(), digits.end(), fingerprint, 16);
  return std::max<uint64_t>(fingerprint, 1);
}

}  // namespace cairn::spec
