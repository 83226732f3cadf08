// Keeps the derived files up to date. These repeat what the database knows, so that nothing can be
// reached only through it: each job's provenance.json in the store, and its folders under results/.
// They are written on a thread of their own, so that no job waits for them to start.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "server/service/ledger/ledger.h"

namespace cairn::server {

// The work is done in the order in which it was queued. A failure is logged, and not tried again.
class DerivedFiles {
 public:
  // `store` must outlive it.
  explicit DerivedFiles(const Store& store);
  ~DerivedFiles();

  // Queues the writing of these jobs' files, as the ledger has the jobs now. It is for the engine's
  // thread. A `serial` says that no other job's files are behind the commit of that number.
  void Update(const Ledger& ledger, const std::vector<core::JobIndex>& jobs, uint64_t serial = 0);

  // The rest may be called from any thread.
  // For an experiment that was forgotten: releases its inputs, and removes its folder under
  // results/.
  void RemoveResults(const std::string& experiment);
  void RemoveResults(const std::string& experiment, std::vector<std::string> names);
  // Waits for all that has been queued so far.
  void Flush();
  // The last commit with which all derived files are known to be up to date.
  uint64_t done_serial() const { return done_serial_; }

 private:
  void Queue(std::function<absl::Status()> work);
  void Loop();

  const Store& store_;

  std::atomic<uint64_t> done_serial_ = 0;
  // After a failure done_serial_ stays as it is, so that the next server writes those files again.
  bool failed_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<absl::Status()>> queue_;  // Guarded by mutex_.
  uint64_t queued_ = 0;                              // Guarded by mutex_.
  uint64_t finished_ = 0;                            // Guarded by mutex_.
  bool stopping_ = false;                            // Guarded by mutex_.
  std::thread thread_;
};

}  // namespace cairn::server
