#include "client/site/notifications.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/units.h"

namespace cairn::site {
namespace {

// It becomes an argument of sendmail, and part of a header.
bool IsMailAddress(std::string_view text) {
  const auto fits = [](unsigned char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("@._+-='%", static_cast<char>(c));
  };
  return !text.empty() && !text.starts_with('-') && std::ranges::all_of(text, fits) &&
         !text.starts_with('@') && !text.ends_with('@') && std::ranges::count(text, '@') <= 1;
}

class NotificationReader {
 public:
  using Node = experiment::Node;
  using Texts = std::vector<std::string>;

  explicit NotificationReader(const experiment::Document& document) : document_(document) {}

  absl::StatusOr<notify::Settings> Read(const Node& node) {
    const auto has_url = [](const experiment::Entry& entry) {
      return absl::StrContains(entry.key, "/");
    };
    if (!node.is_map() || std::ranges::any_of(node.entries, has_url)) {
      return document_.Error(node.line, "notify must be a map, as in {webhook: URL}, ",
                             "{mail: ADDRESS} or {command: LINE}");
    }
    CAIRN_RETURN_IF_ERROR(document_.CheckKeys(
        node, "notify",
        {"command", "webhook", "mail", "from", "sendmail", "events", "stall", "quiet", "timeout"}));
    for (const experiment::Entry& entry : node.entries) {
      if (!entry.value->is_null()) CAIRN_RETURN_IF_ERROR(Set(entry.key, *entry.value));
    }
    return settings_;
  }

 private:
  absl::Status Set(const std::string& key, const Node& node) {
    CAIRN_ASSIGN_OR_RETURN(const Texts texts, ReadTexts(key, node));
    if (key == "command") {
      settings_.command = node.is_list() ? texts : Texts{"/bin/sh", "-c", texts[0]};
    } else if (key == "sendmail") {
      settings_.sendmail = node.is_list() ? texts : Words(texts, " \t");
    } else if (key == "mail" || key == "from") {
      return SetAddresses(key, Words(texts, ", \t\n"), node.line);
    } else if (key == "events") {
      return SetEvents(Words(texts, ", \t\n"), node.line);
    } else if (key == "webhook") {
      settings_.webhook = notify::Url::Parse(absl::StripAsciiWhitespace(node.text));
      if (settings_.webhook) return absl::OkStatus();
      return document_.Error(node.line, "webhook must be one URL, as in https://HOST/PATH");
    } else {
      const double seconds = ParseSeconds(node.text).value_or(0);
      if (seconds <= 0 || seconds > 365 * 86'400) {
        return document_.Error(node.line, key, " must be a time above 0 and within a year, ",
                               "as in 90s, 30m or 2h");
      }
      (key == "stall"   ? settings_.stall_seconds
       : key == "quiet" ? settings_.quiet_seconds
                        : settings_.timeout_seconds) = seconds;
    }
    return absl::OkStatus();
  }

  absl::Status SetAddresses(const std::string& key, const Texts& addresses, uint32_t line) {
    if (!std::ranges::all_of(addresses, IsMailAddress) ||
        (key == "from" && addresses.size() != 1)) {
      return document_.Error(line, key, key == "from" ? " takes one address" : " takes addresses",
                             " without a name, as in anna@example.org");
    }
    if (key == "from") settings_.mail_from = addresses[0];
    if (key == "mail") settings_.mail = addresses;
    return absl::OkStatus();
  }

  absl::Status SetEvents(const Texts& events, uint32_t line) {
    settings_.events = events;
    for (const std::string& event : events) {
      if (std::ranges::count(notify::kEvents, event) > 0) continue;
      return document_.Error(line, "events must be among ", absl::StrJoin(notify::kEvents, ", "));
    }
    return absl::OkStatus();
  }

  // Unlike the lists in site.cc, these may span lines, and an error must not quote them.
  absl::StatusOr<Texts> ReadTexts(const std::string& key, const Node& node) const {
    Texts texts;
    for (const experiment::Entry& entry : node.AsItems()) {
      if (!entry.value->is_scalar() || absl::StrContains(entry.value->text, '\0')) {
        return document_.Error(entry.value->line, key, " must be text or a list of texts; ",
                               "put text that has braces or ': ' in quotes");
      }
      texts.push_back(entry.value->text);
    }
    if (!texts.empty() && absl::StripAsciiWhitespace(texts[0]).empty()) {
      return document_.Error(node.line, key, " is empty; fill it in or remove it");
    }
    return texts;
  }

  static Texts Words(const Texts& texts, std::string_view separators) {
    return absl::StrSplit(absl::StrJoin(texts, " "), absl::ByAnyChar(separators),
                          absl::SkipEmpty());
  }

  const experiment::Document& document_;
  notify::Settings settings_;
};

}  // namespace

absl::StatusOr<notify::Settings> ParseNotifications(const experiment::Document& document,
                                                    const experiment::Node* node) {
  return node == nullptr ? notify::Settings() : NotificationReader(document).Read(*node);
}

}  // namespace cairn::site
