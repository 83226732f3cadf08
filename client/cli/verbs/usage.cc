// The verb usage shows the hours and memory that jobs asked for, and what they made of them.
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "base/display.h"
#include "base/status.h"
#include "base/units.h"
#include "client/cli/console/json.h"
#include "client/cli/console/terminal.h"
#include "client/cli/console/wording.h"
#include "client/cli/session/session.h"
#include "client/cli/verbs/verbs.h"

namespace cairn::cli {
namespace {

constexpr uint32_t kCostliestJobsShown = 20;
constexpr char kNotMeasured[] = "?";

absl::Status SetSince(const std::string& text, v1::GetUsageRequest& request) {
  if (const absl::StatusOr<double> seconds = ParseSeconds(text); seconds.ok()) {
    request.set_last_seconds(*seconds);
    return absl::OkStatus();
  }
  for (const char* format :
       {"%E4Y-%m-%d", "%E4Y-%m-%d %H:%M", "%E4Y-%m-%d%ET%H:%M", "%E4Y-%m-%d %H:%M:%E*S",
        "%E4Y-%m-%d%ET%H:%M:%E*S", "%E4Y-%m-%d%ET%H:%M:%E*S%Ez"}) {
    absl::Time time;
    if (!absl::ParseTime(format, text, absl::LocalTimeZone(), &time, nullptr)) continue;
    request.set_since_unix_seconds(absl::ToDoubleSeconds(time - absl::UnixEpoch()));
    return absl::OkStatus();
  }
  return Invalid("--since: '", text,
                 "' is neither a duration, as in 7d or 12h, nor a date, as in 2026-03-01 or "
                 "'2026-03-01 14:00'");
}

std::string Hours(double seconds) {
  const double hours = seconds / 3600;
  if (hours > 0 && hours < 0.005) return "<0.01";
  return absl::StrFormat("%.*f", hours >= 1000 ? 0 : hours >= 10 ? 1 : 2, hours);
}

// As in "~3.10 (78% of 4.00)", where only 4 of the hours were measured, and some by the job itself.
std::string DescribeUse(const v1::DeviceTime& time) {
  if (time.requested_seconds() == 0) return "";
  if (!time.has_used_seconds()) return kNotMeasured;
  const std::string measured = Hours(time.measured_seconds());
  const bool is_partial = time.measured_seconds() < 0.9999 * time.requested_seconds();
  return absl::StrFormat(
      "%s%s (%.0f%%%s)", time.estimated_seconds() > 0 ? "~" : "", Hours(time.used_seconds()),
      100 * time.used_seconds() / time.measured_seconds(), is_partial ? " of " + measured : "");
}

std::string DescribeAttempts(const v1::Cost& cost) {
  std::string text = absl::StrCat(cost.attempts());
  if (cost.failed_attempts() > 0) absl::StrAppend(&text, ", ", cost.failed_attempts(), " failed");
  if (cost.running_attempts() > 0)
    absl::StrAppend(&text, ", ", cost.running_attempts(), " running");
  return text;
}

Table CostTable(const std::string& subject) {
  return Table({subject, "GPU HOURS", "USED", "FAILED", "CPU HOURS", "USED", "FAILED", "MEMORY",
                "LONGEST", "ATTEMPTS"});
}

void AddCostRow(const std::string& name, const v1::Cost& cost, Table& table) {
  std::vector<std::string> row = {name};
  for (const v1::DeviceTime* time : {&cost.gpu(), &cost.cpu()}) {
    row.push_back(time->requested_seconds() > 0 ? Hours(time->requested_seconds()) : "");
    row.push_back(DescribeUse(*time));
    row.push_back(time->failed_seconds() > 0 ? Hours(time->failed_seconds()) : "");
  }
  row.push_back(cost.has_peak_memory_bytes() ? FormatBytes(cost.peak_memory_bytes())
                                             : kNotMeasured);
  if (cost.has_requested_memory_bytes()) {
    row.back() += " of " + FormatBytes(cost.requested_memory_bytes());
  }
  row.push_back(cost.has_longest_seconds() ? FormatSeconds(cost.longest_seconds()) : kNotMeasured);
  if (cost.has_requested_time_seconds()) {
    row.back() += " of " + FormatSeconds(cost.requested_time_seconds());
  }
  row.push_back(DescribeAttempts(cost));
  table.Add(std::move(row));
}

void PrintCostTables(const v1::GetUsageResponse& usage) {
  Table experiments = CostTable("EXPERIMENT");
  for (const v1::ExperimentCost& entry : usage.experiments()) {
    AddCostRow(Printable(entry.name()) + (entry.forgotten() ? " (forgotten)" : ""), entry.cost(),
               experiments);
  }
  if (usage.experiments_size() > 1) {
    AddCostRow(Paint("total", Style::kBold), usage.total(), experiments);
  }
  experiments.Print();

  Table outcomes = CostTable("OUTCOME");
  for (const v1::OutcomeCost& entry : usage.outcomes()) {
    AddCostRow(
        entry.outcome() == v1::OUTCOME_UNSPECIFIED ? "running" : OutcomeWords(entry.outcome()),
        entry.cost(), outcomes);
  }
  if (usage.outcomes_size() > 1) {
    PrintLine();
    outcomes.Print();
  }

  Table jobs = CostTable("JOB");
  for (const v1::JobCost& job : usage.jobs()) {
    const std::string folder = usage.experiments_size() > 1 ? job.experiment() + "/" : "";
    AddCostRow(Printable(folder + job.name()), job.cost(), jobs);
  }
  if (jobs.empty()) return;
  PrintLine();
  jobs.Print();
  if (const uint64_t left = usage.job_count() - usage.jobs_size(); left > 0) {
    PrintLine("and ", left, " more, which --all lists");
  }
}

void PrintCostNotes(const v1::GetUsageResponse& usage) {
  const v1::Cost& total = usage.total();
  std::vector<std::string> notes;
  const auto has_gap = [](const v1::DeviceTime& time) {
    return time.measured_seconds() < 0.9999 * time.requested_seconds();
  };
  if (has_gap(total.gpu()) || has_gap(total.cpu())) {
    notes.emplace_back("? is not measured, and a share is of the hours that were.");
  }
  if (total.gpu().estimated_seconds() > 0) {
    notes.emplace_back("~ rests on what a job last said of itself.");
  }
  if (total.unreported_attempts() > 0) {
    notes.push_back(absl::StrCat("No worker reported the end of ",
                                 Plural(total.unreported_attempts(), "attempt"),
                                 "; each counts until it was last known to run."));
  }
  if (usage.shared_job_count() > 0) {
    notes.push_back(absl::StrCat("Experiments share ", Plural(usage.shared_job_count(), "job"),
                                 "; each counts for all of them, and once in the total."));
  }
  if (usage.adopted_job_count() > 0) {
    notes.push_back(
        absl::StrCat("The cost of ", Plural(usage.adopted_job_count(), "result"),
                     " from colleagues or from an earlier database is not known here."));
  }
  if (!notes.empty()) PrintLine();
  for (const std::string& note : notes) PrintLine(Paint(note, Style::kDim));
}

}  // namespace

absl::Status ShowUsage(const Arguments& arguments) {
  v1::GetUsageRequest request;
  request.mutable_targets()->Assign(arguments.targets.begin(), arguments.targets.end());
  if (!arguments.since.empty()) CAIRN_RETURN_IF_ERROR(SetSince(arguments.since, request));
  if (!arguments.all) request.set_max_jobs(arguments.summary ? 0 : kCostliestJobsShown);
  CAIRN_ASSIGN_OR_RETURN(const v1::GetUsageResponse usage, Session().client().GetUsage(request));
  if (arguments.json) {
    PrintLine(ToJson(usage, arguments.summary ? "jobs" : ""));
    return absl::OkStatus();
  }
  if (usage.total().attempts() == 0) {
    PrintLine(arguments.since.empty() ? "Nothing has run." : "Nothing has run in that time.");
  }
  PrintCostTables(usage);
  PrintCostNotes(usage);
  return absl::OkStatus();
}

}  // namespace cairn::cli
