// The kernels of ops/layers, and cairn's matrix product, with autograd. All tensors are on the CPU
// and not empty; reals are float32. fused_operators.cc gives the shapes.
#pragma once

#include <ATen/core/Tensor.h>

#include "ops/layers/attention.h"
#include "worker/toolkit/train/interpreter/dropout_options.h"

namespace cairn::train::cpu {

// Unlike MKL's, this product is as fast on AMD's processors as on Intel's.
at::Tensor Linear(const at::Tensor& x, const at::Tensor& weight,
                  const std::optional<at::Tensor>& bias);

at::Tensor Dropout(const at::Tensor& x, const DropoutOptions& options,
                   const std::optional<at::Tensor>& residual = std::nullopt);

at::Tensor GatedDepthwise(const at::Tensor& x, const at::Tensor& lengths, const at::Tensor& weight,
                          const at::Tensor& bias, bool is_causal);

at::Tensor HalvingConvolution(const at::Tensor& image, const at::Tensor& lengths,
                              const at::Tensor& weight, const at::Tensor& bias);

at::Tensor RelativeAttention(const at::Tensor& projected, const at::Tensor& distances,
                             const at::Tensor& content_bias, const at::Tensor& position_bias,
                             const at::Tensor& lengths, ops::AttentionWindow window);

}  // namespace cairn::train::cpu
