#include "proto/spec/compiler/requirements.h"

#include "base/status.h"

namespace cairn::spec {
namespace {

// Takes the parameter `name` out of `params`, and returns it times `factor`. `value` is what the
// job's `other` spelling gave, or 0. It is returned if the parameter is absent, and must otherwise
// agree with it.
template <typename Number>
absl::StatusOr<Number> Take(Json& params, const char* name, const char* other, Number value,
                            double factor = 1) {
  if (params.value(name, Json()).is_null()) return value;
  const Json given = std::exchange(params[name], nullptr);
  if (!given.is_number()) return Invalid(name, ": is needed to place the job, so give a number");
  const auto wanted = static_cast<Number>(given.get<double>() * factor);
  if (value == 0 || value == wanted) return wanted;
  return Invalid(name, ": disagrees with `", other, "`; give only one of them");
}

}  // namespace

absl::Status MoveRequirements(Json& params, v1::Needs& needs, uint32_t& ranks) {
  constexpr double kHour = 3600, kGibibyte = 1 << 30;
  if (!params.contains(std::string_view("time_rqmt"))) return absl::OkStatus();
  CAIRN_ASSIGN_OR_RETURN(ranks, Take(params, "horovod_num_processes", "ranks", ranks));
  CAIRN_ASSIGN_OR_RETURN(const uint32_t nodes,
                         Take(params, "multi_node_slots", "needs.nodes", needs.nodes()));
  // i6_core counts cpus and memory for each process, and `needs` for each node.
  const uint32_t per_node = std::max(ranks / std::max(nodes, 1U), 1U);
  CAIRN_ASSIGN_OR_RETURN(const uint32_t cpu,
                         Take(params, "cpu_rqmt", "needs.cpu", needs.cpu(), per_node));
  CAIRN_ASSIGN_OR_RETURN(const uint64_t memory, Take(params, "mem_rqmt", "needs.mem",
                                                     needs.memory_bytes(), per_node * kGibibyte));
  CAIRN_ASSIGN_OR_RETURN(const double seconds,
                         Take(params, "time_rqmt", "needs.time", needs.time_seconds(), kHour));
  needs.set_nodes(nodes);
  needs.set_cpu(cpu);
  needs.set_memory_bytes(memory);
  needs.set_time_seconds(seconds);
  if (needs.gpu() == 0 && params.value("device", Json()) == "gpu") needs.set_gpu(per_node);
  return absl::OkStatus();
}

}  // namespace cairn::spec
