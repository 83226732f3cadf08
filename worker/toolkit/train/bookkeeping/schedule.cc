#include "worker/toolkit/train/bookkeeping/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "absl/strings/str_join.h"
#include "base/status.h"

namespace cairn::train {
namespace {

// Writes a plain Newbob schedule as the multi-epoch one that decides after every epoch.
params::NewbobMultiEpochSchedule AsMultiEpoch(const auto& newbob, bool divide_by_old) {
  return {.key = newbob.key,
          .threshold = newbob.threshold,
          .decay = newbob.decay,
          .growth = newbob.growth,
          .min_learning_rate = newbob.min_learning_rate,
          .min_epochs_per_rate = newbob.min_epochs_per_rate,
          .divide_by_old = divide_by_old,
          .epochs = 1};
}

}  // namespace

absl::StatusOr<Schedule> Schedule::Create(const params::Train& params,
                                          const std::vector<std::string>& score_keys) {
  Schedule schedule;
  schedule.base_ = params.learning_rate;
  schedule.warmup_steps_ = params.warmup_steps;
  schedule.shape_ = params.schedule;
  auto& points = schedule.points_;
  auto& newbob = schedule.newbob_;
  std::visit(params::Cases{[&](const params::OneCycleSchedule& cycle) {
                             const auto epochs = static_cast<double>(cycle.epochs);
                             points = {{0.0, cycle.initial_factor},
                                       {epochs * cycle.peak_at, 1.0},
                                       {epochs, cycle.final_factor}};
                           },
                           [&](const params::PiecewiseSchedule& pieces) {
                             for (const auto& point : pieces.points)
                               points.emplace_back(point.epoch, point.factor);
                           },
                           [&](const params::NewbobSchedule& given) {
                             newbob = AsMultiEpoch(given, given.divide_by_old);
                           },
                           [&](const params::NewbobAbsSchedule& given) {
                             newbob = AsMultiEpoch(given, false);
                           },
                           [&](const params::NewbobMultiEpochSchedule& given) { newbob = given; },
                           [](const auto&) {}},
             params.schedule);
  if (!std::ranges::is_sorted(points, {}, &std::pair<double, double>::first)) {
    return Invalid("schedule.points must be in the order of their epochs");
  }
  if (std::holds_alternative<params::NoamSchedule>(params.schedule) && params.warmup_steps > 0) {
    return Invalid("warmup_steps: `noam` warms up by itself; move this into `schedule`");
  }
  if (newbob && !newbob->key) newbob->key = score_keys.at(0);
  if (newbob && std::ranges::count(score_keys, *newbob->key) == 0) {
    return Invalid("schedule.key: there is no score \"", *newbob->key,
                   "\"; the keys are: ", absl::StrJoin(score_keys, ", "));
  }
  return schedule;
}

void Schedule::StartEpoch(int64_t epoch, const formats::LearningRates& history) {
  epoch_ = epoch;
  epoch_rate_ = newbob_ ? NewbobRate(epoch, history) : base_;
}

double Schedule::Rate(double fraction, int64_t step) const {
  double factor = Factor(epoch_ - 1 + fraction, step);
  if (step < warmup_steps_) factor *= static_cast<double>(step) / warmup_steps_;
  return epoch_rate_ * factor;
}

double Schedule::Factor(double epochs_done, int64_t step) const {
  if (const auto* cosine = std::get_if<params::CosineSchedule>(&shape_)) {
    const double angle = std::numbers::pi * std::min(epochs_done / cosine->epochs, 1.0);
    return std::lerp(cosine->final_factor, 1.0, (1 + std::cos(angle)) / 2);
  }
  if (const auto* noam = std::get_if<params::NoamSchedule>(&shape_)) {
    const auto warmup = static_cast<double>(noam->warmup_steps);
    const double peak = noam->model_size ? 1 / std::sqrt(*noam->model_size * warmup) : 1;
    return peak * std::min(step / warmup, std::sqrt(warmup / step));
  }
  if (points_.empty()) return 1;
  const auto after =
      std::ranges::upper_bound(points_, epochs_done, {}, &std::pair<double, double>::first);
  const auto before = after == points_.begin() ? after : after - 1;
  if (after == points_.end() || after == before) return before->second;
  return std::lerp(before->second, after->second,
                   (epochs_done - before->first) / (after->first - before->first));
}

double Schedule::Change(double old_score, double new_score) const {
  const double change = new_score - old_score;
  if (std::holds_alternative<params::NewbobAbsSchedule>(shape_) || new_score == old_score)
    return change;
  return change / std::abs(newbob_->divide_by_old ? old_score : new_score);
}

double Schedule::NewbobRate(int64_t epoch, const formats::LearningRates& history) const {
  const params::NewbobMultiEpochSchedule& rule = *newbob_;
  const auto score = [&](int64_t number) { return history.at(number).scores.at(*rule.key); };
  const int64_t interval = rule.update_interval.value_or(rule.epochs);
  double rate = base_;
  int64_t rate_since = 1;
  for (int64_t next = 3; next <= epoch; ++next) {
    if ((next - 1) % interval != 0 || next - rate_since < rule.min_epochs_per_rate) continue;
    const int64_t changes = std::min(rule.epochs, next - 2);
    double change = 0;
    for (int64_t newer = next - changes; newer < next; ++newer) {
      change += Change(score(newer - 1), score(newer)) / changes;
    }
    const double old_rate = rate;
    if (std::isnan(change) || change > rule.threshold) {
      rate = std::max(rate * rule.decay, std::min(rule.min_learning_rate, rate));
    } else if (change <= rule.growth_threshold.value_or(rule.threshold)) {
      rate *= rule.growth;
    }
    if (rate != old_rate) rate_since = next;
  }
  return rate;
}

}  // namespace cairn::train
