#include "server/service/notify/sender.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>

#include "absl/time/clock.h"
#include "base/status.h"
#include "server/service/engine/engine.h"
#include "server/service/notify/channels.h"
#include "server/service/notify/wording.h"
#include "storage/db/outbox.h"

namespace cairn::notify {
namespace {

// After a failure it waits 1 s, 2 s, 4 s and so on. `cairn run` stays for the first few tries.
constexpr int kQuickTries = 3;
constexpr double kLongestPauseSeconds = 600;
constexpr double kGiveUpAfterSeconds = 86'400;
constexpr std::chrono::seconds kHurryTime(3);
// It looks for stalls, and for an edit of site.yaml, at least this often.
constexpr std::chrono::seconds kLongestBetweenLooks(10);

double UnixNow() { return absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()); }

}  // namespace

Sender::Sender(server::Engine& engine, Observer& observer, SettingsReader read_settings)
    : engine_(engine), observer_(observer), read_settings_(read_settings) {
  for (const std::string_view name : kChannels) channels_.try_emplace(name);
  thread_ = std::thread(&Sender::Loop, this);
}

Sender::~Sender() {
  if (thread_.joinable()) Finish(/*patient=*/false);
}

std::vector<std::string> Sender::Finish(bool patient) {
  finishing_since_ = Clock::now();
  if (!patient) give_up_at_ = std::min(give_up_at_.load(), Clock::now() + kHurryTime);
  phase_ = patient ? Phase::kFinishing : Phase::kHurrying;
  observer_.doorbell().Ring();
  thread_.join();
  std::vector<std::string> sentences = given_up_;
  for (const auto& [name, channel] : channels_) {
    if (channel.letters.empty()) continue;
    const Letter& last = channel.letters.back();
    sentences.push_back(
        absl::StrCat("a message was not sent by ", name, ": ",
                     last.problem.empty() ? "there was no time left" : last.problem,
                     last.number == 0 ? "" : "; the next `cairn run` or server tries again"));
  }
  return sentences;
}

void Sender::Abandon() {
  give_up_at_ = Clock::now();
  observer_.doorbell().Ring();
}

void Sender::Loop() {
  while (true) {
    // It is read first, so that the last round sees all that was committed before Finish.
    const Phase phase = phase_;
    ReadSettings();
    for (auto& [name, channel] : channels_) TakeResult(name, channel);
    TakeNewLetters();
    std::optional<Clock::time_point> next;
    for (auto& [name, channel] : channels_) {
      DropUnwanted(name, channel);
      if (const auto due = SendNext(name, channel, phase))
        next = std::min(*due, next.value_or(*due));
    }
    WriteOutbox();
    if (phase != Phase::kRunning && !next) return;
    const double stall_seconds = settings_.value_or(Settings()).stall_seconds;
    const absl::Duration pause =
        std::clamp(absl::Seconds(stall_seconds / 4), absl::Milliseconds(50),
                   absl::FromChrono(kLongestBetweenLooks));
    const Clock::time_point look = Clock::now() + absl::ToChronoNanoseconds(pause);
    observer_.doorbell().WaitUntil(std::min(next.value_or(look), look));
  }
}

void Sender::ReadSettings() {
  absl::StatusOr<Settings> settings = read_settings_(engine_.workspace());
  if (settings == settings_) return;
  // A file is empty for a moment while it is saved, which must not drop the messages that wait.
  if (settings.ok() && *settings == Settings()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    settings = read_settings_(engine_.workspace());
  }
  settings_ = std::move(settings);
  if (!settings_.ok()) spdlog::warn("no message can be sent: {}", settings_.status().message());
  // The edit may have mended what made messages fail, so they are tried again at once.
  for (auto& [name, channel] : channels_) {
    for (Letter& letter : channel.letters) letter.failed_at.reset();
  }
}

