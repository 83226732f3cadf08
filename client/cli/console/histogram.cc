#include "client/cli/console/histogram.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/display.h"
#include "client/cli/console/terminal.h"

namespace cairn::cli {

std::vector<std::string> DrawHistogram(std::string_view json) {
  constexpr size_t kMostBins = 100;
  constexpr double kLongestBar = 40;
  if (!absl::StrContains(json, "\"edges\"")) return {};
  std::vector<double> edges, counts;
  std::string unit;
  try {
    const nlohmann::json value = nlohmann::json::parse(json);
    value.at("edges").get_to(edges);
    value.at("counts").get_to(counts);
    unit = value.value("unit", "");
  } catch (const nlohmann::json::exception&) {
    return {};
  }
  if (counts.empty() || counts.size() > kMostBins || edges.size() != counts.size() + 1 ||
      std::ranges::min(counts) < 0) {
    return {};
  }
  const double most = std::max(std::ranges::max(counts), 1.0);
  Table table;
  for (size_t i = 0; i < counts.size(); ++i) {
    table.Add({absl::StrCat(edges[i], " to ", edges[i + 1], " ", Printable(unit)),
               absl::StrCat(counts[i]),
               std::string(static_cast<size_t>(std::ceil(counts[i] / most * kLongestBar)), '#')});
  }
  return table.Lines();
}

}  // namespace cairn::cli
