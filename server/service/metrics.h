// Prometheus metrics (docs/running/clusters.md). They are counts alone, as whoever reaches the port
// may read them.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace cairn::server {

class Engine;

class Metrics {
 public:
  // Answers GET /metrics for as long as it lives. Port 0 means a free one.
  static absl::StatusOr<std::unique_ptr<Metrics>> Serve(Engine& engine, const std::string& host,
                                                        int port);
  virtual ~Metrics() = default;
};

}  // namespace cairn::server
