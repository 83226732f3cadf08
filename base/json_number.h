// Numbers in JSON text.
#pragma once

#include <cmath>
#include <string>

#include "base/text.h"

namespace cairn {

// Those that JSON lacks become the strings "NaN", "Infinity" and "-Infinity".
inline std::string NumberJson(double number) {
  if (std::isfinite(number)) return ShortestText(number);
  return std::isnan(number) ? R"("NaN")" : number > 0 ? R"("Infinity")" : R"("-Infinity")";
}

}  // namespace cairn