void Sender::TakeResult(std::string_view name, Channel& channel) {
  if (!channel.has_result.exchange(false)) return;
  const absl::Status status = channel.result.get();
  if (absl::IsCancelled(status)) return;
  Letter& letter = *channel.sending;
  if (status.ok()) {
    spdlog::info("sent by {}: {}", name, letter.message.subject);
  } else if (UnixNow() - letter.message.unix_seconds < kGiveUpAfterSeconds) {
    return NoteFailure(name, letter, std::string(status.message()));
  } else {
    const std::string sentence =
        absl::StrCat("gave up after a day on sending '", letter.message.subject, "' by ", name,
                     ": ", status.message());
    spdlog::error("{}", sentence);
    if (given_up_.empty()) given_up_.push_back(sentence);
  }
  if (letter.number != 0) unwritten_[letter.number] = std::nullopt;
  channel.letters.erase(channel.sending);
}

void Sender::NoteFailure(std::string_view name, Letter& letter, const std::string& problem) {
  ++letter.failures;
  letter.failed_at = Clock::now();
  if (std::exchange(letter.problem, problem) == problem) return;
  spdlog::warn("cannot send a message by {}, and will try again: {}", name, problem);
  if (letter.number != 0) unwritten_[letter.number] = problem;
}

void Sender::WriteOutbox() {
  const bool looks = phase_ == Phase::kRunning && settings_.ok() && settings_->Wants(kStalled);
  if (unwritten_.empty() && !looks) return;
  const absl::Status written = engine_.WriteAside([&](Ledger& ledger) {
    for (const auto& [number, problem] : unwritten_) {
      if (problem) {
        db::SetOutboxProblem(ledger.db, number, *problem);
      } else {
        db::RemoveFromOutbox(ledger.db, number);
      }
    }
    if (looks) observer_.LookForStalls(ledger, *settings_);
    return absl::OkStatus();
  });
  if (written.ok()) {
    unwritten_.clear();
    return;
  }
  observer_.Reload();
  // A stall that cannot be recorded would be found again, and ring again, without a pause.
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
}

void Sender::TakeNewLetters() {
  std::vector<db::OutboxEntry> entries;
  // If the database cannot be read, that is an alarm.
  engine_
      .Read([&](Ledger& ledger) {
        entries = db::ReadOutbox(ledger.db, last_number_);
        return absl::OkStatus();
      })
      .IgnoreError();
  for (db::OutboxEntry& entry : entries) {
    last_number_ = entry.number;
    std::optional<Message> message = ParseMessage(entry.json);
    const auto channel = channels_.find(entry.channel);
    if (!message || channel == channels_.end()) {
      unwritten_[entry.number] = std::nullopt;
      continue;
    }
    // What an earlier server has failed to send must not keep each later `cairn run` waiting.
    const int failures = entry.problem.empty() ? 0 : kQuickTries;
    channel->second.letters.push_back(
        {entry.number, *std::move(message), failures, std::move(entry.problem)});
  }
  const std::string alarm = observer_.TakeAlarm();
  if (alarm.empty() || !alarm_pace_.Allows(UnixNow())) return;
  alarm_pace_.Count(UnixNow(), settings_.value_or(Settings()).quiet_seconds);
  const Message message = AlarmMessage(engine_.workspace(), alarm);
  for (auto& [name, channel] : channels_) channel.letters.push_back({.message = message});
}

void Sender::DropUnwanted(std::string_view name, Channel& channel) {
  if (!settings_.ok() || channel.result.valid()) return;
  std::erase_if(channel.letters, [&](const Letter& letter) {
    if (settings_->Has(name) && settings_->Wants(letter.message.event)) return false;
    if (letter.number != 0) unwritten_[letter.number] = std::nullopt;
    return true;
  });
}

