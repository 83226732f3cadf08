// Serves the dashboard: its pages, which are compiled in, and the calls that they make. It is a
// client of the server like any other, and only looks.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "client/lib/client.h"

namespace cairn::web {

using ClientUse = std::function<absl::Status(client::Client&)>;

struct Options {
  // HOST or HOST:PORT. Without a port it takes one that follows from the token, so that links
  // outlive a restart, or else any that is free.
  std::string listen;
  std::string advertise;  // The host in its URL, if it listens everywhere.
  // Files in PEM. With them it speaks HTTPS.
  std::string certificate_file;
  std::string key_file;
  std::string token;  // The workspace's.
  std::string workspace_path;
  // Calls its argument with a client, on any thread.
  std::function<absl::Status(const ClientUse&)> with_client;
};

// `url` with a token that opens the dashboard, but cannot submit or steer.
std::string LinkTo(const std::string& url, const std::string& token);

class Dashboard {
 public:
  static absl::StatusOr<std::unique_ptr<Dashboard>> Start(Options options);

  // Returns once no request is being answered.
  virtual ~Dashboard() = default;

  virtual std::string url() const = 0;
};

}  // namespace cairn::web
