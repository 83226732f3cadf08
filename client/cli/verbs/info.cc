// The verbs that describe single jobs: info, why and diff.
#include <ctime>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/display.h"
#include "base/status.h"
#include "base/units.h"
#include "client/cli/console/histogram.h"
#include "client/cli/console/json.h"
#include "client/cli/console/terminal.h"
#include "client/cli/console/wording.h"
#include "client/cli/session/session.h"
#include "client/cli/verbs/verbs.h"

namespace cairn::cli {
namespace {

constexpr int kPartsShown = 5;

void PrintHeading(std::string_view title) { PrintLine("\n", Paint(title, Style::kBold)); }

std::string Headline(const v1::JobSummary& job) {
  return absl::StrCat(Paint(NameOf(job, true), Style::kBold), ": ", PaintedState(job.state()),
                      job.stale() ? Paint(", but stale", Style::kYellow) : "");
}

std::string DescribeNeeds(const v1::GetJobResponse& job) {
  const v1::Needs& needs = job.needs();
  std::vector<std::string> parts = {absl::StrCat("cpu ", std::max(needs.cpu(), 1U))};
  const auto add = [&](bool present, std::string_view name, const auto& value) {
    if (present) parts.push_back(absl::StrCat(name, " ", value));
  };
  add(needs.memory_bytes() > 0, "mem", FormatBytes(needs.memory_bytes()));
  add(needs.gpu() > 0, "gpu", needs.gpu_share() > 0 ? needs.gpu_share() : needs.gpu());
  add(needs.gpu_memory_bytes() > 0, "gpu_mem", FormatBytes(needs.gpu_memory_bytes()));
  add(needs.nodes() > 1, "nodes", needs.nodes());
  add(needs.time_seconds() > 0, "time", FormatSeconds(needs.time_seconds()));
  add(needs.min_time_seconds() > 0, "min_time", FormatSeconds(needs.min_time_seconds()));
  add(needs.silence_seconds() > 0, "silence", FormatSeconds(needs.silence_seconds()));
  add(!needs.labels().empty(), "labels", Printable(absl::StrJoin(needs.labels(), " ")));
  add(needs.stage(), "stage", "true");
  add(job.ranks() > 1, "ranks", job.ranks());
  add(job.retries() > 0, "retries", job.retries());
  add(job.priority() != 0, "priority", job.priority());
  return absl::StrJoin(parts, ", ");
}

std::string LocalTime(double unix_seconds) {
  const auto seconds = static_cast<time_t>(unix_seconds);
  std::tm parts{};
  std::string text(32, '\0');
  if (localtime_r(&seconds, &parts) == nullptr) return "";
  text.resize(std::strftime(text.data(), text.size(), "%Y-%m-%d %H:%M:%S", &parts));
  return text;
}

void PrintFacts(const v1::GetJobResponse& job) {
  const v1::JobSummary& summary = job.summary();
  Table facts;
  const auto add = [&](std::string_view name, const std::string& value) {
    if (!value.empty()) facts.Add({Paint(name, Style::kDim), value});
  };
  add(summary.state() == v1::JOB_STATE_FAILED ? "cause" : "note", Printable(summary.detail()));
  add("warning", DescribeWarning(summary));
  add("progress", DescribeProgress(summary.progress()));
  add("usage", DescribeUsage(job.usage()));
  add("kind", Printable(summary.kind()));
  add("id", Printable(summary.id()));
  std::vector<std::string> others(job.names().begin(), job.names().end());
  std::erase(others, AddressOf(summary));
  add("also named", Shorten(Printable(absl::StrJoin(others, ", ")), 400));
  add("needs", DescribeNeeds(job));
  add("code", Printable(job.code_path()));
  if (job.has_environment()) {
    add("environment",
        Printable(absl::StrCat(job.environment().path(), ", id ", job.environment().id())));
  }
  if (const v1::Software& software = job.software(); !software.type().empty()) {
    add("ran in", Printable(absl::StrCat(software.type(), " ", software.path(), ", digest ",
                                         software.digest())));
  }
  for (const v1::Python& python : job.software().pythons()) {
    add("python", Printable(absl::StrCat(python.version(), " at ", python.interpreter(), ", with ",
                                         Plural(python.packages_size(), "package"))));
  }
  if (!job.attempts().empty()) {
    const v1::Attempt& last = *job.attempts().rbegin();
    const auto path = [](std::string* text, const v1::SourceFile& file) { *text += file.path(); };
    add("ran", Shorten(Printable(absl::StrJoin(last.sources(), ", ", path)), 400));
    add("folder", Printable(last.path()));
  }
  facts.Print("  ");
}

void PrintAttempts(const v1::GetJobResponse& job) {
  Table table({"#", "OUTCOME", "STARTED", "TOOK", "CPU", "MEMORY", "WORKER", ""});
  for (const v1::Attempt& attempt : job.attempts()) {
    table.Add({absl::StrCat(attempt.number()), OutcomeWords(attempt.outcome()),
               LocalTime(attempt.started_unix_seconds()), FormatSeconds(attempt.seconds()),
               attempt.cpu_seconds() > 0 ? FormatSeconds(attempt.cpu_seconds()) : "",
               attempt.peak_memory_bytes() > 0 ? FormatBytes(attempt.peak_memory_bytes()) : "",
               Printable(absl::StrJoin(attempt.workers(), ", ")), Printable(attempt.message())});
  }
  if (!table.empty()) PrintHeading("Attempts");
  table.Print("  ");
}

std::string DescribeOutput(const v1::Output& output) {
  if (output.path().empty()) return DescribeValue(output.json());
  if (output.removed()) return "removed";
  return absl::StrCat(output.is_folder() ? "folder, " : "file, ", FormatBytes(output.size_bytes()));
}

void PrintOutputs(const v1::GetJobResponse& job) {
  Table table;
  const auto& outputs = job.outputs();
  for (int begin = 0, end = 0; begin < outputs.size(); begin = end) {
    // Parts, such as a checkpoint for each epoch, take one line if they are many.
    const std::string& name = outputs[begin].name();
    const std::string stem = name.substr(0, name.find('.')) + ".";
    for (end = begin + 1; end < outputs.size() && outputs[end].name().starts_with(stem);) ++end;
    if (end - begin > kPartsShown) {
      table.Add(
          {Printable(stem + "KEY"), absl::StrCat(end - begin, " parts, from ", Printable(name),
                                                 " to ", Printable(outputs[end - 1].name()))});
      continue;
    }
    for (int i = begin; i < end; ++i) {
      std::vector<std::string> lines = DrawHistogram(outputs[i].json());
      if (lines.empty()) lines = {DescribeOutput(outputs[i])};
      std::string label = Printable(outputs[i].name());
      for (std::string& line : lines) table.Add({std::exchange(label, ""), std::move(line)});
    }
  }
  if (!table.empty()) PrintHeading("Outputs");
  table.Print("  ");
}

std::string Side(const std::string& json) {
  if (json.empty()) return Paint("(absent)", Style::kDim);
  return Printable(json);
}

}  // namespace

absl::Status Info(const Arguments& arguments) {
  CAIRN_ASSIGN_OR_RETURN(const v1::GetJobResponse job,
                         Session().client().GetJob(arguments.subject));
  if (arguments.json) {
    PrintLine(ToJson(job));
    return absl::OkStatus();
  }
  PrintLine(Headline(job.summary()));
  PrintFacts(job);
  Table scores;
  for (const v1::Point& point : job.latest()) {
    scores.Add({Printable(point.curve()), FormatNumber(point.value()),
                Paint(absl::StrCat("at ", point.step()), Style::kDim)});
  }
  if (!scores.empty()) PrintHeading("Latest scores");
  scores.Print("  ");
  if (const std::string params = AsYaml(job.params_json(), "  "); !params.empty()) {
    PrintHeading("Parameters");
    Write(params);
  }
  PrintOutputs(job);
  PrintAttempts(job);
  if (!job.log_tail().empty()) {
    PrintHeading("End of the log");
    Write(Indent(job.log_tail(), "  | "));
  }
  return absl::OkStatus();
}

absl::Status Why(const Arguments& arguments) {
  CAIRN_ASSIGN_OR_RETURN(const v1::ExplainResponse why,
                         Session().client().Explain(arguments.subject));
  if (arguments.json) {
    PrintLine(ToJson(why));
    return absl::OkStatus();
  }
  PrintLine(Headline(why.job()));
  for (const std::string& reason : why.reasons()) Write(Indent(reason, "  "));
  return absl::OkStatus();
}

absl::Status Diff(const Arguments& arguments) {
  CAIRN_ASSIGN_OR_RETURN(const v1::DiffResponse diff,
                         Session().client().Diff(arguments.subject, arguments.other));
  if (arguments.json) {
    PrintLine(ToJson(diff));
    return absl::OkStatus();
  }
  PrintLine(Paint("- " + NameOf(diff.first(), true), Style::kRed), "  ",
            ShortId(diff.first().id()));
  PrintLine(Paint("+ " + NameOf(diff.second(), true), Style::kGreen), "  ",
            ShortId(diff.second().id()));
  if (diff.differences().empty()) PrintLine("They do not differ.");
  for (const v1::Difference& difference : diff.differences()) {
    PrintLine(Paint(Printable(difference.field()), Style::kBold),
              difference.hashed() ? "" : Paint("  (does not count in the id)", Style::kDim));
    PrintLine(Paint("  - ", Style::kRed), Side(difference.first()));
    PrintLine(Paint("  + ", Style::kGreen), Side(difference.second()));
  }
  return absl::OkStatus();
}

}  // namespace cairn::cli
