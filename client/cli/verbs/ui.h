// Starts the dashboard, for the verbs ui and server.
#pragma once

#include <functional>
#include <memory>

#include "client/cli/verbs/verbs.h"
#include "server/web/dashboard.h"

namespace cairn::cli {

// It listens where the flags say, and uses TLS unless that is loopback.
absl::StatusOr<std::unique_ptr<web::Dashboard>> StartDashboard(
    const Arguments& arguments, const Workspace& workspace, const std::string& token,
    std::function<absl::Status(const web::ClientUse&)> with_client);

}  // namespace cairn::cli
