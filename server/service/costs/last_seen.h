// Records when each attempt was last known to run, once in each lease. A lost worker never says how
// long its attempts ran, and the server may learn of the loss days later, so their cost is taken
// from this.
#pragma once

#include <chrono>
#include <future>
#include <thread>

#include "server/service/ledger/ledger.h"

namespace cairn::server {

class Engine;

// Whether the workers of all of the attempt's running nodes are connected.
bool IsInTouch(const Ledger& ledger, const core::Attempt& attempt);

// It has a thread of its own, and `engine` must outlive it.
class LastSeenRecorder {
 public:
  LastSeenRecorder(Engine& engine, std::chrono::milliseconds period);
  ~LastSeenRecorder();

 private:
  std::promise<void> stop_;
  std::thread thread_;
};

}  // namespace cairn::server
