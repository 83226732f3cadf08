#include "worker/agent/gpus/variables.h"

#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/environment.h"
#include "worker/agent/common/assignment.h"
#include "worker/agent/gpus/nvml.h"

namespace cairn::worker {
namespace {

// Makes the usual frameworks keep to the job's share of a card's memory. A setting that the job has
// made or inherits is left as it is.
void HoldToShare(const v1::Assignment& job, std::map<std::string, std::string>& variables) {
  const auto given = [&](const char* name) -> std::string {
    if (const auto own = variables.find(name); own != variables.end()) return own->second;
    for (std::string_view entry : job.environment()) {
      if (absl::ConsumePrefix(&entry, absl::StrCat(name, "="))) return std::string(entry);
    }
    return job.environment().empty() ? EnvironmentVariable(name) : "";
  };
  const auto suggest = [&](const char* name, const std::string& value) {
    if (given(name).empty()) variables[name] = value;
  };
  const std::string fraction = absl::StrCat(job.needs().gpu_share() / LocalRanks(job));
  // These two would otherwise take most of the card as they start.
  suggest("TF_FORCE_GPU_ALLOW_GROWTH", "true");
  suggest("XLA_PYTHON_CLIENT_MEM_FRACTION", fraction);

  // A PyTorch that is too old for this option fails on it in PYTORCH_CUDA_ALLOC_CONF, but does not
  // take CUDA's options from PYTORCH_ALLOC_CONF. A newer one reads only the former if both are set,
  // so that is changed only for cairn's own program, whose PyTorch is known.
  constexpr char kOption[] = "per_process_memory_fraction";
  const bool uses_older_name =
      job.program() == "cairn-torch" && !given("PYTORCH_CUDA_ALLOC_CONF").empty();
  const char* name = uses_older_name ? "PYTORCH_CUDA_ALLOC_CONF" : "PYTORCH_ALLOC_CONF";
  if (const std::string options = given(name); options.find(kOption) == std::string::npos) {
    variables[name] = absl::StrCat(options, options.empty() ? "" : ",", kOption, ":", fraction);
  }
}

}  // namespace

void AddGpuVariables(const v1::Assignment& job, std::map<std::string, std::string>& variables) {
  std::vector<std::string> uuids;
  std::vector<std::string> numbers;
  for (const std::string& id : job.gpus()) {
    const Card* card = FindCard(id);
    const std::string number =
        card != nullptr && card->cuda_number ? absl::StrCat(*card->cuda_number) : id;
    uuids.push_back(card != nullptr && !card->uuid.empty() ? card->uuid : number);
    numbers.push_back(card != nullptr && card->is_slice() ? card->uuid : number);
  }
  variables["CUDA_VISIBLE_DEVICES"] = absl::StrJoin(uuids, ",");
  if (job.gpus().empty()) return;
  variables["CAIRN_GPU_NUMBERS"] = absl::StrJoin(numbers, ",");
  variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";  // The numbers hold only in this order.
  const double share = job.needs().gpu_share();
  variables["CAIRN_GPU_SHARE"] = absl::StrCat(share > 0 ? share : 1);
  if (share > 0) HoldToShare(job, variables);
}

}  // namespace cairn::worker
