// Decides what is worth a message, and puts it into the database's outbox in the commit that
// records its cause. So a restart neither loses a message nor makes it a second time.
//
// An experiment is watched from the moment that a client gives it work. If that work runs out
// through a client's own change, such as a cancel, nothing is said.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/service/engine/listener.h"
#include "server/service/notify/doorbell.h"
#include "server/service/notify/settings.h"
#include "server/service/notify/stored.h"

namespace cairn::notify {

class Observer final : public server::Listener {
 public:
  explicit Observer(SettingsReader read_settings) : read_settings_(read_settings) {}

  void AttemptEnded(const db::Attempt& attempt) override;
  void StatesMayHaveChanged(server::Ledger& ledger) override;
  void ClientHasWritten(server::Ledger& ledger) override;
  void CommitFailed(const absl::Status& failure) override;

  // On the engine's thread, every few seconds.
  void LookForStalls(server::Ledger& ledger, const Settings& settings);

  // These three are for any thread.
  // To be called if what LookForStalls wrote could not be committed.
  void Reload() { is_loaded_ = false; }
  // Why the last commit failed, if one has since the last call. That cannot go into the outbox.
  std::string TakeAlarm();
  // Rung when there is an alarm, or a new message that is about to be committed.
  Doorbell& doorbell() { return doorbell_; }

 private:
  // Ready jobs with the same needs, which no worker takes.
  struct Wait {
    core::Time since;
    size_t jobs;
  };

  void Load(server::Ledger& ledger);
  void Save(server::Ledger& ledger, core::ExperimentIndex experiment);
  // `pace` may be null.
  void Tell(server::Ledger& ledger, std::string_view event, Pace* pace,
            absl::FunctionRef<Message()> compose);
  void TellOfFailures(server::Ledger& ledger, core::ExperimentIndex experiment);
  void TellOfStalledGang(server::Ledger& ledger, const db::Attempt& attempt);
  void TellOfWaitingJobs(server::Ledger& ledger, double stall_seconds);
  void TellOfIdleGpus(server::Ledger& ledger);

  const SettingsReader read_settings_;
  Doorbell doorbell_;
  std::atomic<bool> is_loaded_ = false;

  // The engine's thread alone uses these.
  std::map<core::ExperimentIndex, Watched> watched_;
  std::vector<db::Attempt> stalled_gangs_;
  std::map<core::SettingsIndex, Wait> waits_;
  std::chrono::steady_clock::time_point next_alarm_ring_;

  std::mutex mutex_;
  std::string alarm_;  // Guarded by mutex_.
};

}  // namespace cairn::notify
