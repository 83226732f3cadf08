#include "server/report/plot.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "absl/strings/str_split.h"
#include "base/display.h"
#include "server/report/chart.h"

namespace cairn::report {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::SizeIs;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kLargest = std::numeric_limits<double>::max();

v1::GetCurvesResponse Curves(const std::vector<std::pair<std::string, std::vector<double>>>& curves,
                             const std::vector<std::string>& jobs = {"train"}) {
  v1::GetCurvesResponse response;
  for (const std::string& name : jobs) {
    v1::JobCurves& job = *response.add_jobs();
    job.mutable_job()->set_experiment("asr");
    job.mutable_job()->set_name(name);
    job.set_step_unit("epoch");
    for (const auto& [curve_name, values] : curves) {
      v1::Curve& curve = *job.add_curves();
      curve.set_name(curve_name);
      for (const double value : values) {
        curve.add_values(value);
        curve.add_steps(curve.values_size());
      }
    }
  }
  return response;
}

std::string Draw(const v1::GetCurvesResponse& curves, v1::PlotFormat format,
                 bool log_scale = false) {
  v1::PlotRequest request;
  request.set_format(format);
  request.set_log_scale(log_scale);
  const absl::StatusOr<std::string> drawing = RenderPlot(request, curves);
  EXPECT_TRUE(drawing.ok()) << drawing.status();
  return drawing.value_or("");
}

std::vector<std::string> Labels(const Axis& axis, int most) {
  std::vector<std::string> labels;
  for (const Tick& tick : axis.Ticks(most)) labels.push_back(tick.label);
  return labels;
}

TEST(Axis, LabelsRoundValues) {
  EXPECT_THAT(Labels({0, 0.31, Axis::Scale::kLinear}, 5), ElementsAre("0", "0.1", "0.2", "0.3"));
  EXPECT_THAT(Labels({1, 3, Axis::Scale::kWholeNumbers}, 9), ElementsAre("1", "2", "3"));
  EXPECT_THAT(Labels({1e-5, 2e-3, Axis::Scale::kLogarithmic}, 4),
              ElementsAre("1e-5", "0.0001", "0.001"));
  EXPECT_THAT(Labels({1000.001, 1000.003, Axis::Scale::kLinear}, 3),
              ElementsAre("1000.001", "1000.002", "1000.003"));
  EXPECT_DOUBLE_EQ(Axis(1, 100, Axis::Scale::kLogarithmic).Position(10), 0.5);
}

TEST(Trace, BreaksAtGapsAndKeepsSpikes) {
  std::vector<double> values(100'000, 1);
  std::vector<int64_t> steps(values.size());
  for (size_t i = 0; i < steps.size(); ++i) steps[i] = static_cast<int64_t>(i);
  values[12'345] = 9;
  std::fill(values.begin() + 50'000, values.begin() + 60'000, kNan);
  const auto lines =
      Trace({.steps = steps, .values = values}, false, {0, 99'999, Axis::Scale::kWholeNumbers},
            {1, 9, Axis::Scale::kLinear}, 100);
  ASSERT_THAT(lines, SizeIs(2));
  EXPECT_LT(lines[0].size(), 200);
  EXPECT_EQ(std::ranges::count(lines[0], 1.0, &Position::y), 1);
}

TEST(Plot, HasAxesPanelsAndALegend) {
  const auto curves =
      Curves({{"dev", {4, 1, 2}}, {"train", {3, 2, 1}}, {"learning_rate", {1e-3, 2e-3, 1e-4}}});
  for (const v1::PlotFormat format : {v1::PLOT_FORMAT_TEXT, v1::PLOT_FORMAT_SVG}) {
    EXPECT_THAT(Draw(curves, format),
                AllOf(HasSubstr("asr/train"), HasSubstr("learning rate"), HasSubstr("epoch"),
                      HasSubstr("0.002"), HasSubstr("last 2, lowest 1 at 2")));
  }
  const std::string text = Draw(curves, v1::PLOT_FORMAT_TEXT);
  EXPECT_THAT(text, AllOf(HasSubstr("4 ┤o"), HasSubstr(" o dev"), HasSubstr(" x train"),
                          Not(HasSubstr("\x1b"))));
  EXPECT_LE(std::ranges::count(text, '\n'), 30);
}

TEST(Plot, OverlaysJobs) {
  EXPECT_THAT(Draw(Curves({{"dev", {2, 1}}}, {"t[n=1]", "t[n=2]"}), v1::PLOT_FORMAT_TEXT),
              AllOf(HasSubstr(" o t[n=1] dev"), HasSubstr(" x t[n=2] dev")));
}

TEST(Plot, DrawsAnyValuesWithinItsWidth) {
  const std::vector<std::vector<double>> cases = {
      {1},        {0, 0},           {kNan},         {1, INFINITY, 2}, {-kLargest, kLargest},
      {kLargest}, {5e-324, 1e-323}, {1, 1 + 1e-15}, {1e-300, 1e300},  {-3, -1}};
  for (const std::vector<double>& values : cases) {
    for (const bool log_scale : {false, true}) {
      const auto curves = Curves({{std::string(300, 'w'), values}});
      const std::string text = Draw(curves, v1::PLOT_FORMAT_TEXT, log_scale);
      for (const std::string_view line : absl::StrSplit(text, '\n'))
        EXPECT_LE(Columns(line), 80) << text;
      EXPECT_THAT(Draw(curves, v1::PLOT_FORMAT_SVG, log_scale),
                  Not(testing::ContainsRegex("=\"[^\"<>]*(nan|inf)[^\"<]*\"|>-?inf<")));
    }
  }
  EXPECT_THAT(Draw(Curves({{"dev", {1, kNan}}}), v1::PLOT_FORMAT_TEXT), HasSubstr("1 not finite"));
}

TEST(Plot, KeepsNamesAsText) {
  const auto curves = Curves({{"<script>&\x1b[2J\xFF", {1, 2}}});
  EXPECT_THAT(Draw(curves, v1::PLOT_FORMAT_SVG), HasSubstr("&lt;script&gt;&amp;\\x1b[2J\uFFFD"));
  EXPECT_THAT(Draw(curves, v1::PLOT_FORMAT_TEXT), HasSubstr("<script>&\\x1b[2J\uFFFD"));
}

TEST(Plot, ChoosesCurvesAndRefusesMistakes) {
  const auto curves = Curves({{"dev_loss", {1}}, {"other", {1}}});
  v1::PlotRequest request;
  request.add_curves("dev_loss");
  EXPECT_THAT(RenderPlot(request, curves).value_or("other"), Not(HasSubstr("other")));
  request.add_curves("dev_los");
  EXPECT_THAT(RenderPlot(request, curves).status().message(),
              HasSubstr("did you mean 'dev_loss'?"));
  EXPECT_TRUE(absl::IsFailedPrecondition(RenderPlot({}, {}).status()));
  request.set_width(1'000'000);
  EXPECT_THAT(RenderPlot(request, curves).status().message(), HasSubstr("width must be from"));
}

}  // namespace
}  // namespace cairn::report
