// Writes a number as JSON text, also if it is not finite.
#pragma once

#include <cmath>
#include <string>

#include "base/text.h"

namespace cairn {

// The numbers that JSON cannot spell become the strings "NaN", "Infinity" and "-Infinity".
inline std::string NumberJson(double number) {
  if (std::isfinite(number)) return ShortestText(number);
  return std::isnan(number) ? R"("NaN")" : number > 0 ? R"("Infinity")" : R"("-Infinity")";
}

}  // namespace cairn
