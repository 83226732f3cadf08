// The kernels of ops/cuda/layers, with autograd. Each function gives an undefined tensor if its
// kernels do not take such arguments, as on a CPU or for a width that is no multiple of 8.
// fused_operators.cc gives the shapes.
#pragma once

#include <ATen/core/Tensor.h>

#include "ops/layers/attention.h"
#include "worker/toolkit/train/interpreter/dropout_options.h"

namespace cairn::train::gpu {

at::Tensor Dropout(const at::Tensor& x, const DropoutOptions& options,
                   const std::optional<at::Tensor>& residual = std::nullopt);

at::Tensor LayerNorm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                     at::ScalarType result_type, bool applies_silu);

at::Tensor GatedDepthwise(const at::Tensor& x, const at::Tensor& lengths, const at::Tensor& weight,
                          const at::Tensor& bias, bool is_causal);

at::Tensor RelativeAttention(const at::Tensor& projected, const at::Tensor& distances,
                             const at::Tensor& content_bias, const at::Tensor& position_bias,
                             const at::Tensor& lengths, double dropout,
                             ops::AttentionWindow window);

}  // namespace cairn::train::gpu
