// What `shards: N` stands for, whichever client sent it.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "cairn/v1/graph.pb.h"

namespace cairn::spec {

// Whether the job gives `shards`, and its kind has a `sharding`.
bool HasShards(const v1::JobSpec& spec);

// The jobs to run in its place, producers first. With more than one shard, they are NAME_shard_1
// and so on, each with the job's needs and its own `shard: {index, count}`, and then NAME itself,
// which is of the merging kind and gets their outputs as `found`.
absl::StatusOr<std::vector<v1::JobSpec>> ExpandShards(const v1::JobSpec& spec);

}  // namespace cairn::spec
