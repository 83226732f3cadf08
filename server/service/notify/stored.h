// What notifications keep in the database, and its JSON. A field that is missing there has its
// default, so more can be added.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "server/service/notify/message.h"
#include "storage/db/records.h"

namespace cairn::notify {

// Keeps messages of one sort apart. The first may go at once, and the quiet time after each is
// twice as long as the one before.
struct Pace {
  int messages = 0;
  double quiet_until_unix_seconds = 0;

  bool Allows(double unix_seconds) const { return unix_seconds >= quiet_until_unix_seconds; }
  void Count(double unix_seconds, double first_quiet_seconds);
};

// An experiment that has work to do, and what has been told of it since it was given that work.
struct Watched {
  uint64_t submission = 0;
  double since_unix_seconds = 0;
  uint64_t told_failures = 0;
  std::set<db::SettingsIndex> told_waiting;
  std::set<std::pair<db::JobIndex, uint32_t>> told_idle;  // Jobs and their attempts.
  Pace failing;
  Pace waiting;
  Pace idle_gpu;
  Pace stalled_gang;
};

std::string Serialize(const Watched& watched);
std::string Serialize(const Message& message);
// Nothing if the text is damaged.
std::optional<Watched> ParseWatched(const std::string& json);
std::optional<Message> ParseMessage(const std::string& json);

}  // namespace cairn::notify
