#include "worker/toolkit/train/bookkeeping/totals.h"

#include <cmath>
#include <nlohmann/json.hpp>

namespace cairn::train {
namespace {

// In the order of Totals::Place.
template <typename Self>
auto UnnamedFields(Self& it) {
  return std::array{&it.stopping,   &it.saving,          &it.skipped,
                    &it.in_skipped, &it.errors,          &it.error_units,
                    &it.too_short,  &it.minimised.total, &it.minimised.count};
}

}  // namespace

Totals Totals::FromNumbers(const double* numbers, std::span<const std::string> names) {
  Totals totals;
  for (double* field : UnnamedFields(totals)) *field = *numbers++;
  for (const std::string& name : names) {
    totals.losses[name] = {numbers[0], numbers[1]};
    numbers += 2;
  }
  return totals;
}

std::vector<double> Totals::Numbers(std::span<const std::string> names) const {
  std::vector<double> numbers;
  for (const double* field : UnnamedFields(*this)) numbers.push_back(*field);
  for (const std::string& name : names) {
    const LossSum sum = losses.contains(name) ? losses.at(name) : LossSum();
    numbers.insert(numbers.end(), {sum.total, sum.count});
  }
  return numbers;
}

Totals& Totals::operator+=(const Totals& other) {
  for (size_t i = 0; i < kFirstNamed; ++i) *UnnamedFields(*this)[i] += *UnnamedFields(other)[i];
  for (const auto& [name, sum] : other.losses) {
    losses[name].total += sum.total;
    losses[name].count += sum.count;
  }
  return *this;
}

void to_json(nlohmann::json& json, const LossSum& sum) { json = {sum.total, sum.count}; }
void from_json(const nlohmann::json& json, LossSum& sum) {
  // JSON has only null for what is not finite.
  const auto number = [](const nlohmann::json& it) {
    return it.is_null() ? NAN : it.get<double>();
  };
  sum = {number(json.at(0)), number(json.at(1))};
}

}  // namespace cairn::train
