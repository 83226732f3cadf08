// What `notify` in site.yaml says (docs/running/notifications.md). client/site reads it.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/workspace/workspace.h"

namespace cairn::notify {

inline constexpr std::string_view kEnded = "ended";
inline constexpr std::string_view kFailing = "failing";
inline constexpr std::string_view kFailed = "failed";
inline constexpr std::string_view kStalled = "stalled";
inline constexpr std::array kEvents = {kEnded, kFailing, kFailed, kStalled};

inline constexpr std::string_view kCommand = "command";
inline constexpr std::string_view kWebhook = "webhook";
inline constexpr std::string_view kMail = "mail";
inline constexpr std::array kChannels = {kCommand, kWebhook, kMail};

// All but the host and the port may be secret, and must not appear in any message or log.
struct Url {
  bool tls = false;
  std::string user;
  std::string password;
  std::string host;  // An IPv6 address has no brackets.
  int port = 0;
  std::string path;  // With the query.

  // Nothing unless it is an http or https URL.
  static std::optional<Url> Parse(std::string_view text);
  bool operator==(const Url&) const = default;
};

struct Settings {
  std::vector<std::string> command;
  std::optional<Url> webhook;
  std::vector<std::string> mail;
  std::string mail_from;
  std::vector<std::string> sendmail;  // Empty for the machine's.
  std::vector<std::string> events = {kEvents.begin(), kEvents.end()};
  double stall_seconds = 1800;
  double quiet_seconds = 3600;
  double timeout_seconds = 20;

  bool Has(std::string_view channel) const;
  // Whether that event is to be sent through any channel.
  bool Wants(std::string_view event) const;
  bool operator==(const Settings&) const = default;
};

// It is asked anew for each message, so that an edit needs no restart.
using SettingsReader = absl::StatusOr<Settings> (*)(const Workspace&);

}  // namespace cairn::notify
