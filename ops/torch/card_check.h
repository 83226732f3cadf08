// Compares a device's kernels with the CPU's, on the card itself.
#pragma once

#include "ops/bindings/call.h"
#include "ops/torch/devices.h"

namespace cairn::ops {

// Runs the operator and its gradient on small ragged cases, and throws std::runtime_error on a
// difference. The device must be current.
void CheckOnCard(const Operator& op, Device device);

// The same, unless it has passed before for this kind of card, driver and build, in this process or
// in another of the user's. Any thread may call it.
void CheckOnCardOnce(const Operator& op, Device device);

}  // namespace cairn::ops
