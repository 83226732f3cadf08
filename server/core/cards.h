// What is known of each GPU apart from any one worker. Two workers of a machine may offer the same
// card, and a broken card outlasts the allocations that come and go on it, so cards are known by
// their UUIDs.
#pragma once

#include <cstdint>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "server/core/worker.h"

namespace cairn::core {

class Cards {
 public:
  // Adds what the worker's jobs hold, or with a `sign` of -1 takes it away.
  void Count(const Worker& worker, int sign);

  // What jobs hold of the card, on this worker or on another.
  int64_t UsedShare(const Worker& worker, const Gpu& gpu) const;
  bool HasRoom(const Worker& worker, const Gpu& gpu, const spec::Settings& needs) const;
  // Whether jobs hold only a part of some card, on any worker.
  bool any_partly_used() const { return partly_used_ > 0; }

  // One error ends all the jobs that share a card, so those that `started` before the last fault
  // do not count.
  void NoteFault(const Gpu& gpu, Time started, Time now);
  void NoteSuccess(const Gpu& gpu, Time now);
  // The attempts in a row that have ended with a hardware error of this card.
  uint32_t FaultsOf(const Gpu& gpu) const;

  bool IsAvailable(const Gpu& gpu, Time now) const;
  // Ends a sentence about the card, as in "is set aside for 1h". It is empty if the card is
  // available.
  std::string WhyUnavailable(const Gpu& gpu, Time now) const;

 private:
  struct Health {
    uint32_t faults = 0;
    Time last_fault{};
    Time set_aside_until{};
  };

  absl::flat_hash_map<std::string, int64_t> used_;
  absl::flat_hash_map<std::string, Health> health_;  // Only of cards with faults.
  int64_t partly_used_ = 0;
};

}  // namespace cairn::core
