// get, path and plot.
#include <algorithm>

#include "absl/strings/match.h"
#include "base/display.h"
#include "base/status.h"
#include "client/cli/json.h"
#include "client/cli/session.h"
#include "client/cli/terminal.h"
#include "client/cli/verbs.h"
#include "client/cli/wording.h"

namespace cairn::cli {
namespace {

constexpr size_t kBlockBytes = 1 << 20;

absl::Status PrintFile(const fs::path& path) {
  for (int64_t offset = 0;; offset += kBlockBytes) {
    CAIRN_ASSIGN_OR_RETURN(const std::string bytes, ReadRange(path, offset, kBlockBytes));
    Write(bytes);
    CAIRN_RETURN_IF_ERROR(Flush());
    if (bytes.size() < kBlockBytes) return absl::OkStatus();
  }
}

absl::StatusOr<v1::PlotRequest> PlotRequestFrom(const Arguments& arguments) {
  const auto& flags = arguments.plot;
  const std::string extension = fs::path(flags.output).extension();
  const bool svg = flags.svg || absl::EqualsIgnoreCase(extension, ".svg");
  if (!svg && !extension.empty() && extension != ".txt") {
    return Invalid("a plot cannot be written as ", extension, "; name the file .svg or .txt");
  }
  v1::PlotRequest request;
  request.mutable_targets()->Assign(arguments.targets.begin(), arguments.targets.end());
  request.mutable_curves()->Assign(flags.curves.begin(), flags.curves.end());
  request.set_format(svg ? v1::PLOT_FORMAT_SVG : v1::PLOT_FORMAT_TEXT);
  request.set_log_scale(flags.log_scale);
  request.set_width(flags.width);
  request.set_height(flags.height);
  if (!svg && flags.output.empty() && IsTerminal()) {
    const Screen screen = ScreenSize();
    request.set_color(UsesColor());
    if (flags.width == 0) request.set_width(std::clamp(screen.columns - 1, 30, 140));
    if (flags.height == 0) request.set_height(std::clamp(screen.rows - 2, 18, 40));
  }
  return request;
}

absl::Status PrintCurves(const Arguments& arguments) {
  CAIRN_ASSIGN_OR_RETURN(v1::GetCurvesResponse curves,
                         Session().client().GetCurves(arguments.targets));
  const std::vector<std::string>& wanted = arguments.plot.curves;
  for (v1::JobCurves& job : *curves.mutable_jobs()) {
    auto& list = *job.mutable_curves();
    const auto unwanted = [&](const v1::Curve& curve) {
      return !wanted.empty() && std::ranges::count(wanted, curve.name()) == 0;
    };
    list.erase(std::remove_if(list.begin(), list.end(), unwanted), list.end());
  }
  PrintLine(ToJson(curves));
  return absl::OkStatus();
}

}  // namespace

absl::Status Get(const Arguments& arguments) {
  Session session;
  CAIRN_ASSIGN_OR_RETURN(const v1::Output output, session.client().GetOutput(arguments.subject));
  if (arguments.json || output.path().empty()) {
    PrintLine(arguments.json ? ToJson(output, "stamp") : PlainValue(output.json()));
    return absl::OkStatus();
  }
  if (output.is_folder()) {
    return Invalid(arguments.subject, " is a folder; `cairn path ", ShellWord(arguments.subject),
                   "` says where it is");
  }
  if (session.owns_server()) {
    session.Close();  // The reader may take its time.
    return PrintFile(output.path());
  }
  return session.client().ReadOutput(arguments.subject, [](std::string_view bytes) {
    Write(bytes);
    return Flush().ok();
  });
}

absl::Status Path(const Arguments& arguments) {
  CAIRN_ASSIGN_OR_RETURN(const v1::Output output,
                         Session().client().GetOutput(arguments.subject, arguments.unfinished));
  if (output.path().empty()) {
    return Invalid(arguments.subject, " is a value, not a file; `cairn get ",
                   ShellWord(arguments.subject), "` prints it");
  }
  // A script needs the path as it is.
  PrintLine(arguments.json ? ToJson(output, "stamp")
            : IsTerminal() ? Printable(output.path())
                           : output.path());
  return absl::OkStatus();
}

absl::Status Plot(const Arguments& arguments) {
  if (arguments.json) return PrintCurves(arguments);
  CAIRN_ASSIGN_OR_RETURN(const v1::PlotRequest request, PlotRequestFrom(arguments));
  CAIRN_ASSIGN_OR_RETURN(const std::string drawing, Session().client().Plot(request));
  if (arguments.plot.output.empty()) {
    Write(drawing);
    return absl::OkStatus();
  }
  CAIRN_RETURN_IF_ERROR(WriteFile(arguments.plot.output, drawing));
  PrintLine("Wrote ", Printable(arguments.plot.output));
  return absl::OkStatus();
}

}  // namespace cairn::cli
