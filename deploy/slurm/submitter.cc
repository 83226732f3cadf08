#include "deploy/slurm/submitter.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "base/status.h"

namespace cairn::slurm {
namespace {

using site::MemoryOption;

// Whether Slurm failed to answer, as opposed to refusing. More questions would only add to the load
// of a busy controller.
bool IsSilence(const absl::Status& status) {
  return !absl::IsUnavailable(status) || absl::StrContains(status.message(), "timed out") ||
         absl::StrContains(status.message(), "Unable to contact");
}

}  // namespace

MemoryOption Submitter::MemoryOptionFor(const site::Pool& pool, uint32_t gpu) const {
  const auto found = found_.find({pool.name, gpu > 0});
  return pool.memory_option.value_or(found == found_.end() ? MemoryOption::kPerNode
                                                           : found->second);
}

std::string Submitter::Script(const site::Pool& pool, const Batch& batch) const {
  return BatchScript(origin_, pool, batch, MemoryOptionFor(pool, batch.gpu));
}

absl::StatusOr<std::string> Submitter::Submit(const site::Pool& pool, const Batch& batch) {
  if (const absl::Status made = MakeFolders(origin_.log_folder()); !made.ok()) {
    return absl::UnavailableError(made.message());  // kNotFound is for a missing sbatch.
  }
  absl::StatusOr<std::string> id = commands_.Submit(Script(pool, batch), pool.clusters);
  if (id.ok() || IsSilence(id.status()) || !FindOtherMemoryOption(pool, batch)) return id;
  return commands_.Submit(Script(pool, batch), pool.clusters);
}

// Each site words its refusal in its own way, or not at all, so this goes by trial.
bool Submitter::FindOtherMemoryOption(const site::Pool& pool, const Batch& batch) {
  if (pool.memory_option) return false;
  // A request that is merely too large must be reported, and not made without its size.
  Batch modest = batch;
  modest.mebibytes = std::min<int64_t>(batch.mebibytes, int64_t{1024} * batch.cpu);
  const auto test = [&](MemoryOption option) {
    return commands_.Test(BatchScript(origin_, pool, modest, option));
  };
  const MemoryOption present = MemoryOptionFor(pool, batch.gpu);
  const auto is_refused = [&] {
    const absl::Status answer = test(present);
    return !answer.ok() && !IsSilence(answer);
  };
  if (!is_refused()) return false;
  for (const MemoryOption other : {MemoryOption::kPerNode, MemoryOption::kPerCpu,
                                   MemoryOption::kPerGpu, MemoryOption::kNone}) {
    if (other == present || (other == MemoryOption::kPerGpu && batch.gpu == 0)) continue;
    if (!test(other).ok()) continue;
    // The refusal may have had a cause that has passed meanwhile.
    if (!is_refused()) return false;
    found_[{pool.name, batch.gpu > 0}] = other;
    spdlog::info("Slurm refuses mem_option: {} for {}; going on with {}", site::NameOf(present),
                 batch.name, site::NameOf(other));
    return true;
  }
  return false;
}

}  // namespace cairn::slurm
