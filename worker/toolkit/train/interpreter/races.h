// Chooses between cairn's GPU kernel and PyTorch's for the same work, by timing both on the card.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace cairn::train {

// Computes the work's first result from the tensors that may need a gradient.
using Contender = std::function<at::Tensor(const std::vector<at::Tensor>& inputs)>;

// The first call for a class of shapes times both, with their gradients if the inputs need them,
// and logs the result. `work` names the class. On a CPU there is no race: cairn's kernels win.
bool OwnKernelWins(std::string work, const std::vector<at::Tensor>& inputs, const Contender& own,
                   const Contender& pytorchs);

// The words for sizes that race together, as in "up to 32 sequences of 1024 frames".
std::string SizeClass(int64_t sequences, int64_t frames);

// Whether cairn's kernel won, by class. A training saves them, and puts them back when it resumes.
std::map<std::string, bool>& RaceResults();

}  // namespace cairn::train
