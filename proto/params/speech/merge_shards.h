// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cairn::params {

struct MergeShards {
  static constexpr std::string_view kKind = "merge_shards";

  std::vector<std::string> found;

  bool operator==(const MergeShards&) const = default;
};

}  // namespace cairn::params
