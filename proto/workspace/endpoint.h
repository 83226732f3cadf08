// How to reach a server: what it announces in the workspace's server.json, or what CAIRN_SERVER
// says.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "proto/workspace/workspace.h"

namespace cairn {

struct Endpoint {
  std::string address;  // HOST:PORT
  std::string token;
  bool tls = false;
  std::string trust_file;  // The certificates to trust; empty means the system's.
  bool embedded = false;   // It lasts only as long as someone's `cairn run`.
  std::string dashboard;   // Its URL, if the server has one.
  std::string slurm_job;   // The id of the Slurm job that the server runs in, if any.
};

// The name in every certificate that cairn makes. Such a certificate is trusted as a whole, so
// the server may be reached under any address.
inline constexpr char kOwnCertificateName[] = "cairn-server";

bool IsLoopback(std::string_view address);

struct HostAndPort {
  std::string host;
  int port = 0;  // 0 if none was given.

  // The host that others can dial. If `host` means every interface, as 0.0.0.0 does, that is
  // `name`, or this machine's name if `name` is empty.
  std::string Reachable(const std::string& name) const;
};

// HOST or HOST:PORT.
absl::StatusOr<HostAndPort> ParseListen(const std::string& text);

// From CAIRN_SERVER, CAIRN_TOKEN and CAIRN_TRUST, for a client without the workspace; nothing if
// CAIRN_SERVER is unset.
absl::StatusOr<std::optional<Endpoint>> EndpointFromEnvironment();

// The workspace's server. kUnavailable while there is none or it is still starting.
absl::StatusOr<Endpoint> ReadEndpoint(const Workspace& workspace);

// The server calls this to write server.json. The token stays out of that file.
absl::Status AnnounceEndpoint(const Workspace& workspace, const Endpoint& endpoint);

absl::StatusOr<std::string> ReadSecret(const fs::path& file);

}  // namespace cairn
