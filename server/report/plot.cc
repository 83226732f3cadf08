#include "server/report/plot.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/curves.h"
#include "base/display.h"
#include "base/status.h"
#include "base/text.h"
#include "server/report/canvas.h"

namespace cairn::report {
namespace {

constexpr std::string_view kLearningRate = "learning_rate";
constexpr std::string_view kGradientNorm = "update/gradient_norm";

struct Size {
  uint32_t usual;
  uint32_t least;
  uint32_t most;
};

absl::StatusOr<int> Choose(uint32_t given, Size size, std::string_view what) {
  if (given == 0) given = size.usual;
  if (given >= size.least && given <= size.most) return given;
  return Invalid("this plot's ", what, " must be from ", size.least, " to ", size.most, ", not ",
                 given);
}

std::string NameOf(const v1::JobSummary& job, bool with_experiment) {
  if (job.name().empty()) return job.id().substr(0, 12);
  if (!with_experiment || job.experiment().empty()) return job.name();
  return absl::StrCat(job.experiment(), "/", job.name());
}

Chart MakeChart(const v1::PlotRequest& request, const v1::GetCurvesResponse& curves) {
  std::set<std::string> experiments;
  std::set<std::string> units;
  bool has_scores = false;  // If not, the first epoch is still running.
  for (const v1::JobCurves& job : curves.jobs()) {
    experiments.insert(job.job().experiment());
    for (const v1::Curve& curve : job.curves())
      has_scores = has_scores || !curve.name().starts_with(kUpdateCurves);
  }
  const bool overlaid = curves.jobs_size() > 1;
  Panel scores = {.title = request.log_scale() ? "scores (log scale)" : "scores",
                  .logarithmic = request.log_scale()};
  Panel rates = {.title = "learning rate"};
  for (const v1::JobCurves& job : curves.jobs()) {
    // A job's learning rate looks like its first score.
    const size_t first_style = std::max(scores.series.size(), rates.series.size());
    for (const v1::Curve& curve : job.curves()) {
      const size_t length = std::min(curve.steps_size(), curve.values_size());
      // The trainer's counts of sequences would flatten the losses beside them.
      const bool is_count =
          curve.name() == "train_left_out" ||
          (curve.name().starts_with("dev_") && curve.name().ends_with("_left_out"));
      const bool counts_updates = curve.name().starts_with(kUpdateCurves);
      const bool wanted =
          request.curves().empty()
              ? !is_count && counts_updates != has_scores && curve.name() != kGradientNorm
              : std::ranges::count(request.curves(), curve.name()) > 0;
      if (length == 0 || !wanted) continue;
      units.insert(counts_updates ? "update" : job.step_unit().empty() ? "step" : job.step_unit());
      const bool is_rate = absl::StripPrefix(curve.name(), kUpdateCurves) == kLearningRate;
      Panel& panel = is_rate ? rates : scores;
      std::string label = curve.name();
      if (overlaid) {
        label = absl::StrCat(NameOf(job.job(), experiments.size() > 1), is_rate ? "" : " " + label);
      }
      Series series = {.label = Printable(label),
                       .steps = {curve.steps().data(), length},
                       .values = {curve.values().data(), length},
                       .style = static_cast<int>(is_rate ? first_style : scores.series.size())};
      series.summary = is_rate ? absl::StrCat("last ", FormatNumber(series.values.back()))
                               : Summarize(series, panel.logarithmic);
      panel.series.push_back(std::move(series));
    }
  }
  Chart chart = {.step_unit = Printable(absl::StrJoin(units, " or "))};
  for (Panel* panel : {&scores, &rates}) {
    if (!panel->series.empty()) chart.panels.push_back(std::move(*panel));
  }
  if (chart.panels.empty()) return chart;
  chart.title = Printable(
      overlaid ? absl::StrCat(absl::StrJoin(experiments, ", "), ": ", curves.jobs_size(), " jobs")
               : NameOf(curves.jobs(0).job(), /*with_experiment=*/true));
  return chart;
}

}  // namespace

absl::Status CheckCurveNames(const std::vector<std::string>& wanted,
                             const v1::GetCurvesResponse& curves) {
  std::set<std::string> names;
  for (const v1::JobCurves& job : curves.jobs()) {
    for (const v1::Curve& curve : job.curves()) names.insert(curve.name());
  }
  for (const std::string& name : wanted) {
    if (names.empty() || names.contains(name)) continue;
    return Invalid("there is no curve '", name, "'; ", Suggest(name, {names.begin(), names.end()}));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> RenderPlot(const v1::PlotRequest& request,
                                       const v1::GetCurvesResponse& curves) {
  const MakeCanvas canvas = request.format() == v1::PLOT_FORMAT_SVG   ? MakeSvgCanvas
                            : request.format() == v1::PLOT_FORMAT_PNG ? MakePngCanvas
                                                                      : nullptr;
  const bool picture = canvas != nullptr;
  CAIRN_ASSIGN_OR_RETURN(
      const int width,
      Choose(request.width(), picture ? Size{900, 300, 10'000} : Size{80, 30, 1000}, "width"));
  CAIRN_ASSIGN_OR_RETURN(
      const int height,
      Choose(request.height(), picture ? Size{600, 250, 10'000} : Size{30, 10, 1000}, "height"));
  CAIRN_RETURN_IF_ERROR(
      CheckCurveNames({request.curves().begin(), request.curves().end()}, curves));
  const Chart chart = MakeChart(request, curves);
  if (chart.panels.empty()) {
    return absl::FailedPreconditionError(
        "there is nothing to plot yet: no matching job has reported a metric");
  }
  return picture ? DrawPicture(chart, width, height, canvas)
                 : DrawText(chart, width, height, request.color());
}

void Thin(v1::Curve& curve, size_t most) {
  const size_t length = curve.values_size();
  if (most == 0 || length <= most) return;
  const size_t stretch = 2 * length / most + 1;
  std::set<size_t> kept = {0, length - 1};
  const auto values = curve.values().begin();
  for (size_t begin = 0; begin < length; begin += stretch) {
    // NaN counts as highest, so that a divergence stays in sight.
    const auto [low, high] = std::minmax_element(
        values + begin, values + std::min(begin + stretch, length),
        [](double a, double b) { return std::isnan(b) ? !std::isnan(a) : a < b; });
    kept.insert(low - values);
    kept.insert(high - values);
  }
  int count = 0;
  for (const size_t i : kept) {
    curve.set_steps(count, curve.steps(i));
    curve.set_values(count++, curve.values(i));
  }
  curve.mutable_steps()->Truncate(count);
  curve.mutable_values()->Truncate(count);
}

}  // namespace cairn::report
