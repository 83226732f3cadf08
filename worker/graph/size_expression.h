// Arithmetic on sizes, with Python's meaning.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

namespace cairn::graph {

using Number = std::variant<bool, int64_t, double>;

// `name` is what follows "size::" in a node:
//   add sub mul truediv floordiv mod pow lshift rshift min max   eq ne lt le gt ge   and or not
//   neg pos abs sqrt floor ceil trunc round int float            ite (condition, then, else)
absl::StatusOr<Number> ApplySizeOperator(std::string_view name,
                                         const std::vector<Number>& operands);

struct SizeExpression {
  // An operator's name, or "number", or "symbol" (`name`), or "axis" (`name`.shape[`number`]).
  std::string op;
  std::vector<SizeExpression> operands;
  Number number;
  std::string name;

  // Reads Python and sympy's srepr. L['batch']['x'].size()[0] is read as batch_x.shape[0].
  static absl::StatusOr<SizeExpression> Parse(std::string_view text);
  // Python, which needs only the module `math`.
  std::string ToText() const;

  // `leaf` gives the value of a symbol or an axis, or nothing if it knows none.
  absl::StatusOr<Number> Evaluate(
      const std::function<std::optional<Number>(const SizeExpression&)>& leaf) const;
};

}  // namespace cairn::graph
