#include "client/cli/verbs/ui.h"

#include <mutex>

#include "base/display.h"
#include "base/status.h"
#include "client/cli/console/json.h"
#include "client/cli/console/signals.h"
#include "client/cli/console/stop_request.h"
#include "client/cli/console/terminal.h"
#include "client/cli/session/session.h"
#include "proto/workspace/lock.h"
#include "server/service/tls.h"

namespace cairn::cli {
namespace {

absl::Status PrintLink(const Arguments& arguments, const std::string& url,
                       const std::string& token) {
  const std::string link = web::LinkTo(url, token);
  PrintLine(arguments.json ? R"({"url": )" + JsonString(link) + "}" : Printable(link));
  return Flush();
}

absl::StatusOr<std::string> FindToken(const Workspace& workspace) {
  CAIRN_ASSIGN_OR_RETURN(const std::optional<Endpoint> remote, EndpointFromEnvironment());
  if (remote) return remote->token;
  CAIRN_RETURN_IF_ERROR(workspace.CheckIsOurs());
  absl::StatusOr<std::string> token = ReadSecret(workspace.token_file());
  if (!absl::IsNotFound(token.status())) return token;
  return NoWorkspace(workspace);
}

// Each request has a session of its own, so that a server or a `cairn run` can come and go.
absl::Status ServeUntilSignalled(const Arguments& arguments, const Workspace& workspace) {
  CAIRN_ASSIGN_OR_RETURN(const std::string token, FindToken(workspace));
  StopRequest stop;
  const SignalWatch signals([&] { stop.Make(); });
  std::mutex one_at_a_time;
  CAIRN_ASSIGN_OR_RETURN(
      const auto dashboard,
      StartDashboard(arguments, workspace, token, [&](const web::ClientUse& use) {
        const std::lock_guard lock(one_at_a_time);
        return use(Session().client());
      }));
  CAIRN_RETURN_IF_ERROR(PrintLink(arguments, dashboard->url(), token));
  Warn("this process serves the dashboard until Ctrl-C");
  stop.Await();
  // It has nothing to save, and a request may be waiting for a server.
  std::_Exit(0);
}

}  // namespace

absl::StatusOr<std::unique_ptr<web::Dashboard>> StartDashboard(
    const Arguments& arguments, const Workspace& workspace, const std::string& token,
    std::function<absl::Status(const web::ClientUse&)> with_client) {
  const auto& flags = arguments.server;
  web::Options options = {.listen = flags.ui.empty() ? "127.0.0.1" : flags.ui,
                          .advertise = flags.advertise,
                          .token = token,
                          .workspace_path = workspace.root(),
                          .with_client = std::move(with_client)};
  CAIRN_ASSIGN_OR_RETURN(const HostAndPort listen, ParseListen(options.listen));
  if (!IsLoopback(listen.host + ":0")) {
    CAIRN_ASSIGN_OR_RETURN(const server::Certificate certificate,
                           flags.tls_certificate.empty()
                               ? server::OwnCertificate(workspace)
                               : server::ReadCertificate(flags.tls_certificate, flags.tls_key));
    options.certificate_file = certificate.chain_file;
    options.key_file = certificate.key_file;
  }
  return web::Dashboard::Start(std::move(options));
}

absl::Status Ui(const Arguments& arguments) {
  const Workspace workspace = Workspace::Locate();
  CAIRN_ASSIGN_OR_RETURN(const std::optional<Endpoint> remote, EndpointFromEnvironment());
  if (!remote && arguments.server.ui.empty() && HasServer(workspace)) {
    // This waits for a server that is starting.
    CAIRN_RETURN_IF_ERROR(Session().client().ListWorkers().status());
    const absl::StatusOr<Endpoint> endpoint = ReadEndpoint(workspace);
    if (endpoint.ok() && !endpoint->dashboard.empty()) {
      return PrintLink(arguments, endpoint->dashboard, endpoint->token);
    }
  }
  return ServeUntilSignalled(arguments, workspace);
}

}  // namespace cairn::cli
