// Python literals as text, which RETURNN's score files and OggZip indexes are. Nothing is executed.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "storage/formats/text/py_value.h"

namespace cairn::formats {

// Besides literals it knows nan, inf, float('...') and NumPy's scalar wrappers as numbers. Any
// other NAME(...) becomes a kCall value. An error starts with "line N".
absl::StatusOr<PyValue> ParsePyLiteral(std::string_view text);

// As repr() gives them; a number that is not finite is spelt float('nan') or float('inf').
std::string PyFloatText(double number);
std::string PyStringText(std::string_view text);

}  // namespace cairn::formats
