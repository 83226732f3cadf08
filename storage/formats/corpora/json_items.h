// The items of a list in JSON, one at a time and each with its line.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <string_view>

#include "storage/files/file.h"

namespace cairn::formats {

// Also true of a text without any item.
bool LooksLikeJson(std::string_view text);

// `text` has an object on each line, or is an array, or is one object that has an object under each
// id, as SpeechBrain's are. Those come with their key as `id`. An item may be any JSON, or, on a
// line that is none, a discarded value.
absl::Status ForEachJsonItem(
    const fs::path& file, std::string_view text,
    const std::function<absl::Status(const nlohmann::json& item, int64_t line)>& visit);

}  // namespace cairn::formats
