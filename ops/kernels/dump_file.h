// RETURNN's dump files, which hold one tensor each.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace cairn::ops {

struct Dump {
  std::string dtype;  // NumPy's name, such as "float32".
  std::vector<int64_t> shape;
  std::string_view data;  // Row-major.
};

// The result points into `bytes`. Both throw std::invalid_argument.
Dump ParseDump(std::string_view bytes);
std::string SerializeDump(const Dump& dump);

}  // namespace cairn::ops
