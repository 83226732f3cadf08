#include "client/cli/console/monitor.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "base/display.h"
#include "base/shell_word.h"
#include "base/units.h"
#include "client/cli/console/terminal.h"
#include "client/cli/console/wording.h"

namespace cairn::cli {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr uint64_t kJobsListed = 200;  // Of a larger experiment only the counts are logged.
constexpr size_t kFailuresWithLog = 5;
constexpr size_t kFailuresListed = 25;
constexpr size_t kLogLines = 15;
constexpr int kWidestName = 40;

std::string Bar(double fraction, int width) {
  const int filled = fraction > 0 ? static_cast<int>(std::min(fraction, 1.0) * width) : 0;
  std::string done;
  std::string rest;
  for (int i = 0; i < width; ++i) i < filled ? done += "━" : rest += "─";
  return Paint(done, Style::kCyan) + Paint(rest, Style::kDim);
}

// A clock that ticks once a second shows no tenths.
std::string WholeSeconds(double seconds) {
  return seconds < 10 ? absl::StrCat(static_cast<int>(seconds), "s") : FormatSeconds(seconds);
}

std::vector<std::string> BreakAtSpaces(const std::string& text, int columns) {
  std::vector<std::string> lines;
  for (const std::string_view word : absl::StrSplit(text, ' ', absl::SkipEmpty())) {
    if (lines.empty() || Columns(lines.back()) + 1 + Columns(word) > columns) {
      lines.emplace_back(word);
    } else {
      absl::StrAppend(&lines.back(), " ", word);
    }
  }
  return lines;
}

std::string LogEnd(std::string_view log) {
  if (log.empty()) return "";
  const std::string indented = Indent(log, "  | ");
  const std::vector<std::string_view> lines = absl::StrSplit(indented, '\n', absl::SkipEmpty());
  std::string text;
  for (size_t i = lines.size() - std::min(lines.size(), kLogLines); i < lines.size(); ++i) {
    absl::StrAppend(&text, Shorten(lines[i], 400), "\n");
  }
  return text;
}

}  // namespace

Monitor::Monitor(client::Client& client, Options options)
    : client_(client), options_(std::move(options)), live_(IsTerminal() && !options_.quiet) {
  if (!live_) return;
  ticker_ = std::thread([this] {
    std::unique_lock lock(mutex_);
    while (!woken_.wait_for(lock, std::chrono::seconds(1), [&] { return finished_; })) Draw();
  });
}

void Monitor::Update(const v1::WatchResponse& reply) {
  for (const v1::JobSummary& job : reply.changed()) {
    if (job.state() == v1::JOB_STATE_FAILED) ShowFailure(job);
  }
  const bool many = TotalOf(reply.counts()) > kJobsListed;
  const bool first = !std::exchange(updated_, true);
  const int widest = first && !many && !options_.quiet ? WidestName() : 0;
  const std::lock_guard lock(mutex_);
  name_width_ = std::clamp(widest, name_width_, kWidestName);
  if (!reply.alarm().empty() && reply.alarm() != last_.alarm()) {
    Complain("cairn: " + Indent(reply.alarm(), ""));
  }
  if (!reply.stuck().empty() && reply.stuck() != last_.stuck() && !live_) {
    Complain("cairn: " + Indent(reply.stuck(), ""));
  }
  last_ = reply;
  last_time_ = Clock::now();
  if (options_.quiet) return;
  if (!many) {
    for (const v1::JobSummary& job : reply.changed()) ShowChange(job);
  }
  live_ ? Draw() : LogProgress(reply, many);
  if (!live_) LogWarnings(reply);
  Flush().IgnoreError();  // The jobs matter more than their display; main reports it in the end.
}

