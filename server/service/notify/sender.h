// Sends what is in the outbox, and tries again what fails. The engine never waits for it, and no
// channel for another. A message leaves the outbox once its receiver has it.
#pragma once

#include <atomic>
#include <chrono>
#include <future>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "cairn/v1/client.pb.h"
#include "server/service/notify/observer.h"

namespace cairn::server {
class Engine;
}

namespace cairn::notify {

// Its thread runs even while site.yaml has no `notify`, since it is what notices when the user adds
// one.
class Sender {
 public:
  // `engine`, and the `observer` that listens to it, must outlive it.
  Sender(server::Engine& engine, Observer& observer, SettingsReader read_settings);
  ~Sender();

  // Makes its last tries, and stops. Unless `patient`, only new messages are tried, once each and
  // for a few seconds in all. Gives a sentence for each channel that has messages left, which the
  // next server sends.
  std::vector<std::string> Finish(bool patient);
  // From any thread: makes Finish return at once.
  void Abandon();

 private:
  using Clock = std::chrono::steady_clock;
  enum class Phase { kRunning, kFinishing, kHurrying };

  // A message on its way through one channel.
  struct Letter {
    int64_t number = 0;  // In the outbox; 0 for an alarm, which is only here.
    Message message;
    int failures = 0;
    std::string problem;
    std::optional<Clock::time_point> failed_at;  // Unset if it has not failed with these settings.
  };
  struct Channel {
    std::list<Letter> letters;
    std::list<Letter>::iterator sending;  // While `result` is valid.
    std::future<absl::Status> result;
    std::atomic<bool> has_result = false;
  };

  void Loop();
  void ReadSettings();
  void TakeResult(std::string_view name, Channel& channel);
  void NoteFailure(std::string_view name, Letter& letter, const std::string& problem);
  void WriteOutbox();
  void TakeNewLetters();
  void DropUnwanted(std::string_view name, Channel& channel);
  // When the channel next needs a look; nothing if it has no more to do.
  std::optional<Clock::time_point> SendNext(std::string_view name, Channel& channel, Phase phase);
  std::optional<Clock::time_point> NextTry(const Letter& letter, Phase phase) const;

  server::Engine& engine_;
  Observer& observer_;
  const SettingsReader read_settings_;
  std::atomic<Phase> phase_ = Phase::kRunning;
  std::atomic<Clock::time_point> finishing_since_{};
  std::atomic<Clock::time_point> give_up_at_ = Clock::time_point::max();

  // Its own thread alone uses these, until that has ended.
  absl::StatusOr<Settings> settings_ = Settings();
  std::map<std::string_view, Channel> channels_;
  int64_t last_number_ = 0;
  // What the outbox does not say yet: a problem for each entry, or nothing if it is to go.
  std::map<int64_t, std::optional<std::string>> unwritten_;
  std::vector<std::string> given_up_;
  Pace alarm_pace_;

  std::thread thread_;
};

// Sends a test message through each channel, all at once and past the outbox.
absl::StatusOr<v1::SendTestMessageResponse> SendTestMessage(const Workspace& workspace,
                                                            SettingsReader read_settings,
                                                            absl::FunctionRef<bool()> give_up);

}  // namespace cairn::notify
