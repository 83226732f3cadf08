#include "worker/toolkit/train/bookkeeping/weight_groups.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "re2/re2.h"

namespace cairn::train {
namespace {

// One name from each of the model's parts, so that a large model does not fill the screen.
std::string SomeNames(std::span<const graph::Weight> weights) {
  constexpr size_t kMost = 12;
  std::set<std::string> parts;
  std::vector<std::string> names;
  for (const graph::Weight& weight : weights) {
    const std::string part =
        weight.name.substr(0, weight.name.find('.', weight.name.find('.') + 1));
    if (weight.trainable && names.size() < kMost && parts.insert(part).second)
      names.push_back(weight.name);
  }
  return absl::StrJoin(names, ", ");
}

void FillIn(const params::Group& group, params::Group& own) {
  if (!own.learning_rate_factor) own.learning_rate_factor = group.learning_rate_factor;
  if (!own.weight_decay) own.weight_decay = group.weight_decay;
  if (!own.frozen_until && group.frozen) own.frozen_until = *group.frozen ? INT64_MAX : 0;
  if (!own.frozen_until) own.frozen_until = group.frozen_until;
}

absl::Status ApplyGroup(const params::Group& group, std::span<const graph::Weight> weights,
                        std::string_view model, std::span<params::Group> merged) {
  const RE2 pattern(group.match, RE2::Quiet);
  if (!pattern.ok())
    return Invalid("'", group.match, "' is no regular expression: ", pattern.error());
  if (group.frozen && group.frozen_until)
    return Invalid("give `frozen` or `frozen_until`, not both");
  const auto matches = [&](const std::string& name) { return RE2::PartialMatch(name, pattern); };
  bool is_used = false, has_effect = false;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!matches(weights[i].name) && std::ranges::none_of(weights[i].tied_names, matches)) continue;
    // It does no harm to freeze what the module has frozen itself.
    is_used = is_used || weights[i].trainable || group.frozen == true;
    params::Group filled = merged[i];
    FillIn(group, filled);
    has_effect = std::exchange(merged[i], filled) != filled || has_effect;
  }
  if (is_used && has_effect) return absl::OkStatus();
  if (is_used) {
    return Invalid("'", group.match,
                   "' gives no setting that an earlier group has not given to the same weights; "
                   "put the narrower group first");
  }
  return Invalid("'", group.match, "' matches no trainable weight of ", model,
                 "; these have names such as ", SomeNames(weights));
}

}  // namespace

absl::StatusOr<std::vector<WeightSettings>> SettingsOfWeights(
    std::span<const params::Group> groups, std::span<const graph::Weight> weights,
    std::string_view model) {
  std::vector<params::Group> merged(weights.size());
  for (size_t i = 0; i < groups.size(); ++i) {
    CAIRN_RETURN_IF_ERROR(WithContext(ApplyGroup(groups[i], weights, model, merged),
                                      absl::StrCat("optimizer.groups[", i, "]")));
  }
  std::vector<WeightSettings> settings;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!weights[i].trainable) continue;
    settings.push_back({merged[i].learning_rate_factor.value_or(1), merged[i].weight_decay,
                        merged[i].frozen_until.value_or(0)});
  }
  if (std::ranges::count(settings, INT64_MAX, &WeightSettings::frozen_until) ==
      std::ssize(settings))
    return Invalid("every weight of ", model, " is frozen, so there is nothing to train");
  return settings;
}

}  // namespace cairn::train