void Monitor::ShowFailure(const v1::JobSummary& job) {
  if (!failures_.insert(absl::StrCat(job.id(), " ", job.attempts())).second) return;
  std::string text;
  if (failures_.size() <= kFailuresListed) {
    text = absl::StrCat(isatty(STDERR_FILENO) == 1 ? PaintedState(job.state()) : "failed", "   ",
                        NameOf(job, options_.with_experiment), ": ", Printable(job.detail()), "\n");
  } else if (failures_.size() == kFailuresListed + 1) {
    text = "More jobs failed; `cairn status --state failed` lists them all.\n";
  }
  if (failures_.size() <= kFailuresWithLog) {
    const absl::StatusOr<v1::GetJobResponse> whole = client_.GetJob(AddressOf(job));
    if (whole.ok() && !whole->log_tail().empty()) {
      absl::StrAppend(&text, LogEnd(whole->log_tail()), "  The whole log: cairn logs ",
                      ShellWord(AddressOf(job)), "\n");
    }
  }
  const std::lock_guard lock(mutex_);
  if (!text.empty()) Complain(text);
}

void Monitor::Finish() {
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(finished_, true)) return;
    Erase();
    if (live_) Flush().IgnoreError();
  }
  woken_.notify_all();
  if (ticker_.joinable()) ticker_.join();
}

int Monitor::WidestName() {
  v1::GetStatusRequest request;
  request.mutable_targets()->Assign(options_.targets.begin(), options_.targets.end());
  const v1::GetStatusResponse status = client_.GetStatus(request).value_or(v1::GetStatusResponse());
  int widest = 0;
  for (const v1::JobSummary& job : status.jobs()) {
    widest = std::max(widest, Columns(NameOf(job, options_.with_experiment)));
  }
  return widest;
}

void Monitor::Say(const std::string& text) {
  Erase();
  PrintLine(text);
}

void Monitor::Complain(const std::string& text) {
  Erase();
  Flush().IgnoreError();
  WriteError(text);
}

void Monitor::SayEvent(std::string_view word, const v1::JobSummary& job, std::string_view detail) {
  const std::string name = NameOf(job, options_.with_experiment);
  name_width_ = std::clamp(Columns(name), name_width_, kWidestName);
  Say(absl::StrCat(Pad(word, 8), " ", detail.empty() ? name : Pad(name, name_width_) + "  ",
                   detail));
}

// An attempt that a worker hands back keeps its number, and is announced only once.
void Monitor::ShowStart(const v1::JobSummary& job) {
  uint32_t& shown = attempts_shown_[AddressOf(job) + job.id()];
  if (std::exchange(shown, job.attempts()) == job.attempts()) return;
  const std::string again = job.attempts() > 1 ? absl::StrCat("attempt ", job.attempts()) : "";
  if (!live_ || !again.empty()) SayEvent("started", job, again);
}

void Monitor::ShowChange(const v1::JobSummary& job) {
  const std::string address = AddressOf(job);
  if (job.state() == v1::JOB_STATE_RUNNING) {
    reported_[address] = {.time = Clock::now()};
    ShowStart(job);
    return;
  }
  reported_.erase(address);
  if (job.state() == v1::JOB_STATE_READY && job.attempts() == 0) return;  // It was handed back.
  if (job.state() == v1::JOB_STATE_DONE) {
    SayEvent(PaintedState(job.state()), job, Paint(FormatSeconds(job.seconds()), Style::kDim));
  } else if (job.state() != v1::JOB_STATE_FAILED) {
    SayEvent(PaintedState(job.state()), job, Printable(job.detail()));
  }
}

// A warning is logged once for as long as it lasts, although its text changes with time.
void Monitor::LogWarnings(const v1::WatchResponse& reply) {
  const std::set<std::string> earlier = std::exchange(warned_, {});
  for (const v1::JobSummary& job : reply.running()) {
    if (job.warning().empty()) continue;
    warned_.insert(AddressOf(job));
    if (!earlier.contains(AddressOf(job))) SayEvent("warning", job, DescribeWarning(job));
  }
}

