// Which scores a training will have, as far as its parameters tell.
#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "proto/spec/training/losses.h"
#include "proto/spec/training/parts.h"

namespace cairn::spec {
namespace {

// As in "`ctc`, `transducer` and `python`".
std::string ListTranscribingLosses() {
  std::vector<std::string> names;
  for (const LossDeclaration& loss : AllLosses()) {
    if (loss.transcribes) names.push_back("`" + loss.params.name + "`");
  }
  return absl::StrCat(absl::StrJoin(names.begin(), names.end() - 1, ", "), " and ", names.back());
}

std::vector<std::string> DevPrefixes(const Json& params) {
  std::vector<std::string> prefixes;
  if (!params["dev"].is_null()) prefixes.emplace_back("dev_");
  for (const Json& set : params["dev_sets"])
    prefixes.push_back(absl::StrCat("dev_", set["name"].get<std::string>(), "_"));
  return prefixes;
}

}  // namespace

absl::Status CheckDevWer(const Json& params) {
  if (params["dev_wer"] != true) return absl::OkStatus();
  if (DevPrefixes(params).empty()) return Invalid("dev_wer: needs `dev` or `dev_sets`");
  const std::string loss = params["loss"]["type"], labels = params["labels"]["type"];
  if (const LossDeclaration* declared = FindLoss(params["loss"]);
      declared != nullptr && !declared->transcribes) {
    return Invalid("dev_wer: is for the losses ", ListTranscribingLosses(), ", not `", loss,
                   "`; leave it out");
  }
  if (labels == "classes" || labels == "alignments" || labels == "phonemes") {
    return Invalid("dev_wer: labels of the type `", labels,
                   "` do not spell words by themselves; watch the dev error of the labels instead");
  }
  return absl::OkStatus();
}

std::vector<ScoreUse> WatchedScores(const Json& params) {
  std::vector<ScoreUse> uses;
  for (const std::string record : {"schedule", "early_stopping"}) {
    if (params[record].contains("key")) uses.push_back({record + ".key", params[record]["key"]});
  }
  return uses;
}

absl::Status CheckTrainingsScore(const Json& params, const ScoreUse& use) {
  const std::string key = use.key;
  const LossDeclaration* loss = FindLoss(params["loss"]);
  if (loss == nullptr) return absl::OkStatus();
  const LossScores of_loss =
      loss->scores == nullptr ? LossScores{.has_other_losses = true} : loss->scores(params["loss"]);
  std::vector<std::string> prefixes = DevPrefixes(params), keys;
  const bool has_dev = !prefixes.empty();
  prefixes.emplace_back("train_");
  for (const std::string& prefix : prefixes) {
    for (const std::string& name : of_loss.on_all_data) keys.push_back(prefix + name);
    if (of_loss.has_other_losses) {
      if (key.starts_with(prefix + "loss_")) return absl::OkStatus();
      keys.push_back(prefix + "loss_NAME");
    }
    // A training's own schedule cannot watch how many sequences were left out, but another job may
    // sort by that.
    if (!use.file.is_null()) keys.push_back(prefix + "left_out");
    if (prefix == "train_") continue;
    for (const std::string& name : of_loss.on_dev_data) keys.push_back(prefix + name);
    if (params["dev_wer"] != false) {
      keys.push_back(prefix + "wer");
    } else if (key == prefix + "wer") {
      return Invalid("there is no score '", key, "'; set `dev_wer: true` in the training");
    }
  }
  if (std::ranges::count(keys, key) > 0) return absl::OkStatus();
  return Invalid("there is no score '", key, "'",
                 !has_dev && key.starts_with("dev") ? ", since there is no dev data" : "", "; ",
                 Suggest(key, keys));
}

}  // namespace cairn::spec
