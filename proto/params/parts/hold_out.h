// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cairn::params {

struct HoldOut {
  enum class By { kSpeaker, kRecording, kUtterance };

  By by = By::kSpeaker;
  std::optional<double> share;
  std::optional<int64_t> count;
  std::optional<std::vector<std::string>> names;
  int64_t seed = 0;

  bool operator==(const HoldOut&) const = default;
};
std::string_view NameOf(HoldOut::By value);

}  // namespace cairn::params
