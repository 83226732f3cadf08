#include "worker/toolkit/train/interpreter/races.h"

#include <torch/csrc/autograd/autograd.h>

#include <bit>
#include <cmath>

#include "absl/strings/str_format.h"
#include "worker/toolkit/train/device/runtime.h"

namespace cairn::train {
namespace {

// The first round also loads kernels and lets cuDNN plan, so the best of several counts.
constexpr int kRounds = 4;

double BestSeconds(const Contender& contender, const std::vector<at::Tensor>& given) {
  std::vector<at::Tensor> inputs, differentiable;
  for (const at::Tensor& input : given) {
    inputs.push_back(
        input.detach().requires_grad_(input.requires_grad() && at::GradMode::is_enabled()));
    if (inputs.back().requires_grad()) differentiable.push_back(inputs.back());
  }
  const auto run = [&] {
    const at::Tensor result = contender(inputs);
    if (!differentiable.empty()) torch::autograd::grad({result.sum()}, differentiable);
  };
  double best = INFINITY;
  for (int round = 0; round < kRounds; ++round)
    best = std::min(best, CurrentGpu().accelerator.Seconds(run));
  return best;
}

}  // namespace

std::map<std::string, bool>& RaceResults() {
  static std::map<std::string, bool> results;
  return results;
}

std::string SizeClass(int64_t sequences, int64_t frames) {
  // Both kernels' times grow in step with the frames, so those classes are wider.
  int64_t most_frames = 64;
  while (most_frames < frames) most_frames *= 4;
  return absl::StrFormat("up to %d sequences of %d frames", std::bit_ceil<uint64_t>(sequences),
                         most_frames);
}

bool OwnKernelWins(std::string work, const std::vector<at::Tensor>& inputs, const Contender& own,
                   const Contender& pytorchs) {
  if (inputs[0].is_cpu()) return true;
  if (at::GradMode::is_enabled()) work += ", with gradients";
  if (const auto known = RaceResults().find(work); known != RaceResults().end())
    return known->second;
  const double ours = BestSeconds(own, inputs);
  double theirs = INFINITY;
  try {
    theirs = BestSeconds(pytorchs, inputs);
  } catch (const c10::OutOfMemoryError&) {
    absl::PrintF("race: %s: PyTorch's kernel runs out of memory\n", work);
  }
  absl::PrintF("race: %s: cairn %.3f ms, PyTorch %.3f ms; using %s\n", work, 1e3 * ours,
               1e3 * theirs, ours <= theirs ? "cairn's" : "PyTorch's");
  return RaceResults()[work] = ours <= theirs;
}

}  // namespace cairn::train