std::optional<Sender::Clock::time_point> Sender::NextTry(const Letter& letter, Phase phase) const {
  if (phase == Phase::kHurrying && letter.failures > 0) return std::nullopt;
  if (!letter.failed_at) return Clock::time_point();
  if (phase == Phase::kRunning || letter.failures < kQuickTries) {
    const double pause = std::min(std::ldexp(0.5, letter.failures), kLongestPauseSeconds);
    return *letter.failed_at + absl::ToChronoNanoseconds(absl::Seconds(pause));
  }
  // One last try, unless it has just had one.
  if (*letter.failed_at + kLongestBetweenLooks > finishing_since_.load()) return {};
  return Clock::time_point();
}

std::optional<Sender::Clock::time_point> Sender::SendNext(std::string_view name, Channel& channel,
                                                          Phase phase) {
  if (channel.result.valid()) return Clock::time_point::max();
  const Clock::time_point now = Clock::now();
  if (now >= give_up_at_.load()) return std::nullopt;
  if (!settings_.ok()) {
    for (Letter& letter : channel.letters) {
      if (!letter.failed_at) NoteFailure(name, letter, std::string(settings_.status().message()));
    }
    return std::nullopt;
  }
  // Once finishing has taken a whole timeout, nothing is tried again, so that a receiver that hangs
  // cannot keep the user waiting. A receiver that works still gets each new message.
  const bool is_overtime = phase != Phase::kRunning &&
                           now - finishing_since_.load() > std::chrono::duration<double>(std::max(
                                                               settings_->timeout_seconds, 5.0));
  const auto has_just_failed = [&](const Letter& letter) {
    return letter.failures > 0 && letter.failures < kQuickTries;
  };
  if (is_overtime && std::ranges::any_of(channel.letters, has_just_failed)) return std::nullopt;

  // New messages go first, so that one which is always refused holds up no other.
  std::optional<Clock::time_point> next;
  auto chosen = channel.letters.end();
  for (auto letter = channel.letters.begin(); letter != channel.letters.end(); ++letter) {
    const std::optional<Clock::time_point> due = NextTry(*letter, phase);
    if (!due || (is_overtime && letter->failures > 0)) continue;
    next = std::min(*due, next.value_or(*due));
    if (*due <= now && (chosen == channel.letters.end() || letter->failures < chosen->failures)) {
      chosen = letter;
    }
  }
  if (chosen == channel.letters.end()) return next;
  channel.sending = chosen;
  channel.result = std::async(
      std::launch::async, [this, name, &channel, settings = *settings_, message = chosen->message] {
        absl::Status status = Send(name, engine_.workspace(), settings, message,
                                   [&] { return Clock::now() >= give_up_at_.load(); });
        channel.has_result = true;
        observer_.doorbell().Ring();
        return status;
      });
  return Clock::time_point::max();
}

absl::StatusOr<v1::SendTestMessageResponse> SendTestMessage(const Workspace& workspace,
                                                            SettingsReader read_settings,
                                                            absl::FunctionRef<bool()> give_up) {
  CAIRN_ASSIGN_OR_RETURN(const Settings settings,
                         read_settings == nullptr ? Settings() : read_settings(workspace));
  const Message message = TestMessage(workspace);
  std::vector<std::pair<std::string_view, std::future<absl::Status>>> results;
  for (const std::string_view name : kChannels) {
    if (!settings.Has(name)) continue;
    results.emplace_back(name, std::async(std::launch::async, [&, name] {
                           return Send(name, workspace, settings, message, give_up);
                         }));
  }
  if (results.empty()) {
    return Invalid(
        "there is nowhere to send it; give a command, a webhook or mail under `notify` in ",
        workspace.site_file().native());
  }
  v1::SendTestMessageResponse response;
  for (auto& [name, result] : results) {
    const absl::Status status = result.get();
    if (absl::IsCancelled(status)) return absl::UnavailableError("the test was broken off");
    v1::Finding& finding = *response.add_findings();
    finding.set_subject(name);
    finding.set_ok(status.ok());
    finding.set_text(status.ok() ? "it took the message" : status.message());
  }
  return response;
}

}  // namespace cairn::notify
