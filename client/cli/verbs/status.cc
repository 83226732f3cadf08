// The verbs status and plan, which both list jobs.
#include "base/status.h"

#include <algorithm>
#include <set>

#include "absl/hash/hash.h"
#include "base/display.h"
#include "base/text.h"
#include "base/units.h"
#include "client/cli/console/json.h"
#include "client/cli/console/terminal.h"
#include "client/cli/console/wording.h"
#include "client/cli/session/session.h"
#include "client/cli/verbs/verbs.h"
#include "client/experiment/experiment_file.h"

namespace cairn::cli {
namespace {

constexpr size_t kRowsOnTerminal = 200;

absl::StatusOr<v1::JobState> ParseState(const std::string& word) {
  std::vector<std::string> words;
  for (int state = v1::JOB_STATE_WAITING; state <= v1::JobState_MAX; ++state) {
    words.push_back(StateWord(static_cast<v1::JobState>(state)));
    if (words.back() == word) return static_cast<v1::JobState>(state);
  }
  return Invalid("--state: there is no state '", word, "'; ", Suggest(word, words));
}

std::string DetailOf(const v1::JobSummary& job) {
  std::string detail = job.stale() ? Paint("stale", Style::kYellow) : "";
  const bool running = job.state() == v1::JOB_STATE_RUNNING;
  for (const std::string& part :
       {running ? FormatSeconds(job.seconds()) : "", DescribeWarning(job), DescribeRunning(job),
        DescribeValues(job), Printable(job.detail())}) {
    if (!part.empty()) absl::StrAppend(&detail, detail.empty() ? "" : "  ", part);
  }
  return detail;
}

int Urgency(const v1::JobSummary& job) {
  if (job.state() == v1::JOB_STATE_FAILED) return 0;
  if (job.state() == v1::JOB_STATE_RUNNING || job.stale()) return 1;
  return job.state() == v1::JOB_STATE_DONE ? 3 : 2;
}

// Takes a list piece by piece, and prints it as JSON or as a table.
class Listing {
 public:
  explicit Listing(const Arguments& arguments) : arguments_(arguments) {}

  template <typename Piece>
  bool Take(const Piece& piece) {
    if (head_.empty()) {
      head_ = ToJson(piece, "jobs");
      counts_ = piece.counts();
      progress_hash_ = absl::HashOf(DescribeCounts(counts_));
    }
    notes_.MergeFrom(piece.notes());
    if (arguments_.summary) return true;
    for (const v1::JobSummary& job : piece.jobs()) {
      progress_hash_ = absl::HashOf(progress_hash_, job.state(), job.attempts(),
                                    job.progress().done(), job.warning().empty());
      if (arguments_.json) {
        absl::StrAppend(&json_, json_.empty() ? "\n" : ",\n", ToJson(job));
      } else {
        jobs_.push_back(job);
      }
    }
    return true;
  }

  // A hash that changes when a job moves on, but not as time merely passes.
  size_t progress_hash() const { return progress_hash_; }

  void Print(size_t rows_on_terminal = kRowsOnTerminal) {
    if (arguments_.json) {
      head_.pop_back();
      Write(head_);
      if (!arguments_.summary) Write(R"(, "jobs": [)");
      Write(json_);
      PrintLine(arguments_.summary ? "}" : "]}");
      return;
    }
    WarnOf(notes_);
    PrintTable(rows_on_terminal);
    PrintLine(DescribeCounts(counts_));
  }

