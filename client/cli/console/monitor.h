// Shows jobs as they run: on a terminal in lines that are redrawn, elsewhere in a plain log.
#pragma once

#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "client/lib/client.h"

namespace cairn::cli {

class Monitor {
 public:
  struct Options {
    std::vector<std::string> targets;
    bool quiet = false;  // Show failures only.
    bool with_experiment = false;
  };

  Monitor(client::Client& client, Options options);
  ~Monitor() { Finish(); }

  void Update(const v1::WatchResponse& reply);

  // Prints a failed job on standard error, with the end of its log. Each failure is shown once. If
  // there are many, only the first few are.
  void ShowFailure(const v1::JobSummary& job);

  // Takes the redrawn lines away. Only ShowFailure may follow.
  void Finish();

 private:
  using Clock = std::chrono::steady_clock;

  struct Reported {
    Clock::time_point time;
    double step = -1;
    std::string text;
  };

  int WidestName();

  // These need mutex_.
  void Say(const std::string& text);
  void Complain(const std::string& text);
  void SayEvent(std::string_view word, const v1::JobSummary& job, std::string_view detail);
  void ShowStart(const v1::JobSummary& job);
  void ShowChange(const v1::JobSummary& job);
  void LogWarnings(const v1::WatchResponse& reply);
  void LogProgress(const v1::WatchResponse& reply, bool many);
  void Erase();
  void Draw();

  client::Client& client_;
  const Options options_;
  const bool live_;
  const Clock::time_point start_ = Clock::now();
  std::set<std::string> failures_;  // Ids, with the attempt.
  bool updated_ = false;
  std::thread ticker_;

  std::mutex mutex_;  // Guards the rest, and standard output.
  std::condition_variable woken_;
  bool finished_ = false;
  v1::WatchResponse last_;
  Clock::time_point last_time_;
  int drawn_lines_ = 0;
  int name_width_ = 0;
  std::map<std::string, Reported> reported_;        // By address, while it runs.
  std::map<std::string, uint32_t> attempts_shown_;  // By address and id.
  std::set<std::string> warned_;                    // The addresses that have a warning now.
  Reported counts_reported_ = {.time = start_};
};

}  // namespace cairn::cli
