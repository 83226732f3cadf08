// What `cairn doctor` asks of the trainer. Both print their answer, and return the exit status.
#pragma once

namespace cairn::train {

// The versions of PyTorch and its GPU libraries, and the cards, as JSON.
int DescribeGpus();

// Checks every kernel on each card, runs the races, and compares a few steps with the CPU's.
int CheckGpus();

}  // namespace cairn::train
