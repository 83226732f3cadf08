// Which scores a training will have, as far as its parameters tell.
#include <algorithm>

#include "base/status.h"
#include "base/text.h"
#include "proto/spec/train_params.h"

namespace cairn::spec {
namespace {

// What a loss adds to the scores, without the "train_" or "dev_" ahead of each.
struct LossScores {
  std::vector<std::string> everywhere;
  std::string on_dev;             // Empty if it counts no errors.
  bool has_other_losses = false;  // Whose names are known only when it runs.
};

// A factor that is a reference may turn out to be anything, and then counts as being above 0.
LossScores ScoresOfLoss(const Json& loss) {
  const std::string type = loss["type"];
  LossScores scores{{"loss_" + type}, "error_" + type};
  if (type == "python") return {.has_other_losses = true};
  if (type == "cross_entropy") return {{"loss_ce"}, "error_ce"};
  if (type == "language_model") return {{"loss_lm", "perplexity"}};
  if (type == "full_sum") scores.on_dev.clear();
  if (!loss.value("pruning", Json()).is_null()) scores.everywhere.emplace_back("loss_simple");
  if (loss.value("ctc_scale", Json(0)) != 0 || loss.value("ctc_weight", Json(0)) != 0)
    scores.everywhere.emplace_back("loss_ctc");
  for (const Json& tap : loss.value("intermediate_ctc", Json::array())) {
    const Json &layer = tap["layer"], &block = tap["block"];
    if (layer.is_object() || block.is_object()) {
      scores.has_other_losses = true;
    } else {
      scores.everywhere.push_back(absl::StrCat("loss_ctc_layer", layer.dump(),
                                               block.is_null() ? "" : "_block" + block.dump()));
    }
  }
  return scores;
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
  if (loss != "ctc" && loss != "transducer" && loss != "attention" && loss != "python") {
    return Invalid(
        "dev_wer: is for the losses `ctc`, `transducer`, `attention` and `python`, not `", loss,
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
  const LossScores of_loss = ScoresOfLoss(params["loss"]);
  std::vector<std::string> prefixes = DevPrefixes(params), keys;
  const bool has_dev = !prefixes.empty();
  prefixes.emplace_back("train_");
  for (const std::string& prefix : prefixes) {
    for (const std::string& name : of_loss.everywhere) keys.push_back(prefix + name);
    if (of_loss.has_other_losses) {
      if (key.starts_with(prefix + "loss_")) return absl::OkStatus();
      keys.push_back(prefix + "loss_NAME");
    }
    // A training does not steer by its counts, but another job may sort by them.
    if (!use.file.is_null()) keys.push_back(prefix + "left_out");
    if (prefix == "train_") continue;
    if (!of_loss.on_dev.empty()) keys.push_back(prefix + of_loss.on_dev);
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
