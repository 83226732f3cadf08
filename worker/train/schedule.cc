#include "worker/train/schedule.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_join.h"
#include "base/status.h"

namespace cairn::train {

using Json = nlohmann::json;

absl::StatusOr<Schedule> Schedule::Create(const Json& params,
                                          const std::vector<std::string>& score_keys) {
  Schedule schedule;
  schedule.base_ = params.at("learning_rate");
  schedule.warmup_steps_ = params.at("warmup_steps");
  const Json& options = params.at("schedule");
  const std::string type = options.at("type");
  if (type == "one_cycle") {
    const double epochs = options.at("epochs");
    schedule.points_ = {{0.0, options.at("initial_factor").get<double>()},
                        {epochs * options.at("peak_at").get<double>(), 1.0},
                        {epochs, options.at("final_factor").get<double>()}};
  } else if (type == "piecewise") {
    for (const Json& point : options.at("points")) {
      schedule.points_.emplace_back(point.at("epoch"), point.at("factor"));
    }
    if (!std::ranges::is_sorted(schedule.points_, {}, &std::pair<double, double>::first)) {
      return Invalid("schedule.points must be in the order of their epochs");
    }
  } else if (type.starts_with("newbob")) {
    schedule.newbob_ = options;
    Json& key = schedule.newbob_["key"];
    if (key.is_null()) key = score_keys.at(0);
    if (std::ranges::find(score_keys, key.get<std::string>()) == score_keys.end()) {
      return Invalid("schedule.key: there is no score ", key.dump(),
                     "; the keys are: ", absl::StrJoin(score_keys, ", "));
    }
  }
  return schedule;
}

void Schedule::StartEpoch(int64_t epoch, const formats::LearningRates& history) {
  epoch_ = epoch;
  epoch_rate_ = newbob_.is_null() ? base_ : NewbobRate(epoch, history);
}

double Schedule::Rate(double fraction, int64_t step) const {
  double factor = 1;
  if (!points_.empty()) {
    const double done = epoch_ - 1 + fraction;
    const auto after =
        std::ranges::upper_bound(points_, done, {}, &std::pair<double, double>::first);
    const auto before = after == points_.begin() ? after : after - 1;
    factor = after == points_.end() || after == before
                 ? before->second
                 : std::lerp(before->second, after->second,
                             (done - before->first) / (after->first - before->first));
  }
  if (step < warmup_steps_) factor *= static_cast<double>(step) / warmup_steps_;
  return epoch_rate_ * factor;
}

double Schedule::Change(double old_score, double new_score) const {
  if (newbob_["type"] == "newbob_abs" || new_score == old_score) return new_score - old_score;
  return (new_score - old_score) / std::abs(newbob_.at("divide_by_old") ? old_score : new_score);
}

double Schedule::NewbobRate(int64_t epoch, const formats::LearningRates& history) const {
  const std::string key = newbob_["key"];
  const auto score = [&](int64_t number) { return history.at(number).scores.at(key); };
  const auto option = [&](const char* name, auto fallback) {
    return newbob_.contains(name) && !newbob_[name].is_null()
               ? newbob_[name].get<decltype(fallback)>()
               : fallback;
  };
  const int64_t window = option("epochs", int64_t{1});
  const int64_t interval = option("update_interval", window);
  const double threshold = newbob_.at("threshold");
  double rate = base_;
  int64_t rate_since = 1;
  for (int64_t next = 3; next <= epoch; ++next) {
    if ((next - 1) % interval != 0 || next - rate_since < newbob_.at("min_epochs_per_rate"))
      continue;
    const int64_t changes = std::min(window, next - 2);
    double change = 0;
    for (int64_t newer = next - changes; newer < next; ++newer) {
      change += Change(score(newer - 1), score(newer)) / changes;
    }
    const double old_rate = rate;
    if (std::isnan(change) || change > threshold) {
      const double floor = newbob_.at("min_learning_rate");
      rate = std::max(rate * newbob_.at("decay").get<double>(), std::min(floor, rate));
    } else if (change <= option("growth_threshold", threshold)) {
      rate *= newbob_.at("growth").get<double>();
    }
    if (rate != old_rate) rate_since = next;
  }
  return rate;
}

}  // namespace cairn::train
