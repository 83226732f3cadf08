// The dashboard, for the verbs that serve it.
#pragma once

#include <functional>
#include <memory>

#include "client/cli/verbs.h"
#include "server/web/dashboard.h"

namespace cairn::cli {

// Where the flags say, and beyond loopback with TLS.
absl::StatusOr<std::unique_ptr<web::Dashboard>> StartDashboard(
    const Arguments& arguments, const Workspace& workspace, const std::string& token,
    std::function<absl::Status(const web::ClientUse&)> with_client);

}  // namespace cairn::cli
