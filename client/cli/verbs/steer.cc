// The verbs that steer jobs: retry, rerun, accept, cancel, hold, release and forget.
#include <algorithm>
#include <array>

#include "base/status.h"
#include "client/cli/console/json.h"
#include "client/cli/console/terminal.h"
#include "client/cli/console/wording.h"
#include "client/cli/session/session.h"
#include "client/cli/verbs/verbs.h"

namespace cairn::cli {
namespace {

struct Steering {
  std::string_view verb;
  v1::Action action;
  std::string_view done;
};

constexpr std::array<Steering, 7> kSteerings = {{
    {"retry", v1::ACTION_RETRY, "Retrying"},
    {"rerun", v1::ACTION_RERUN, "Rerunning"},
    {"accept", v1::ACTION_ACCEPT, "Accepted"},
    {"cancel", v1::ACTION_CANCEL, "Cancelled"},
    {"hold", v1::ACTION_HOLD, "Holding"},
    {"release", v1::ACTION_RELEASE, "Released"},
    {"forget", v1::ACTION_FORGET, "Forgot"},
}};

constexpr int kJobsShown = 20;

}  // namespace

absl::Status Steer(const Arguments& arguments) {
  const Steering& steering = *std::ranges::find(kSteerings, arguments.verb, &Steering::verb);
  const v1::Action action = arguments.alone ? v1::ACTION_RERUN_ALONE : steering.action;
  Session session;
  CAIRN_ASSIGN_OR_RETURN(const v1::SteerResponse steered,
                         session.client().Steer(action, arguments.targets));
  if (arguments.json) {
    PrintLine(ToJson(steered));
    return absl::OkStatus();
  }
  WarnOf(steered.notes());
  if (steered.affected_count() == 0) {
    PrintLine("There is nothing to ", steering.verb, ".");
    return absl::OkStatus();
  }
  if (action == v1::ACTION_FORGET) {
    PrintLine("Forgot ", Plural(steered.affected_count(), "job"),
              "; `cairn gc` shows what that frees.");
    return absl::OkStatus();
  }
  PrintLine(steering.done, " ", Plural(steered.affected_count(), "job"), ":");
  const uint64_t shown = std::min(steered.affected_size(), kJobsShown);
  Table table;
  for (uint64_t i = 0; i < shown; ++i) {
    table.Add({NameOf(steered.affected(i), true), PaintedState(steered.affected(i).state())});
  }
  table.Print("  ");
  if (shown < steered.affected_count())
    PrintLine("  and ", steered.affected_count() - shown, " more");
  if (session.owns_server() && action != v1::ACTION_CANCEL && action != v1::ACTION_HOLD &&
      action != v1::ACTION_ACCEPT) {
    PrintLine("No server is running; they start with the next `cairn run` or `cairn server`.");
  }
  return absl::OkStatus();
}

}  // namespace cairn::cli
