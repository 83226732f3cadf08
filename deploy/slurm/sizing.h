// Works out which allocations the waiting jobs call for, without I/O or a clock.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cairn/v1/client.pb.h"
#include "client/site/site.h"

namespace cairn::slurm {

// A shape is what each of an allocation's workers offers. It is spelt out in the name of the Slurm
// job, which is
// all that a restarted scaler needs.
struct Shape {
  std::string pool;
  uint32_t nodes = 1;
  uint32_t cpu = 0;
  int64_t mebibytes = 0;
  uint32_t gpu = 0;

  auto operator<=>(const Shape&) const = default;

  std::string Name() const;  // As in "gpu-2n-8c-16384m-4g".
  static std::optional<Shape> FromName(std::string_view name);
  std::string Describe() const;
};

struct Request {
  Shape shape;
  std::string example;  // A job that it is for.
  // If `shape` is for several jobs on one card, this is the shape for one, in case no node is so
  // large.
  std::optional<Shape> smaller;
};

struct Sizing {
  // The most urgent first. Limits are the caller's to apply, but no demand gets more than its pool
  // could have.
  std::vector<Request> requests;
  std::vector<bool> wanted;             // Whether each of `coming` has work waiting for it.
  std::vector<std::string> impossible;  // Why some jobs fit no pool.
};

// `coming` are the allocations whose workers have not joined yet, the soonest first. Live workers
// do not count: had they room, the server would have used it.
Sizing Size(const std::vector<site::Pool>& pools,
            const google::protobuf::RepeatedPtrField<v1::Demand>& demands,
            const std::vector<Shape>& coming);

// Whether an allocation of that shape is meant to take such a job.
bool IsFor(const site::Pool& pool, const Shape& shape, const v1::Demand& demand);

const site::Pool* FindPool(const std::vector<site::Pool>& pools, std::string_view name);

}  // namespace cairn::slurm
