// What the server has done since it started, for the metrics.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>

#include "storage/db/records.h"

namespace cairn::server {

struct Tally {
  static constexpr std::array kDispatchBounds = {0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025,
                                                 0.05,   0.1,   0.25,   0.5,   1.0,  5.0};

  void AddDispatches(uint64_t count, double seconds) {
    dispatches[std::ranges::lower_bound(kDispatchBounds, seconds) - kDispatchBounds.begin()] +=
        count;
    dispatch_seconds += static_cast<double>(count) * seconds;
  }

  // A histogram of how long jobs took to be sent. Each counts under the first bound that it kept.
  std::array<uint64_t, kDispatchBounds.size() + 1> dispatches{};
  double dispatch_seconds = 0;
  std::map<db::Outcome, uint64_t> attempts;
};

}  // namespace cairn::server
