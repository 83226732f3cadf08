// The curves that jobs have reported, as numbers or as a plot.
#include "base/curves.h"

#include "base/status.h"
#include "server/report/plot.h"
#include "server/service/calls/calls.h"
#include "server/service/calls/find_edits.h"
#include "server/service/engine/engine.h"
#include "server/service/ledger/summaries.h"

namespace cairn::server {

absl::Status GetCurves(Engine& engine, const v1::GetCurvesRequest& request,
                       v1::GetCurvesResponse& response) {
  const Edits edits = FindEdits(engine, request.targets());
  return engine.Read([&](Ledger& ledger) -> absl::Status {
    CAIRN_ASSIGN_OR_RETURN(const Selection selection, Select(ledger, request.targets()));
    const Summarizer summarize(ledger, edits);
    selection.ForEach(ledger.graph(), [&](const Named& named) {
      if (ledger.graph().job(named.job).history().starts == 0 || response.has_more()) return;
      const std::vector<db::Point> points = ledger.db.Points(named.job);
      if (points.empty()) return;
      if (request.max_jobs() > 0 && std::cmp_equal(response.jobs_size(), request.max_jobs())) {
        response.set_has_more(true);
        return;
      }
      v1::JobCurves& curves = *response.add_jobs();
      *curves.mutable_job() = summarize(named);
      curves.set_step_unit(ledger.db.StepUnit(named.job));
      v1::Curve* curve = nullptr;
      for (const db::Point& point : points) {
        const bool is_past = named.length > 0 && point.step > named.length;
        if (is_past && !point.curve.starts_with(kUpdateCurves)) continue;
        if (curve == nullptr || curve->name() != point.curve) {
          curve = curves.add_curves();
          curve->set_name(point.curve);
        }
        curve->add_steps(point.step);
        curve->add_values(point.value);
      }
      for (v1::Curve& whole : *curves.mutable_curves()) report::Thin(whole, request.max_points());
    });
    return absl::OkStatus();
  });
}

absl::Status Plot(Engine& engine, const v1::PlotRequest& request, v1::PlotResponse& response) {
  v1::GetCurvesRequest which;
  *which.mutable_targets() = request.targets();
  v1::GetCurvesResponse curves;
  CAIRN_RETURN_IF_ERROR(GetCurves(engine, which, curves));
  CAIRN_ASSIGN_OR_RETURN(*response.mutable_data(), report::RenderPlot(request, curves));
  return absl::OkStatus();
}

}  // namespace cairn::server
