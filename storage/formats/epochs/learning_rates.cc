#include "storage/formats/epochs/learning_rates.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/text/py_literal.h"
#include "storage/formats/text/text_file.h"

namespace cairn::formats {
namespace {

using Kind = PyValue::Kind;

constexpr std::string_view kMetaPrefix = ":meta:";

absl::StatusOr<EpochScores> ReadEpoch(const PyValue& call) {
  if (!call.is(Kind::kCall) || call.text != "EpochData") return Invalid("expected EpochData(...)");
  const auto argument = [&](size_t place, std::string_view name) -> const PyValue* {
    if (2 * place < call.items.size() && call.items[2 * place].is(Kind::kNone)) {
      return &call.items[2 * place + 1];
    }
    return call.Find(name);
  };
  EpochScores epoch;
  for (const PyValue* rate : {argument(0, "learningRate"), call.Find("learning_rate")}) {
    if (rate != nullptr && rate->number()) epoch.learning_rate = rate->number();
  }
  const PyValue* error = argument(1, "error");
  if (error == nullptr || error->is(Kind::kNone)) return epoch;
  if (error->number()) {
    epoch.scores["old_format_score"] = *error->number();
    return epoch;
  }
  if (!error->is(Kind::kDict)) return Invalid("`error` is not a dict of scores");
  for (size_t i = 0; i < error->items.size(); i += 2) {
    if (!error->items[i].is(Kind::kString)) return Invalid("a score's key is not a string");
    const std::string key = ToValidUtf8(error->items[i].text);
    const PyValue& value = error->items[i + 1];
    if (key.starts_with(kMetaPrefix)) {
      epoch.meta[key.substr(kMetaPrefix.size())] =
          value.is(Kind::kInt)      ? absl::StrCat(value.integer)
          : value.is(Kind::kFloat)  ? PyFloatText(value.real)
          : value.is(Kind::kString) ? PyStringText(value.text)
                                    : "None";
    } else if (value.number()) {
      epoch.scores[key] = *value.number();
    } else if (value.is(Kind::kCall)) {
      return Invalid("the score '", key, "' calls ", value.text, "(), and this file is never run");
    }
  }
  return epoch;
}

// RETURNN's layout: one line if it is short.
std::string DictText(const std::vector<std::string>& entries) {
  size_t size = 0;
  for (const std::string& entry : entries) size += entry.size();
  return size < 40 ? absl::StrCat("{", absl::StrJoin(entries, ", "), "}")
                   : absl::StrCat("{\n", absl::StrJoin(entries, ",\n"), ",\n}");
}

}  // namespace

absl::StatusOr<LearningRates> ParseLearningRates(std::string_view text) {
  CAIRN_ASSIGN_OR_RETURN(const PyValue root, ParsePyLiteral(text));
  if (!root.is(Kind::kDict)) return Invalid("expected a dict of epochs");
  LearningRates epochs;
  for (size_t i = 0; i < root.items.size(); i += 2) {
    if (!root.items[i].is(Kind::kInt)) return Invalid("an epoch is not an integer");
    const int64_t number = root.items[i].integer;
    absl::StatusOr<EpochScores> epoch = ReadEpoch(root.items[i + 1]);
    if (!epoch.ok()) return WithContext(epoch.status(), absl::StrCat("epoch ", number));
    epochs[number] = *std::move(epoch);
  }
  return epochs;
}

absl::StatusOr<LearningRates> ReadLearningRates(const fs::path& path) {
  CAIRN_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  absl::StatusOr<LearningRates> epochs = ParseLearningRates(text);
  if (epochs.ok()) return epochs;
  return WithContext(epochs.status(), path.native() + " is not a learning_rates file");
}

std::string FormatLearningRates(const LearningRates& epochs) {
  std::vector<std::string> entries;
  for (const auto& [number, epoch] : epochs) {
    std::vector<std::string> scores;
    scores.reserve(epoch.meta.size() + epoch.scores.size());
    for (const auto& [key, value] : epoch.meta) {
      scores.push_back(absl::StrCat(PyStringText(absl::StrCat(kMetaPrefix, key)), ": ", value));
    }
    for (const auto& [key, value] : epoch.scores) {
      scores.push_back(absl::StrCat(PyStringText(key), ": ", PyFloatText(value)));
    }
    entries.push_back(absl::StrCat(number, ": EpochData(learningRate=",
                                   epoch.learning_rate ? PyFloatText(*epoch.learning_rate) : "None",
                                   ", error=", DictText(scores), ")"));
  }
  return DictText(entries) + "\n";
}

absl::StatusOr<std::vector<int64_t>> RankEpochs(const LearningRates& epochs,
                                                const std::string& key) {
  std::set<std::string> keys;
  std::vector<int64_t> ranked;
  for (const auto& [number, epoch] : epochs) {
    for (const auto& [name, score] : epoch.scores) {
      keys.insert(name);
      if (name == key && !std::isnan(score)) ranked.push_back(number);
    }
  }
  if (keys.empty()) return Invalid("no epoch has any score yet");
  if (!keys.contains(key)) {
    return Invalid("there is no score '", key, "'; the keys are: ", absl::StrJoin(keys, ", "));
  }
  if (ranked.empty()) return Invalid("'", key, "' is NaN in every epoch");
  const size_t loss = key.starts_with("dev_") ? key.find("_loss_") : std::string::npos;
  const std::string left_out = loss == std::string::npos ? "" : key.substr(0, loss + 1) + kLeftOut;
  std::ranges::stable_sort(ranked, {}, [&](int64_t number) {
    const std::map<std::string, double>& scores = epochs.at(number).scores;
    const bool is_partial = !left_out.empty() && scores.contains(left_out);
    return std::pair(is_partial ? scores.at(left_out) : 0, scores.at(key));
  });
  return ranked;
}

}  // namespace cairn::formats
