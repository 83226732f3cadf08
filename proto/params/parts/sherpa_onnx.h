// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace cairn::params {

struct SherpaOnnx {
  enum class Type { kTransducer, kCtc };

  Type type = Type::kTransducer;
  std::optional<int64_t> max_labels_per_frame;
  std::optional<int64_t> chunk_frames;

  bool operator==(const SherpaOnnx&) const = default;
};
std::string_view NameOf(SherpaOnnx::Type value);

}  // namespace cairn::params
