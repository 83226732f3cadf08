// The `select` job.
#include "proto/params/general/select.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/text/text_file.h"
#include "worker/toolkit/tasks/keep_input.h"
#include "worker/toolkit/tasks/tasks.h"

namespace cairn::tasks {
namespace {

using job::Json;

absl::StatusOr<double> ReadMetric(const std::string& entry) {
  const bool is_file = entry.starts_with('/');
  std::string text = entry;
  if (is_file) {
    CAIRN_ASSIGN_OR_RETURN(text, formats::ReadTextFile(entry));
  }
  if (double number = 0; absl::SimpleAtod(text, &number)) return number;
  return Invalid(is_file ? entry + " holds '" : "'",
                 ToValidUtf8(absl::StripAsciiWhitespace(text).substr(0, 60)),
                 is_file ? "', not one number" : "' is neither a number nor a file");
}

}  // namespace

absl::Status RunSelect(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::Select>());
  const bool lowest = params.mode == params::Select::Mode::kMin;
  std::optional<size_t> winner;
  double best = 0;
  for (size_t i = 0; i < params.metric.size(); ++i) {
    const absl::StatusOr<double> metric = ReadMetric(params.metric[i]);
    CAIRN_RETURN_IF_ERROR(WithContext(metric.status(), absl::StrCat("metric[", i, "]")));
    if (std::isnan(*metric) || (winner && !(lowest ? *metric < best : *metric > best))) continue;
    winner = i;
    best = *metric;
  }
  if (!winner) return Invalid("every candidate's metric is NaN, so none can be chosen");
  if (params.files) {
    CAIRN_RETURN_IF_ERROR(KeepInput(params.files->at(*winner), "file"));
  }
  CAIRN_RETURN_IF_ERROR(
      job.ReportValue("label", params.labels ? Json(params.labels->at(*winner)) : Json::object()));
  // JSON has no infinity.
  CAIRN_RETURN_IF_ERROR(
      job.ReportValue("value", std::isfinite(best) ? Json(best) : Json(ShortestText(best))));
  return job.ReportValue("index", *winner);
}

}  // namespace cairn::tasks
