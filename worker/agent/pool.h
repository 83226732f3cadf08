// Runs a worker's attempts. Each gets a thread and a supervisor, which then serve later attempts.
//
// The pool keeps its own account of cpus, memory and GPUs. It cannot rely on the server's: the
// server sends brief jobs early, before there is room for them, and counts a job that it has given
// up as gone while that is still being killed. To hand a job back is to report it as
// OUTCOME_RETURNED, so that the server places it anew.
#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "worker/agent/attempt.h"

namespace cairn::worker {

// Any thread may use it.
class Pool {
 public:
  Pool(WorkerState& worker, const v1::Resources& resources, size_t most_jobs)
      : worker_(worker), resources_(resources), most_jobs_(most_jobs), slots_(most_jobs) {}
  ~Pool();  // Kills running attempts, and waits for them.

  // Returns whether ReturnOverdue may come to hand the job back.
  bool Accept(v1::Assignment job);
  // A job that is `preempted` gets the worker's whole grace, and any other a short one.
  void Stop(const Key& key, bool preempted);
  // Stops all, and hands back whatever comes later.
  void Shut(const v1::Ending& ending, double grace_seconds);
  bool IsIdle();

  // Hands back jobs that have waited too long, if they were sent early or wait for a slot. Returns
  // when to call it again.
  Clock::time_point ReturnOverdue();

 private:
  struct Entry {
    std::unique_ptr<Attempt> attempt;
    Clock::time_point arrived;
  };
  using Entries = std::list<Entry>;

  bool HasRoom(const v1::Assignment& job) const;
  void Account(const v1::Assignment& job, int sign);
  bool MayStall(const v1::Assignment& job) const;
  void NoteShortage();
  void StartWhatFits();
  Entries::iterator HandBack(Entries::iterator entry, bool back_off = false);
  void Work();
  void Retire();

  WorkerState& worker_;
  const v1::Resources resources_;
  const size_t most_jobs_;

  std::mutex mutex_;  // Guards all below.
  std::condition_variable wake_;
  Entries waiting_;
  Entries running_;
  std::deque<Entries::iterator> awaiting_thread_;  // These are in running_ too.
  int64_t used_cpu_ = 0;
  int64_t used_memory_bytes_ = 0;
  std::map<std::string, int64_t> used_gpus_;  // In thousandths, by the card's id.
  size_t slots_;  // How many may run at once: most_jobs_, or fewer for a while after a shortage.
  Clock::time_point last_shortage_;
  std::vector<std::thread> threads_;
  std::vector<std::thread> retired_;  // They no longer need the mutex, and are yet to be joined.
  Clock::time_point last_start_;
  bool shut_ = false;
};

}  // namespace cairn::worker
