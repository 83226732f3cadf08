// Several training sets, and several dev sets.
#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/status.h"
#include "proto/spec/training/parts.h"

namespace cairn::spec {
namespace {

Param SetData(std::string help) { return Path("data", std::move(help)).ManifestWith("front_end"); }

Param SetAlignments() {
  return Path("alignments", "Its HDF file of classes, for labels of the type `alignments`")
      .Optional();
}

absl::Status CheckDevNames(const Json& sets) {
  const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-'; };
  std::set<std::string> names;
  for (const Json& set : sets) {
    if (!set["name"].is_string())
      return Invalid(
          "dev_sets: a name cannot be a reference, since it is part of the scores' keys");
    const std::string name = set["name"];
    if (name.empty() || name.size() > 64 || !std::ranges::all_of(name, is_plain)) {
      return Invalid("dev_sets: the name '", name,
                     "' must be 1 to 64 of the letters a to z, digits, '_' and '-'");
    }
    if (absl::StrContains("_" + name + "_", "_loss_")) {
      return Invalid("dev_sets: the scores of '", name,
                     "' could not be told from losses; choose a name without the word 'loss'");
    }
    if (!names.insert(name).second) return Invalid("dev_sets: two are named '", name, "'");
  }
  return absl::OkStatus();
}

absl::Status CheckSetsAlignments(const Json& params) {
  const Json& labels = params["labels"];
  const bool are_needed = labels["type"] == "alignments";
  if (are_needed && labels["train"].is_null() != params["train"].is_null()) {
    return Invalid(
        "labels: give alignments for `train` if that is the training data; each of `train_sets` "
        "has its own");
  }
  if (are_needed && labels["dev"].is_null() != params["dev"].is_null())
    return Invalid("labels: give alignments for `dev` if there is dev data, and only then");
  for (const char* name : {"train_sets", "dev_sets"}) {
    for (const Json& set : params[name]) {
      if (set["alignments"].is_null() != are_needed) continue;
      return Invalid(name, are_needed ? ": these labels need `alignments` for each set"
                                      : ": `alignments` are for labels of that type");
    }
  }
  return absl::OkStatus();
}

}  // namespace

Param TrainSets() {
  return List("train_sets", "In place of `train`, several sets that are mixed",
              Record("", "",
                     {SetData("What `train` takes"),
                      Float("weight", "How often an epoch sees it; 0.5 is one half after the other")
                          .Default(1.0)
                          .AtLeast(0)
                          .AtMost(1000),
                      SetAlignments()}))
      .AtLeast(1)
      .Optional();
}

Param DevSets() {
  return List("dev_sets", "Beside `dev` or in its place, sets with scores of their own",
              Record("", "",
                     {String("name", "With `clean`, its scores are dev_clean_loss_ctc and so on"),
                      SetData("What `dev` takes"), SetAlignments()}))
      .Default(Json::array());
}

absl::Status CheckSets(const Json& params) {
  const Json& sets = params["train_sets"];
  if (params["train"].is_null() && sets.is_null())
    return Invalid("'train' is missing (what to learn from); give it, or several `train_sets`");
  if (!params["train"].is_null() && !sets.is_null())
    return Invalid("train_sets: they take the place of `train`; list that data among them");
  const auto is_unused = [](const Json& set) { return set["weight"] == 0; };
  if (!sets.is_null() && std::all_of(sets.begin(), sets.end(), is_unused))
    return Invalid("train_sets: every weight is 0, so there is nothing to learn from");
  CAIRN_RETURN_IF_ERROR(CheckDevNames(params["dev_sets"]));
  return CheckSetsAlignments(params);
}

}  // namespace cairn::spec
