// The attempts that a worker holds, and their reports until the server has acknowledged them.
// Any thread may use it.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <string>

#include "cairn/v1/worker.pb.h"

namespace cairn::worker {

using Clock = std::chrono::steady_clock;
using Key = std::pair<std::string, uint32_t>;  // A job's id and the attempt's number.

inline Key KeyOf(const v1::AttemptKey& key) { return {key.job_id(), key.number()}; }

class Mailbox {
 public:
  // Starts to hold an attempt. Returns false if it is held already, which makes a repeated
  // assignment harmless.
  bool Open(const Key& key);

  // The report may be held back for up to `patience`, so that it can share a message, and a commit
  // of the server's, with others.
  void Post(v1::Report report, Clock::duration patience = {});

  // An attempt is let go once the report with its ending is acknowledged.
  void Acknowledge(const Key& key);
  // Whether all that has been posted for the attempt has been acknowledged.
  bool IsAcknowledged(const Key& key);
  bool IsEmpty();

  // For a new connection: lists what is held, and makes all that is unacknowledged due again.
  void Reopen(v1::Hello& hello);

  // Waits until something is due, until `deadline`, or for Nudge; then adds what is unsent.
  void Collect(Clock::time_point deadline, v1::WorkRequest& message);
  void Nudge();

 private:
  struct Slot {
    std::deque<v1::Report> reports;  // The first is on its way; the others wait for it.
    bool sent = false;
  };

  void MakeDue(const Key& key, Clock::time_point when);

  std::mutex mutex_;
  std::condition_variable wake_;
  std::map<Key, Slot> slots_;
  std::deque<Key> unsent_;
  Clock::time_point due_ = Clock::time_point::max();
};

}  // namespace cairn::worker