 private:
  void PrintTable(size_t rows_on_terminal) {
    const size_t all = jobs_.size();
    if (IsTerminal() && !arguments_.all && all > rows_on_terminal) {
      std::ranges::stable_sort(jobs_, {}, Urgency);
      jobs_.resize(rows_on_terminal);
    }
    std::set<std::string_view> experiments;
    for (const v1::JobSummary& job : jobs_) experiments.insert(job.experiment());
    Table table({"JOB", "STATE", "KIND", "ID", "ATTEMPTS", ""});
    for (const v1::JobSummary& job : jobs_) {
      table.Add({NameOf(job, experiments.size() > 1), PaintedState(job.state()),
                 Printable(job.kind()), Paint(ShortId(job.id()), Style::kDim),
                 job.attempts() > 1 ? absl::StrCat(job.attempts()) : "", DetailOf(job)});
    }
    const std::vector<std::string> lines = table.Lines();
    const int columns = ScreenSize().columns;
    for (size_t i = 0; i < lines.size(); ++i) {
      // Scores may be cut off, since `info` has them; a cause or a reason may not.
      const bool cut = IsTerminal() && i > 0 && jobs_[i - 1].state() == v1::JOB_STATE_RUNNING;
      PrintLine(cut ? Shorten(lines[i], columns) : lines[i]);
    }
    if (jobs_.size() < all) PrintLine("and ", all - jobs_.size(), " more, which --all lists");
  }

  const Arguments& arguments_;
  std::string head_;  // JSON.
  std::string json_;
  size_t progress_hash_ = 0;
  Counts counts_;
  Notes notes_;
  std::vector<v1::JobSummary> jobs_;
};

// One look at the jobs. The database is not held while it is shown.
struct Snapshot {
  Listing listing;
  uint64_t pending = 0;
  std::string alarm;
  std::string footnote;
};

absl::StatusOr<Snapshot> Look(const Arguments& arguments, const v1::GetStatusRequest& request) {
  Session session;
  Snapshot snapshot = {Listing(arguments)};
  CAIRN_RETURN_IF_ERROR(
      session.client().GetStatus(request, [&](const v1::GetStatusResponse& piece) {
        snapshot.alarm += piece.alarm();
        snapshot.pending += CountOf(piece.counts(), {v1::JOB_STATE_READY, v1::JOB_STATE_RUNNING});
        return snapshot.listing.Take(piece);
      }));
  if (session.is_scratch()) {
    snapshot.footnote =
        absl::StrCat("There is no workspace at ", session.workspace().root().native(),
                     " yet; `cairn run FILE` makes one.");
  } else if (session.owns_server() && snapshot.pending > 0) {
    snapshot.footnote = "No server is running, so no job will start.";
  }
  return snapshot;
}

}  // namespace

absl::Status Status(const Arguments& arguments) {
  v1::GetStatusRequest request;
  request.mutable_targets()->Assign(arguments.targets.begin(), arguments.targets.end());
  request.set_summary(arguments.summary);
  request.set_with_values(arguments.values);
  for (const std::string& word : arguments.states) {
    CAIRN_ASSIGN_OR_RETURN(const v1::JobState state, ParseState(word));
    request.add_states(state);
  }
  const bool redraws = arguments.watch && IsTerminal() && !arguments.json;
  for (std::optional<size_t> shown;;) {
    const auto start = std::chrono::steady_clock::now();
    CAIRN_ASSIGN_OR_RETURN(Snapshot snapshot, Look(arguments, request));
    if (redraws) Write("\x1b[H\x1b[J");
    if (redraws || shown != snapshot.listing.progress_hash()) {
      shown = snapshot.listing.progress_hash();
      snapshot.listing.Print(redraws ? std::max(ScreenSize().rows - 6, 3) : kRowsOnTerminal);
      if (!arguments.json && !snapshot.footnote.empty()) PrintLine(Printable(snapshot.footnote));
      CAIRN_RETURN_IF_ERROR(Flush());
      if (!snapshot.alarm.empty()) Warn(snapshot.alarm);
    }
    if (!arguments.watch || snapshot.pending == 0) return absl::OkStatus();
    // A large workspace is asked less often.
    std::this_thread::sleep_for(std::chrono::seconds(1) +
                                4 * (std::chrono::steady_clock::now() - start));
  }
}

absl::Status Plan(const Arguments& arguments) {
  CAIRN_ASSIGN_OR_RETURN(const auto file,
                         experiment::ExperimentFile::Load(arguments.subject, arguments.overrides));
  Session session;
  Listing listing(arguments);
  CAIRN_RETURN_IF_ERROR(
      session.client().Plan([&](const auto& take) { return file.Expand(take); },
                            [&](const v1::PlanResponse& piece) { return listing.Take(piece); }));
  listing.Print();
  return absl::OkStatus();
}

}  // namespace cairn::cli
