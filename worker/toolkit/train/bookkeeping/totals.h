// What batches add up to, on the host and as a tensor on the device.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <vector>

namespace cairn::train {

struct LossSum {
  double total = 0;
  double count = 0;
};

// Sums over batches and over all ranks.
struct Totals {
  double stopping = 0;    // Ranks that were asked to stop.
  double saving = 0;      // Positive if the leader's clock says that it is time to save.
  double skipped = 0;     // Updates, or dev sequences, whose loss or gradient was not finite.
  double in_skipped = 0;  // The sequences in those updates, not counting any that are too short.
  // These two are counted on dev data only. A unit is a label or a frame, and all units of a
  // sequence that has no loss count as errors.
  double errors = 0;
  double error_units = 0;
  double too_short = 0;  // Sequences with fewer frames than their labels need.
  LossSum minimised;
  std::map<std::string, LossSum> losses;

  // The places of those fields among Numbers(). A total and a count for each loss follow.
  enum Place {
    kStopping,
    kSaving,
    kSkipped,
    kInSkipped,
    kErrors,
    kErrorUnits,
    kTooShort,
    kLoss,
    kUnits,
    kFirstNamed
  };

  static Totals FromNumbers(const double* numbers, std::span<const std::string> names);
  std::vector<double> Numbers(std::span<const std::string> names) const;

  Totals& operator+=(const Totals& other);
};

void to_json(nlohmann::json& json, const LossSum& sum);    // NOLINT: the library's names.
void from_json(const nlohmann::json& json, LossSum& sum);  // NOLINT

}  // namespace cairn::train
