// The server's certificate.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "proto/workspace/workspace.h"

namespace cairn::server {

struct Certificate {
  std::string chain_pem;
  std::string key_pem;
  fs::path chain_file;
  fs::path key_file;
};

// Checks that both are PEM, and that they belong together.
absl::StatusOr<Certificate> ReadCertificate(const fs::path& chain_file, const fs::path& key_file);

// The self-signed one under tls/ in the workspace, made if it is not there.
absl::StatusOr<Certificate> OwnCertificate(const Workspace& workspace);

}  // namespace cairn::server
