#include "server/service/notify/channels.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"
#include "base/display.h"
#include "base/status.h"
#include "base/units.h"
#include "server/service/notify/program.h"
#include "server/service/notify/webhook.h"

namespace cairn::notify {
namespace {

// No shell reads the message: it is the command's input, and the values of variables.
Program CommandFor(const Workspace& workspace, const Settings& settings, const Message& message) {
  return {.title = "the command",
          .words = settings.command,
          .input = absl::StrCat(message.subject, "\n\n", message.body),
          .folder = workspace.root(),
          .variables = {
              "CAIRN_HOME=" + workspace.root().native(), "CAIRN_NOTIFY_EVENT=" + message.event,
              "CAIRN_NOTIFY_EXPERIMENT=" + message.experiment,
              "CAIRN_NOTIFY_SUBJECT=" + message.subject, "CAIRN_NOTIFY_ID=" + message.id}};
}

// The body goes into a block of code, where a job's text formats nothing and mentions nobody. But
// Slack reads <!channel> and links even there, and other chats would show Slack's escape &lt; as it
// is. So a character that looks like "<" takes its place.
std::string ChatBody(const Message& message) {
  const auto defused = [](std::string_view text) {
    return absl::StrReplaceAll(text, {{"<", "＜"}, {"`", "'"}});
  };
  const std::string text =
      absl::StrCat(defused(message.subject), "\n```\n", defused(message.body), "```");
  return nlohmann::json{{"text", text}}.dump();
}

// RFC 2047: whole characters in short encoded words, unless the text can stand as it is.
std::string HeaderText(std::string_view text) {
  constexpr size_t kLongestPlain = 900;
  constexpr size_t kBytesInAWord = 39;
  if (text.size() <= kLongestPlain && std::ranges::all_of(text, absl::ascii_isprint) &&
      !absl::StrContains(text, "=?")) {
    return std::string(text);
  }
  std::vector<std::string> words;
  while (!text.empty()) {
    size_t size = std::min(text.size(), kBytesInAWord);
    while (size > 1 && size < text.size() && (text[size] & 0xC0) == 0x80) --size;
    words.push_back(absl::StrCat("=?utf-8?B?", absl::Base64Escape(text.substr(0, size)), "?="));
    text.remove_prefix(size);
  }
  return absl::StrJoin(words, "\n ");
}

// RFC 2045. Unlike base64, it can be read in a plain mailbox.
std::string QuotedPrintable(std::string_view text) {
  constexpr size_t kLongestLine = 75;
  std::string encoded;
  size_t column = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto c = static_cast<unsigned char>(text[i]);
    const bool ends_a_line = text.substr(i + 1).starts_with('\n');
    const bool is_plain =
        c == '\n' || (absl::ascii_isprint(c) && c != '=' && !(c == ' ' && ends_a_line));
    const std::string piece = is_plain ? std::string(1, text[i]) : absl::StrFormat("=%02X", c);
    if (c != '\n' && column + piece.size() > kLongestLine) {
      encoded += "=\n";
      column = 0;
    }
    encoded += piece;
    column = c == '\n' ? 0 : column + piece.size();
  }
  return encoded;
}

// The recipients are arguments, so nothing in the text can add one.
Program MailFor(const Workspace& workspace, const Settings& settings, const Message& message) {
  constexpr char kUsualSendmail[] = "/usr/sbin/sendmail";  // Most users' PATH lacks its folder.
  Program program = {.title = "sendmail", .words = settings.sendmail, .folder = workspace.root()};
  if (program.words.empty()) {
    program.words.emplace_back(access(kUsualSendmail, X_OK) == 0 ? kUsualSendmail : "sendmail");
  }
  program.words.emplace_back("-i");
  if (!settings.mail_from.empty()) {
    program.words.insert(program.words.end(), {"-f", settings.mail_from});
    program.input = absl::StrCat("From: ", settings.mail_from, "\n");
  }
  program.words.emplace_back("--");
  program.words.insert(program.words.end(), settings.mail.begin(), settings.mail.end());
  const absl::Time time = absl::UnixEpoch() + absl::Seconds(message.unix_seconds);
  absl::StrAppend(&program.input, "To: ", absl::StrJoin(settings.mail, ",\n "),
                  "\nSubject: ", HeaderText("[cairn] " + message.subject),
                  "\nDate: ", absl::FormatTime(absl::RFC1123_full, time, absl::LocalTimeZone()),
                  "\nMessage-ID: <", message.id, "@", HostName(), ">\n",
                  "Auto-Submitted: auto-generated\n"
                  "MIME-Version: 1.0\n"
                  "Content-Type: text/plain; charset=utf-8\n"
                  "Content-Transfer-Encoding: quoted-printable\n\n",
                  QuotedPrintable(message.body));
  return program;
}

}  // namespace

absl::Status Send(std::string_view channel, const Workspace& workspace, const Settings& settings,
                  const Message& message, absl::FunctionRef<bool()> give_up) {
  const auto start = std::chrono::steady_clock::now();
  const auto is_late = [&] {
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    return taken.count() > settings.timeout_seconds;
  };
  const auto stop = [&] { return give_up() || is_late(); };
  const absl::Status status =
      channel == kWebhook ? PostJson(*settings.webhook, message.id, ChatBody(message), stop)
      : channel == kMail  ? RunProgram(MailFor(workspace, settings, message), stop)
                          : RunProgram(CommandFor(workspace, settings, message), stop);
  if (absl::IsCancelled(status) && is_late()) {
    return absl::DeadlineExceededError(absl::StrCat("it took longer than ",
                                                    FormatSeconds(settings.timeout_seconds),
                                                    ", the `timeout` under `notify` in site.yaml"));
  }
  const bool lacks_sendmail = channel == kMail && absl::IsNotFound(status);
  return {status.code(),
          absl::StrCat(Printable(status.message()),
                       lacks_sendmail ? "; name such a program as `sendmail` in site.yaml" : "")};
}

}  // namespace cairn::notify
