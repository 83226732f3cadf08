#include "worker/toolkit/train/interpreter/layer_check.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/autograd.h>

#include <map>
#include <mutex>
#include <set>

#include "worker/toolkit/train/device/runtime.h"
#include "worker/toolkit/train/interpreter/fused_operators.h"

namespace cairn::train {
namespace {

// Irregular values that bfloat16 holds exactly.
at::Tensor SampleValues(at::IntArrayRef shape, double phase) {
  const at::Tensor places = at::arange(c10::multiply_integers(shape), at::kFloat).add(phase);
  return places.square().sin().to(at::kBFloat16).to(at::kFloat).view(shape);
}

struct LayerSample {
  Values arguments;
  // The arguments that come from products, which under autocast makes them bfloat16.
  std::set<size_t> products;
};

std::map<std::string, LayerSample> LayerSamples() {
  constexpr int64_t kFrames = 5, kRows = 2 * kFrames, kDim = 16;
  const at::Tensor lengths = at::tensor({kFrames, int64_t{3}});
  const at::Tensor x = SampleValues({kRows, kDim}, 1), bias = SampleValues({kDim}, 2);
  const c10::IValue unused = at::tensor({0});  // Masks serve only PyTorch's operators.
  return {{"fused::add_dropout", {{x, SampleValues({kRows, kDim}, 3), 0.5, 0.0}, {1}}},
          {"fused::silu_dropout", {{x, 0.0}, {0}}},
          {"fused::layer_norm", {{x, SampleValues({kDim}, 3), bias, true, true}, {}}},
          {"fused::gated_depthwise",
           {{SampleValues({kRows, 2 * kDim}, 1), lengths, unused, SampleValues({kDim, 1, 3}, 3),
             bias, false},
            {0}}},
          {"fused::relative_attention",
           {{SampleValues({kRows, 3 * kDim}, 1), x, bias.view({2, 1, -1}),
             SampleValues({2, 1, kDim / 2}, 3), lengths, unused, 0.0, 0, -1},
            {0, 1}}}};
}

// The result, then the gradients, all in float32 on the CPU.
Tensors BothPassesOfLayer(const std::string& op, const LayerSample& sample, at::Device device,
                          bool bfloat16) {
  Values stack = sample.arguments;
  Tensors inputs;
  for (size_t i = 0; i < stack.size(); ++i) {
    if (!stack[i].isTensor()) continue;
    at::Tensor tensor = stack[i].toTensor().to(device).detach();
    if (bfloat16 && sample.products.contains(i)) tensor = tensor.to(at::kBFloat16);
    if (tensor.is_floating_point()) inputs.push_back(tensor.requires_grad_());
    stack[i] = tensor;
  }
  {
    const Autocast autocast(device.type(), bfloat16);
    FindFusedOperator(op)(stack);
  }
  const at::Tensor& result = stack[0].toTensor();
  const at::Tensor upstream = SampleValues(result.sizes(), 4).to(device).to(result.scalar_type());
  Tensors all = torch::autograd::grad({result}, inputs, {upstream});
  all.insert(all.begin(), result);
  for (at::Tensor& tensor : all) tensor = tensor.detach().to(at::kFloat).cpu();
  return all;
}

}  // namespace

std::vector<std::string> LayersWithGpuKernels() {
  std::vector<std::string> names;
  for (const auto& [name, sample] : LayerSamples()) names.push_back(name);
  return names;
}

void CheckLayerOnCard(const std::string& op, at::Device device) {
  const c10::InferenceMode ordinary_tensors(false);
  const at::AutoGradMode gradients(true);
  const LayerSample sample = LayerSamples().at(op);
  const Tensors expected = BothPassesOfLayer(op, sample, at::kCPU, /*bfloat16=*/false);
  for (const bool bfloat16 : {false, true}) {
    const Tensors found = BothPassesOfLayer(op, sample, device, bfloat16);
    for (size_t i = 0; i < found.size(); ++i) {
      const auto error = found[i].sub(expected[i]).abs().max().item<float>();
      const auto largest = expected[i].abs().max().item<float>();
      TORCH_CHECK(error <= (bfloat16 ? 0.04 : 0.01) * largest, "cairn's kernel for ", op,
                  " is wrong on ", CurrentGpu().card.name, " in ",
                  bfloat16 ? "bfloat16" : "float32", ": ", i == 0 ? "the result" : "a gradient",
                  " differs from the CPU's by ", error, ", among values of up to ", largest,
                  "; please report this with the output of `cairn doctor --gpu`");
    }
  }
}

void CheckLayerOnCardOnce(const std::string& op, at::Device device) {
  if (device.is_cpu()) return;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  static auto* const unchecked = new std::vector<std::string>(LayersWithGpuKernels());
  if (std::ranges::count(*unchecked, op) == 0) return;
  CheckLayerOnCard(op, device);
  std::erase(*unchecked, op);
}

}  // namespace cairn::train
