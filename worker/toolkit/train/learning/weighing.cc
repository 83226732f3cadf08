#include "worker/toolkit/train/learning/weighing.h"

#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <cmath>

#include "base/status.h"

namespace cairn::train {
namespace {

bool IsMinimised(const NamedLoss& loss) { return loss.scale != 0 && loss.totals.requires_grad(); }

}  // namespace

void Weighing::Count(const std::vector<NamedLoss>& losses) {
  if (losses.empty()) return;
  std::vector<at::Tensor> numbers;
  for (const NamedLoss& loss : losses)
    numbers.insert(numbers.end(), {loss.totals.detach().to(at::kDouble), loss.counts});
  const at::Tensor on_host = at::stack(numbers).cpu();
  const double* next = on_host.const_data_ptr<double>();
  for (const NamedLoss& loss : losses) {
    Sums& sums = own_[loss.name];
    sums.loss.total += next[0];
    // A negative count must not hide in a sum.
    sums.loss.count += next[1] >= 0 ? next[1] : NAN;
    if (loss.scale != 0) sums.scaled_total += loss.scale * next[0];
    next += 2;
  }
}

absl::StatusOr<std::map<std::string, LossSum>> Weighing::SumOverRanks() {
  Totals own, all;
  for (const auto& [name, sums] : own_) own.losses[name] = sums.loss;
  for (const std::string& text : gang_.Gather(Json(own.losses).dump()))
    all += {.losses = Json::parse(text)};
  for (const auto& [name, sum] : all.losses) {
    own_.try_emplace(name);
    if (!std::isfinite(sum.count))
      return Invalid("the step gives the loss '", name, "' a count that is negative or not finite");
    if (sum.count == 0 && sum.total != 0 && std::isfinite(sum.total)) {
      return Invalid("the step gives the loss '", name, "' a count of zero and a total of ",
                     sum.total, "; count what the total sums over, or leave the loss out");
    }
  }
  return all.losses;
}

void Weighing::Add(const std::vector<NamedLoss>& losses) {
  Count(losses);
  int64_t left = std::ranges::count_if(losses, IsMinimised);
  if (left == 0 && !losses.empty()) gradients_.Add(at::zeros({}), /*start_sums=*/false);
  for (const NamedLoss& loss : losses) {
    if (!IsMinimised(loss)) continue;
    at::Tensor& sum = of_earlier_[loss.name];
    if (!sum.defined()) sum = at::zeros_like(gradients_.flat());
    gradients_.AddTo(sum, loss.totals.mul(loss.scale), /*retain=*/--left > 0);
  }
}

absl::StatusOr<Totals> Weighing::Finish(const std::vector<NamedLoss>& losses, bool across_ranks) {
  Count(losses);
  CAIRN_ASSIGN_OR_RETURN(const auto all, SumOverRanks());
  const auto count_of = [&](const std::string& name) {
    return across_ranks ? all.at(name).count : own_.at(name).loss.count;
  };
  for (const auto& [name, sum] : std::exchange(of_earlier_, {})) {
    if (count_of(name) > 0) gradients_.flat().add_(sum, 1 / count_of(name));
  }
  at::Tensor minimised = at::zeros({}, gradients_.flat().options());
  for (const NamedLoss& loss : losses) {
    if (IsMinimised(loss) && count_of(loss.name) > 0)
      minimised = minimised.add(loss.totals.mul(loss.scale).div(count_of(loss.name)));
  }
  if (!losses.empty()) gradients_.Add(minimised, across_ranks);
  Totals totals;
  for (const auto& [name, sums] : own_) {
    totals.losses[name] = sums.loss;
    totals.minimised.total += sums.scaled_total / (count_of(name) > 0 ? count_of(name) : 1);
    // Summed over the ranks, the divisor must be 1.
    if (count_of(name) > 0) totals.minimised.count = gang_.leads() || !across_ranks ? 1 : 0;
  }
  own_.clear();
  return totals;
}

absl::StatusOr<Totals> Weighing::Measure(const std::vector<NamedLoss>& losses) {
  Count(losses);
  CAIRN_RETURN_IF_ERROR(SumOverRanks().status());
  Totals totals;
  for (const auto& [name, sums] : std::exchange(own_, {})) {
    totals.losses[name] = sums.loss;
    totals.minimised.total += sums.scaled_total;
    totals.minimised.count += sums.loss.count;
  }
  return totals;
}

}  // namespace cairn::train
