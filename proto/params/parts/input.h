// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cairn::params {

struct Input {
  enum class Dtype { kFloat32, kFloat64, kFloat16, kInt64, kInt32, kBool };

  std::string name;
  std::vector<std::string> shape;
  std::optional<Dtype> dtype;
  std::optional<std::string> lengths_of;
  std::optional<int64_t> classes;

  bool operator==(const Input&) const = default;
};
std::string_view NameOf(Input::Dtype value);

}  // namespace cairn::params
