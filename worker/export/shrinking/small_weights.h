// Stores the weights of a finished model in float16 or int8.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "worker/export/export.h"

namespace cairn::exporter {

// A name in these lists stands for a weight, or for all the weights of a module.
struct ShrinkOptions {
  formats::DType type = formats::DType::kFloat16;  // Or kInt8.
  std::vector<std::string> kept;                   // They stay as they are.
  // Buffers and constants, such as a filter bank. They were not learnt, and their rounding could do
  // more harm than that of a layer's weights. So they become float16 at most, and only if they lie
  // between -1 and 1.
  std::vector<std::string> tables;
};

struct ShrinkReport {
  int64_t bytes_before = 0;  // Of all weights.
  int64_t bytes_after = 0;
  int integer_products = 0;
  std::map<std::string, std::string> unfit;  // Weights that the type cannot hold, with the reason.
};

// The largest relative error of an output that is allowed unless the user names another.
inline double UsualTolerance(formats::DType type) {
  return type == formats::DType::kInt8 ? 0.1 : 0.01;
}

// Whether `name` is the weight's own name, or that of a module that holds it.
bool IsNamedBy(std::string_view weight, std::string_view name);

// Changes the model in place. All values but the weights keep their types. Vectors and small
// weights stay as they are. With int8, large matrix products are also computed in integers.
absl::StatusOr<ShrinkReport> ShrinkWeights(Exported& model, const ShrinkOptions& options);

}  // namespace cairn::exporter
