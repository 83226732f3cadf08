#include "worker/toolkit/data/labels/label_file.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "storage/formats/text/text_file.h"

namespace cairn::data {
namespace {

using LabelNames = std::vector<std::string>;
using NumberedLabel = std::pair<int64_t, std::string>;

absl::StatusOr<LabelNames> InOrderOfNumbers(std::vector<NumberedLabel> numbered) {
  std::ranges::sort(numbered);
  LabelNames labels;
  for (auto& [number, label] : numbered) {
    if (number != std::ssize(labels)) {
      return Invalid("'", label, "' has the number ", number, " where ", labels.size(),
                     " is due; the numbers are the model's outputs, so they count from 0 and leave "
                     "none out");
    }
    labels.push_back(std::move(label));
  }
  return labels;
}

absl::StatusOr<LabelNames> LabelsOfJson(const nlohmann::json& json) {
  std::vector<NumberedLabel> numbered;
  for (const auto& [key, value] : json.items()) {  // A list's keys are its places.
    int64_t number = 0;
    if (value.is_string() && absl::SimpleAtoi(key, &number)) {
      numbered.emplace_back(number, value.get<std::string>());
    } else if (value.is_number_integer() && json.is_object()) {
      numbered.emplace_back(value.get<int64_t>(), key);
    } else {
      return Invalid("the entry '", key,
                     R"(' is not a label; expected a list such as ["<pad>", "a"], or a map such )"
                     R"(as {"<pad>": 0, "a": 1})");
    }
  }
  return InOrderOfNumbers(std::move(numbered));
}

// Before the number there may be nothing but spaces, which is how the space is listed.
std::optional<NumberedLabel> NumberedLine(std::string_view line) {
  line = absl::StripTrailingAsciiWhitespace(line);
  const size_t gap = line.find_last_of(" \t");
  int64_t number = 0;
  if (gap == std::string_view::npos || !absl::SimpleAtoi(line.substr(gap), &number)) return {};
  const std::string_view label = absl::StripAsciiWhitespace(line.substr(0, gap));
  return NumberedLabel(number, label.empty() ? " " : label);
}

// Kaldi and k2 end their tables with #0, #1 and so on, which only their search graphs use.
void DropDisambiguation(LabelNames& labels) {
  const auto first = std::ranges::find(labels, "#0");
  for (auto it = first; it != labels.end(); ++it) {
    if (*it != absl::StrCat("#", it - first)) return;
  }
  labels.erase(first, labels.end());
}

absl::StatusOr<LabelNames> LabelsOfLines(std::string_view text) {
  std::vector<std::string_view> lines = absl::StrSplit(text, '\n');
  // One space by itself is a label.
  while (!lines.empty() && lines.back() != " " && absl::StripAsciiWhitespace(lines.back()).empty())
    lines.pop_back();
  std::vector<NumberedLabel> numbered;
  const bool has_numbers = std::ranges::all_of(lines, [&](std::string_view line) {
    const std::optional<NumberedLabel> entry = NumberedLine(line);
    if (entry) numbered.push_back(*entry);
    return entry || absl::StripAsciiWhitespace(line).empty();
  });
  if (has_numbers) {
    CAIRN_ASSIGN_OR_RETURN(LabelNames labels, InOrderOfNumbers(std::move(numbered)));
    DropDisambiguation(labels);
    return labels;
  }
  LabelNames labels;
  for (const std::string_view line : lines) {
    const std::string_view label = line == " " ? line : absl::StripAsciiWhitespace(line);
    if (label.empty()) {
      return Invalid("line ", labels.size() + 1,
                     " is empty; remove it, or write <space> if it stands for the space");
    }
    if (label != " " && label.find_first_of(" \t") != std::string_view::npos) {
      return Invalid("line ", labels.size() + 1, " is '", label,
                     "'; give each line a label alone, or each line a label and its number");
    }
    labels.emplace_back(label);
  }
  return labels;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ReadLabelFile(const fs::path& path) {
  CAIRN_ASSIGN_OR_RETURN(const std::string text, formats::ReadTextFile(path));
  const nlohmann::json json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded() && path.extension() == ".json")
    return Invalid(path.native(), " is not valid JSON; `python -m json.tool` shows where");
  absl::StatusOr<LabelNames> labels =
      json.is_structured() ? LabelsOfJson(json) : LabelsOfLines(text);
  CAIRN_RETURN_IF_ERROR(WithContext(labels.status(), path.native()));
  return labels;
}

}  // namespace cairn::data
