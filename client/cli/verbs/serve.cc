// The verbs server, worker and scale.
#include <spdlog/spdlog.h>

#include <atomic>
#include <thread>

#include "absl/strings/str_join.h"
#include "base/display.h"
#include "base/status.h"
#include "base/units.h"
#include "client/cli/console/json.h"
#include "client/cli/console/signals.h"
#include "client/cli/console/stop_request.h"
#include "client/cli/console/terminal.h"
#include "client/cli/console/wording.h"
#include "client/cli/session/flags.h"
#include "client/cli/session/session.h"
#include "client/cli/slurm/scale.h"
#include "client/cli/slurm/server_chain.h"
#include "client/cli/verbs/ui.h"
#include "client/cli/verbs/verbs.h"
#include "client/site/site.h"
#include "deploy/slurm/server_jobs.h"
#include "server/service/server.h"

namespace cairn::cli {
namespace {

absl::StatusOr<server::Options> ServerOptions(const Arguments& arguments) {
  const auto& flags = arguments.server;
  // Other processes read these names, from other folders.
  const auto absolute = [](const std::string& path) {
    std::error_code error;
    return path.empty() ? path : fs::absolute(path, error).native();
  };
  server::Options options = {.advertise = flags.advertise,
                             .tls_certificate = absolute(flags.tls_certificate),
                             .tls_key = absolute(flags.tls_key),
                             .tls_trust = absolute(flags.tls_trust)};
  options.metrics = flags.metrics;
  options.health = flags.health;
  options.colleagues = site::ReadColleagues;
  options.notifications = site::ReadNotifications;
  if (!flags.listen.empty()) options.listen = flags.listen;
  CAIRN_RETURN_IF_ERROR(ReadSeconds("--lease", flags.lease, options.lease_seconds));
  if (options.lease_seconds <= 0) return Invalid("--lease must be longer than 0s");
  CAIRN_RETURN_IF_ERROR(ReadSeconds("--stall", flags.stall, options.stall_seconds));
  if (options.stall_seconds > 365 * 86'400)
    return Invalid("--stall is at most a year; 0s is never");
  return options;
}

constexpr std::chrono::milliseconds kBetweenRenewalChecks(200);

// Starts the server in one of its Slurm jobs, as soon as the job before this one has let go of the
// workspace.
absl::StatusOr<std::unique_ptr<server::Server>> TakeOver(const Workspace& workspace,
                                                         const server::Options& options,
                                                         slurm::Renewal& renewal) {
  for (;; std::this_thread::sleep_for(kBetweenRenewalChecks / 4)) {
    CAIRN_ASSIGN_OR_RETURN(const bool is_free, renewal.Relieve());
    if (!is_free) continue;
    auto server = server::Server::Start(workspace, options);
    if (absl::IsAlreadyExists(server.status())) continue;
    // An earlier job did serve, so the fault may be this node's. A successor is queued to try
    // again.
    if (!server.ok() && !renewal.is_first()) renewal.Tend();
    return server;
  }
}

}  // namespace

absl::Status Serve(const Arguments& arguments) {
  CAIRN_ASSIGN_OR_RETURN(server::Options options, ServerOptions(arguments));
  std::unique_ptr<Scaling> scaling;
  if (arguments.server.scale) {
    CAIRN_ASSIGN_OR_RETURN(scaling, Scaling::Create(arguments));
  }
  if (!arguments.server.slurm.empty()) return SteerServerChain(arguments);
  const Workspace workspace = Workspace::Locate();
  StopRequest stop;
  std::atomic<bool> started = false;
  std::atomic<bool> stopping = false;
  const auto leave = [&] {
    stopping = true;
    stop.Make();
  };
  const SignalWatch signals([&] { started ? leave() : AbandonStart(); });
  const slurm::Commands commands(stopping);
  std::unique_ptr<slurm::Renewal> renewal;
  if (const std::string& turn = arguments.server.slurm_job; !turn.empty()) {
    CAIRN_ASSIGN_OR_RETURN(
        renewal, slurm::Renewal::Begin(workspace, commands, turn, ServerJobArguments(arguments)));
    if (const std::string why = renewal->WhyNotServe(); !why.empty()) {
      spdlog::info("not serving, as {}", why);
      return absl::OkStatus();
    }
  }
  std::unique_ptr<web::Dashboard> dashboard;
  if (arguments.server.ui != "none") {
    options.open_dashboard = [&](const Connection& connection) -> absl::StatusOr<std::string> {
      const auto client = std::make_shared<client::Client>([connection] { return connection; },
                                                           client::Client::Seconds{0});
      CAIRN_ASSIGN_OR_RETURN(dashboard,
                             StartDashboard(arguments, workspace, connection.token,
                                            [client](const auto& use) { return use(*client); }));
      return dashboard->url();
    };
  }
  CAIRN_ASSIGN_OR_RETURN(const auto server, renewal ? TakeOver(workspace, options, *renewal)
                                                    : server::Server::Start(workspace, options));
  started = true;
  PrintLine("Serving ", Printable(workspace.root().native()), " at ", Printable(server->address()),
            "; `cairn worker` adds a worker",
            dashboard ? ", and `cairn ui` prints a link to the dashboard." : ".");
  Flush().IgnoreError();
  absl::Status scaled;
  std::thread scaler;
  if (scaling) {
    scaler = std::thread([&] {
      scaled = scaling->Run(/*awaits_other=*/true);
      leave();
    });
  }
  for (; renewal && !stopping; stop.AwaitAtMost(kBetweenRenewalChecks)) {
    if (const std::string why = renewal->WhyLeave(); !why.empty()) {
      spdlog::info("stopping, as {}", why);
      leave();
    } else {
      renewal->Tend();
    }
  }
  stop.Await();
  if (scaling) {
    scaling->Stop();
    scaler.join();
  }
  dashboard.reset();
  return scaled;
}

absl::Status Work(const Arguments& arguments) {
  CAIRN_ASSIGN_OR_RETURN(const worker::Options options, WorkerOptions(arguments));
  CAIRN_ASSIGN_OR_RETURN(const auto agent, worker::Agent::Create(Workspace::Locate(), options));
  const SignalWatch signals([&] { agent->Stop(); });
  return agent->Run();
}

absl::Status ScaleSlurm(const Arguments& arguments) {
  CAIRN_ASSIGN_OR_RETURN(const std::unique_ptr<Scaling> scaling, Scaling::Create(arguments));
  if (arguments.scale.dry_run) return scaling->DryRun();
  const SignalWatch signals([&] { scaling->Stop(); });
  return scaling->Run(/*awaits_other=*/false);
}

absl::Status ListWorkers(const Arguments& arguments) {
  Session session;
  CAIRN_ASSIGN_OR_RETURN(const v1::ListWorkersResponse list, session.client().ListWorkers());
  if (arguments.json) {
    PrintLine(ToJson(list));
    return absl::OkStatus();
  }
  Table table({"WORKER", "HOST", "STATE", "CPU", "MEMORY", "GPU", "LABELS", "LEFT", "JOBS"});
  for (const v1::WorkerSummary& worker : list.workers()) {
    const v1::Resources& has = worker.resources();
    table.Add({Printable(worker.name()), Printable(worker.host()),
               Paint(Printable(worker.state()),
                     worker.state() == "active" ? Style::kGreen : Style::kYellow),
               absl::StrCat(worker.used_cpu(), "/", has.cpu()),
               FormatBytes(worker.used_memory_bytes()) + "/" + FormatBytes(has.memory_bytes()),
               DescribeGpusInUse(worker), Printable(absl::StrJoin(has.labels(), ",")),
               worker.has_seconds_left() ? FormatSeconds(worker.seconds_left()) : "",
               Shorten(Printable(absl::StrJoin(worker.jobs(), " ")), 80)});
  }
  table.Print();
  for (const v1::WorkerSummary& worker : list.workers()) {
    for (const v1::Gpu& gpu : worker.resources().gpus()) {
      if (gpu.unavailable().empty()) continue;
      PrintLine(
          Paint(Printable(absl::StrCat(worker.name(), ": GPU ", gpu.id(), " ", gpu.unavailable())),
                Style::kYellow));
    }
  }
  if (session.owns_server()) {
    PrintLine("No server is running.");
  } else if (table.empty()) {
    PrintLine("There are no workers; `cairn worker` starts one.");
  }
  return absl::OkStatus();
}

absl::Status DrainWorker(const Arguments& arguments) {
  CAIRN_ASSIGN_OR_RETURN(const v1::DrainWorkerResponse drained,
                         Session().client().DrainWorker(arguments.subject));
  if (arguments.json) {
    PrintLine(ToJson(drained));
  } else {
    PrintLine(Printable(arguments.subject), " takes no more jobs, and exits ",
              drained.running_jobs() == 0
                  ? "now."
                  : "after its " + Plural(drained.running_jobs(), "job") + ".");
  }
  return absl::OkStatus();
}

}  // namespace cairn::cli
