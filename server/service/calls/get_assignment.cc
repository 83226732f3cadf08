// What a job's next attempt would be given, for `cairn debug` to run it by hand.
#include "base/status.h"
#include "server/service/calls/calls.h"
#include "server/service/engine/assignment.h"
#include "server/service/engine/engine.h"
#include "server/service/ledger/summaries.h"

namespace cairn::server {

absl::Status GetAssignment(Engine& engine, const v1::GetAssignmentRequest& request,
                           v1::GetAssignmentResponse& response) {
  return engine.Read([&](Ledger& ledger) -> absl::Status {
    CAIRN_ASSIGN_OR_RETURN(const Named named, FindJob(ledger, request.job()));
    const core::Job& job = ledger.graph().job(named.job);
    for (const core::Use& use : job.uses) {
      if (use.standing == core::Use::Standing::kMet) continue;
      return absl::FailedPreconditionError(
          absl::StrCat(request.job(), " cannot start: it ", DescribeUnmet(ledger, use)));
    }
    const core::Attempt next = {
        .record = {
            .job = named.job, .length = named.length, .settings = job.settings(), .places = {{}}}};
    v1::Assignment assignment;
    const absl::Status built = BuildAssignment(ledger, next, /*node=*/0, assignment);
    if (absl::IsAborted(built)) {
      return absl::FailedPreconditionError(absl::StrCat(
          "an output that ", request.job(), " needs is gone; `cairn run` makes it again"));
    }
    CAIRN_RETURN_IF_ERROR(built);
    const std::optional<db::Attempt> last = ledger.db.LastAttempt(named.job);
    assignment.mutable_key()->set_job_id(job.id.ToHex());
    assignment.mutable_key()->set_number(last ? last->number + 1 : 1);
    // A job that is done would resume at its end, and do nothing.
    if (StateOf(ledger, named) == core::State::kDone) {
      assignment.clear_resume_path();
      assignment.clear_inherited();
    }
    response.set_assignment(assignment.SerializeAsString());
    response.set_store_path(ledger.store.location().native());
    return absl::OkStatus();
  });
}

}  // namespace cairn::server
