// PyTorch 2.16 no longer has this header. The class that took its place is made in the same way.
#pragma once

#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>

// An alias would clash with the declaration of the old class, which PyTorch's headers still have.
#define ProcessGroupNCCL nccl2::ProcessGroupNCCL