// A line for each new step, but at most one in two seconds for a job, and one a minute within a
// step.
void Monitor::LogProgress(const v1::WatchResponse& reply, bool many) {
  const Clock::time_point now = Clock::now();
  if (many) {
    std::string text = DescribeCounts(reply.counts());
    if (reply.settled() || text == counts_reported_.text ||
        now - counts_reported_.time < Seconds{5}) {
      return;
    }
    Say(text);
    counts_reported_ = {.time = now, .text = std::move(text)};
    return;
  }
  for (const v1::JobSummary& job : reply.running()) {
    const auto [entry, unseen] = reported_.try_emplace(AddressOf(job), Reported{.time = now});
    if (unseen) ShowStart(job);
    Reported& reported = entry->second;
    std::string text = DescribeRunning(job);
    const double step = job.latest().empty() ? std::floor(job.progress().done())
                                             : static_cast<double>(job.latest(0).step());
    if (text == reported.text || now - reported.time < Seconds{step == reported.step ? 60 : 2})
      continue;
    SayEvent("running", job, text);
    reported = {now, step, std::move(text)};
  }
}

void Monitor::Erase() {
  if (drawn_lines_ > 0) Write(absl::StrCat("\r\x1b[", std::exchange(drawn_lines_, 0), "A\x1b[J"));
}

void Monitor::Draw() {
  if (finished_ || last_.counts().empty()) return;
  const Screen screen = ScreenSize();
  const double since_reply = Seconds(Clock::now() - last_time_).count();
  const size_t room = std::clamp(screen.rows - 5, 0, 20);
  std::vector<std::string> lines;
  int width = 0;
  for (const v1::JobSummary& job : last_.running()) {
    width = std::clamp(Columns(NameOf(job, options_.with_experiment)), std::max(width, name_width_),
                       kWidestName);
  }
  uint64_t shown = 0;
  for (const v1::JobSummary& job : last_.running()) {
    if (lines.size() + 2 > room) break;
    ++shown;
    const v1::Progress& progress = job.progress();
    const std::string bar = progress.total() > 0 && screen.columns >= width + 72
                                ? Bar(progress.done() / progress.total(), 10) + " "
                                : "";
    lines.push_back(absl::StrCat(
        Pad(PaintedState(job.state()), 8), " ", Pad(NameOf(job, options_.with_experiment), width),
        "  ", Paint(Pad(WholeSeconds(job.seconds() + since_reply), 7), Style::kDim), bar,
        DescribeProgress(progress)));
    if (!job.latest().empty()) lines.push_back(Pad("", 9) + DescribePoints(job.latest()));
    if (!job.warning().empty()) lines.push_back(Pad("", 9) + DescribeWarning(job));
  }
  if (const uint64_t running = CountOf(last_.counts(), {v1::JOB_STATE_RUNNING}); running > shown) {
    lines.push_back(absl::StrCat(Pad("", 9), "and ", running - shown, " more"));
  }
  // This message ends with the remedy, so it is wrapped and not cut off.
  for (const std::string& line : BreakAtSpaces(Printable(last_.stuck()), screen.columns - 1)) {
    lines.push_back(Paint(line, Style::kYellow));
  }
  const auto done = static_cast<double>(CountOf(last_.counts(), {v1::JOB_STATE_DONE}));
  lines.push_back(
      absl::StrCat(Bar(done / static_cast<double>(TotalOf(last_.counts())), 8), " ",
                   DescribeCounts(last_.counts()), "  ",
                   Paint(WholeSeconds(Seconds(Clock::now() - start_).count()), Style::kDim)));
  Erase();
  // A line that wrapped would throw off the count of lines to erase.
  for (const std::string& line : lines) PrintLine(Shorten(line, screen.columns - 1));
  drawn_lines_ = static_cast<int>(lines.size());
  Flush().IgnoreError();
}

}  // namespace cairn::cli
