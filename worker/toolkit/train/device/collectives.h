// c10d's connection between ranks on CPUs.
#pragma once

#include <chrono>

#include "worker/toolkit/train/device/accelerator.h"

namespace cairn::train {

// Evaluation is shared out like training, so the longest wait is for the leader to read a
// checkpoint. A rank that dies is noticed at once, by the Lifeline.
inline constexpr std::chrono::minutes kCollectiveTimeout(30);

// Throws if there is no route to the leader.
c10::intrusive_ptr<c10d::Backend> ConnectByGloo(const c10::intrusive_ptr<c10d::Store>& store,
                                                const Rendezvous& rendezvous);

}  // namespace cairn::train
