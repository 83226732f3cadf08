#include "storage/db/sources.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <tuple>

namespace cairn::db {

Sources Unite(Sources first, const Sources& second) {
  const auto key = [](const SourceFile& file) { return std::tie(file.path, file.digest); };
  first.insert(first.end(), second.begin(), second.end());
  std::ranges::stable_sort(first, {}, key);
  first.erase(std::ranges::unique(first, {}, key).begin(), first.end());
  return first;
}

nlohmann::json ToJson(const Sources& sources) {
  nlohmann::json list = nlohmann::json::array();
  for (const SourceFile& file : sources) {
    nlohmann::json& entry = list.emplace_back();
    entry["path"] = file.path;
    entry["digest"] = file.digest;
    if (file.is_input) entry["input"] = true;
    if (!file.accepted.empty()) entry["accepted"] = file.accepted;
  }
  return list;
}

Sources SourcesFromJson(const nlohmann::json& list) {
  Sources sources;
  for (const nlohmann::json& entry : list) {
    sources.push_back({entry.at("path"), entry.at("digest"), entry.value("input", false),
                       entry.value("accepted", "")});
  }
  return sources;
}

}  // namespace cairn::db
