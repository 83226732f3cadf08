// Draws the curves of jobs, for a terminal or as SVG.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "cairn/v1/client.pb.h"

namespace cairn::report {

// Scores share one panel, and the curve "learning_rate" has its own. kInvalidArgument: the request
// names a curve that no job has, or an impossible size. kFailedPrecondition: there are no points.
absl::StatusOr<std::string> RenderPlot(const v1::PlotRequest& request,
                                       const v1::GetCurvesResponse& curves);

}  // namespace cairn::report
