// What a training says of sequences that it leaves out, and of batches that fail.
#pragma once

#include <functional>
#include <set>

#include "worker/toolkit/data/sets/loader.h"

namespace cairn::train {

inline constexpr char kNonFiniteRemedy[] =
    "; check that data, lower learning_rate, or set `non_finite: skip`";

// The first few, and how many more there are.
std::string QuotedIds(std::span<const std::string> ids);
std::string LossIsNotFinite(std::span<const std::string> suspects);

// Runs `work` on this rank's share of a batch. Running out of the GPU's memory becomes an error
// that says how to make the batches smaller.
absl::Status WithinMemory(const data::Batch& batch, int ranks, const std::function<void()>& work);

class Warnings {
 public:
  void Once(const std::string& subject, std::string_view problem);

 private:
  std::set<std::string> subjects_;
};

}  // namespace cairn::train
