// ARPA files, as SRILM, KenLM, IRSTLM and Sphinx write them.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "storage/files/file.h"

namespace cairn::ngram {

// What ARPA files write for the logarithm of 0.
inline constexpr float kLogOfZero = -99;

struct ArpaEntry {
  std::span<const std::string_view> words;
  float log10_probability = 0;  // Both are finite.
  float log10_backoff = 0;
};

// Gets the counts, and then the entries and the end of each order in turn. An order never has more
// entries than its count.
class ArpaVisitor {
 public:
  virtual ~ArpaVisitor() = default;
  // The errors of these two get the file and the line put before them.
  virtual absl::Status Begin(std::span<const int64_t> /*counts*/) { return absl::OkStatus(); }
  virtual absl::Status Add(const ArpaEntry& entry) = 0;
  virtual absl::Status EndOrder(int /*order*/) { return absl::OkStatus(); }
};

absl::Status ReadArpa(const fs::path& path, ArpaVisitor& visitor);

}  // namespace cairn::ngram
