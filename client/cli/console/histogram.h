// Values that are histograms, as in {"edges": [0, 1, 2], "counts": [5, 3], "unit": "s"}.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cairn::cli {

// A printable line with a bar for each bin. None if `json` is any other value.
std::vector<std::string> DrawHistogram(std::string_view json);

}  // namespace cairn::cli
