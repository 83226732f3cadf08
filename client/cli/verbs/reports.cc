// The verbs plot and table.
#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "base/display.h"
#include "base/shell_word.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/console/json.h"
#include "client/cli/console/terminal.h"
#include "client/cli/console/wording.h"
#include "client/cli/session/session.h"
#include "client/cli/verbs/verbs.h"
#include "server/report/plot.h"
#include "server/report/tensorboard.h"
#include "storage/files/digest.h"

namespace cairn::cli {
namespace {

std::string ExtensionOf(const std::string& file) {
  return absl::AsciiStrToLower(fs::path(file).extension().native());
}

absl::Status Deliver(const Arguments& arguments, std::string_view bytes) {
  if (arguments.output.empty()) {
    Write(bytes);
    return absl::OkStatus();
  }
  CAIRN_RETURN_IF_ERROR(WriteFile(arguments.output, bytes));
  PrintLine("Wrote ", Printable(arguments.output));
  return absl::OkStatus();
}

absl::StatusOr<v1::PlotFormat> PlotFormatFrom(const Arguments& arguments) {
  const std::string extension = ExtensionOf(arguments.output);
  if (extension == ".png" && arguments.plot.svg) return Invalid("--svg does not write a .png file");
  if (extension == ".png") return v1::PLOT_FORMAT_PNG;
  if (extension == ".svg" || arguments.plot.svg) return v1::PLOT_FORMAT_SVG;
  if (extension.empty() || extension == ".txt") return v1::PLOT_FORMAT_TEXT;
  return Invalid("a plot cannot be written as ", extension, "; name the file .png, .svg or .txt");
}

absl::StatusOr<v1::PlotRequest> PlotRequestFrom(const Arguments& arguments) {
  const auto& flags = arguments.plot;
  CAIRN_ASSIGN_OR_RETURN(const v1::PlotFormat format, PlotFormatFrom(arguments));
  v1::PlotRequest request;
  request.mutable_targets()->Assign(arguments.targets.begin(), arguments.targets.end());
  request.mutable_curves()->Assign(flags.curves.begin(), flags.curves.end());
  request.set_format(format);
  request.set_log_scale(flags.log_scale);
  request.set_width(flags.width);
  request.set_height(flags.height);
  if (format == v1::PLOT_FORMAT_TEXT && arguments.output.empty() && IsTerminal()) {
    const Screen screen = ScreenSize();
    request.set_color(UsesColor());
    if (flags.width == 0) request.set_width(std::clamp(screen.columns - 1, 30, 140));
    if (flags.height == 0) request.set_height(std::clamp(screen.rows - 2, 18, 40));
  }
  return request;
}

absl::StatusOr<v1::GetCurvesResponse> ChosenCurves(const Arguments& arguments) {
  CAIRN_ASSIGN_OR_RETURN(v1::GetCurvesResponse curves,
                         Session().client().GetCurves(arguments.targets));
  const std::vector<std::string>& wanted = arguments.plot.curves;
  CAIRN_RETURN_IF_ERROR(report::CheckCurveNames(wanted, curves));
  for (v1::JobCurves& job : *curves.mutable_jobs()) {
    auto& list = *job.mutable_curves();
    const auto unwanted = [&](const v1::Curve& curve) {
      return !wanted.empty() && std::ranges::count(wanted, curve.name()) == 0;
    };
    list.erase(std::remove_if(list.begin(), list.end(), unwanted), list.end());
  }
  return curves;
}

// One step of a path, whatever the labels hold.
std::string FolderName(const std::string& name) {
  constexpr size_t kLongest = 200;
  std::string escaped = absl::StrReplaceAll(Printable(name), {{"%", "%25"}, {"/", "%2F"}});
  if (escaped.size() <= kLongest) return escaped;
  return ToValidUtf8(escaped.substr(0, kLongest)) + "~" + DigestOf(name).substr(0, 8);
}

// A running TensorBoard goes on in a file where it left off, so each export is a new file.
absl::Status ReplaceEventFile(const fs::path& folder, const v1::JobCurves& job, absl::Time now) {
  constexpr std::string_view kStart = "events.out.tfevents.", kEnd = ".cairn";
  const fs::path file = folder / absl::StrCat(kStart, absl::ToUnixMicros(now), kEnd);
  CAIRN_RETURN_IF_ERROR(MakeFolders(folder));
  CAIRN_RETURN_IF_ERROR(WriteFile(file, report::EncodeEventFile(job, absl::ToUnixSeconds(now))));
  std::error_code ignored;
  for (const fs::path& other : fs::directory_iterator(folder, ignored)) {
    const std::string name = other.filename();
    if (other != file && name.starts_with(kStart) && name.ends_with(kEnd)) {
      CAIRN_RETURN_IF_ERROR(RemoveAll(other));
    }
  }
  return absl::OkStatus();
}

absl::Status ExportToTensorBoard(const Arguments& arguments) {
  CAIRN_ASSIGN_OR_RETURN(const v1::GetCurvesResponse curves, ChosenCurves(arguments));
  if (curves.jobs().empty()) {
    return absl::FailedPreconditionError(
        "there is nothing to export yet: no matching job has reported a metric");
  }
  const fs::path root = arguments.plot.tensorboard;
  const absl::Time now = absl::Now();
  for (const v1::JobCurves& job : curves.jobs()) {
    const v1::JobSummary& which = job.job();
    const fs::path folder = which.name().empty()
                                ? root / ShortId(which.id())
                                : root / FolderName(which.experiment()) / FolderName(which.name());
    CAIRN_RETURN_IF_ERROR(ReplaceEventFile(folder, job, now));
  }
  PrintLine("Wrote ", Plural(curves.jobs_size(), "run"), " for `tensorboard --logdir ",
            ShellWord(root.native()), "`");
  return absl::OkStatus();
}

// JSON is written here, from the rows, so it is TABLE_FORMAT_UNSPECIFIED to the server.
absl::StatusOr<v1::TableFormat> TableFormatFrom(const Arguments& arguments) {
  const std::map<std::string, std::pair<v1::TableFormat, std::string>> formats = {
      {"text", {v1::TABLE_FORMAT_TEXT, ".txt"}},
      {"markdown", {v1::TABLE_FORMAT_MARKDOWN, ".md"}},
      {"csv", {v1::TABLE_FORMAT_CSV, ".csv"}},
      {"latex", {v1::TABLE_FORMAT_LATEX, ".tex"}},
      {"json", {v1::TABLE_FORMAT_UNSPECIFIED, ".json"}}};
  const std::string given = arguments.json ? "json" : absl::AsciiStrToLower(arguments.table.format);
  const std::string extension = ExtensionOf(arguments.output);
  if (given.empty() && extension.empty()) return v1::TABLE_FORMAT_TEXT;
  std::vector<std::string> names;
  for (const auto& [name, format] : formats) {
    const bool chosen =
        given.empty() ? extension == format.second : given == name || "." + given == format.second;
    if (chosen) return format.first;
    names.push_back(name);
  }
  if (!given.empty()) return Invalid("there is no format '", given, "'; ", Suggest(given, names));
  return Invalid("a table cannot be written as ", extension,
                 "; name the file .txt, .md, .csv, .tex or .json, or give --format");
}

}  // namespace

absl::Status Plot(const Arguments& arguments) {
  if (!arguments.plot.tensorboard.empty()) return ExportToTensorBoard(arguments);
  if (arguments.json) {
    CAIRN_ASSIGN_OR_RETURN(const v1::GetCurvesResponse curves, ChosenCurves(arguments));
    PrintLine(ToJson(curves));
    return absl::OkStatus();
  }
  CAIRN_ASSIGN_OR_RETURN(const v1::PlotRequest request, PlotRequestFrom(arguments));
  CAIRN_ASSIGN_OR_RETURN(const std::string drawing, Session().client().Plot(request));
  return Deliver(arguments, drawing);
}

absl::Status Tabulate(const Arguments& arguments) {
  const auto& flags = arguments.table;
  CAIRN_ASSIGN_OR_RETURN(const v1::TableFormat format, TableFormatFrom(arguments));
  const bool json = format == v1::TABLE_FORMAT_UNSPECIFIED;
  if (json && flags.decimals) return Invalid("JSON keeps every digit; leave out --decimals");
  v1::GetTableRequest request;
  request.mutable_targets()->Assign(arguments.targets.begin(), arguments.targets.end());
  request.mutable_values()->Assign(flags.values.begin(), flags.values.end());
  request.mutable_maximize()->Assign(flags.maximize.begin(), flags.maximize.end());
  request.set_format(format);
  if (flags.decimals) request.set_decimals(*flags.decimals);
  CAIRN_ASSIGN_OR_RETURN(const v1::GetTableResponse table, Session().client().GetTable(request));
  return Deliver(arguments, json ? ToJson(table, "text") + "\n" : table.text());
}

}  // namespace cairn::cli
