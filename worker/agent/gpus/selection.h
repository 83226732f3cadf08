// Which of the machine's cards a worker offers.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cairn/v1/state.pb.h"
#include "worker/agent/common/options.h"
#include "worker/agent/gpus/nvml.h"

namespace cairn::worker {

using CardList = std::vector<const Card*>;

// The cards of `machine` that this value of CUDA_VISIBLE_DEVICES leaves. As in CUDA, the list ends
// at the first entry that names no card.
CardList VisibleCards(const std::vector<Card>& machine, const std::string& visible);

// The cards of `machine` that --gpus names, by nvidia-smi's numbers or by UUIDs.
absl::StatusOr<CardList> NamedCards(const std::vector<Card>& machine,
                                    const std::vector<std::string>& names);

// The cards that `options` names, or else those that CUDA_VISIBLE_DEVICES leaves, each with whether
// it is available now. A card that is split stands for its slices.
absl::StatusOr<std::vector<v1::Gpu>> SelectGpus(const Options& options);

}  // namespace cairn::worker
