#include "worker/toolkit/train/interpreter/own_operators.h"

#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>

#include "absl/cleanup/cleanup.h"
#include "worker/graph/size_expression.h"
#include "worker/toolkit/train/device/padding.h"
#include "worker/toolkit/train/interpreter/fused_operators.h"
#include "worker/toolkit/train/interpreter/host_twins.h"
#include "worker/toolkit/train/interpreter/layer_check.h"
#include "worker/toolkit/train/interpreter/recurrent.h"

namespace cairn::train {
namespace {

using c10::IValue;

// PyTorch makes this check in Python. Without it, the running variance would become NaN unnoticed.
void CheckedBatchNorm(Values& stack) {
  const at::Tensor& x = stack[0].toTensor();
  TORCH_CHECK(!stack[5].toBool() || x.numel() > x.size(1),
              "in training, batch norm needs more than "
              "one value for each channel, but got ",
              x.sizes(), "; leave out sequences this short");
  stack = CallOperator("aten::batch_norm", "", std::move(stack));
}

// (x, n, dim, norm). cuFFT makes a plan for each number of rows, and PyTorch keeps thousands of
// them in memory that its allocator knows nothing of. With rounded numbers, a job needs few.
void RealFftOfCommonSize(Values& stack) {
  const at::Tensor x = stack[0].toTensor();
  if (x.dim() <= 1 || x.numel() == 0 || stack[2].toInt() != -1) {
    stack = CallOperator("aten::fft_rfft", "", std::move(stack));
    return;
  }
  const int64_t rows = x.numel() / x.size(-1);
  stack[0] = at::constant_pad_nd(x.reshape({rows, -1}), {0, 0, 0, RoundToCommonSize(rows) - rows});
  stack = CallOperator("aten::fft_rfft", "", std::move(stack));
  std::vector<int64_t> shape = x.sizes().vec();
  shape.back() = -1;
  stack = {stack[0].toTensor().narrow(0, 0, rows).reshape(shape)};
}

// ---- Sizes

Kernel SizeOperator(const std::string& name) {
  if (name == "complex") {
    return [](Values& stack) { stack = {c10::complex(stack[0].toDouble(), stack[1].toDouble())}; };
  }
  return [name](Values& stack) {
    std::vector<graph::Number> operands;
    for (const IValue& value : stack) {
      operands.push_back(value.isBool()  ? graph::Number(value.toBool())
                         : value.isInt() ? graph::Number(value.toInt())
                                         : graph::Number(value.toDouble()));
    }
    const absl::StatusOr<graph::Number> result = graph::ApplySizeOperator(name, operands);
    TORCH_CHECK(result.ok(), result.status().message());
    stack = {std::visit([](auto number) { return IValue(number); }, *result)};
  };
}

// ---- Higher-order operators

bool IsTrue(const IValue& value) {
  return value.isTensor() ? HostTwins::Of(value.toTensor()).is_nonzero()
                          : value.toScalar().toBool();
}

Values Joined(Values first, c10::ArrayRef<IValue> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Calls `body` on each row of `sequences`. Its first results are carried; the others are stacked.
Values Scan(const Function& body, Values carried, const IValue& sequences, const IValue& others) {
  std::vector<Tensors> rows, results;
  for (const at::Tensor& sequence : TensorsOf(sequences)) rows.push_back(sequence.unbind());
  TORCH_CHECK(!rows.at(0).empty(), "there is nothing to loop over");
  for (size_t step = 0; step < rows[0].size(); ++step) {
    Values inputs = carried;
    for (const Tensors& sequence : rows) inputs.emplace_back(sequence[step]);
    const Values outputs = body(Joined(std::move(inputs), others.toListRef()));
    std::copy_n(outputs.begin(), carried.size(), carried.begin());
    results.resize(outputs.size() - carried.size());
    for (size_t i = 0; i < results.size(); ++i) {
      results[i].push_back(outputs[carried.size() + i].toTensor());
    }
  }
  for (const Tensors& result : results) carried.emplace_back(at::stack(result));
  return carried;
}

// (device type, dtype, enabled, cache, function, inputs...). The type is that of capture's device.
Values WithAutocast(const Function& function, const Values& stack, at::DeviceType device) {
  const absl::Cleanup restore = [device, enabled = at::autocast::is_autocast_enabled(device),
                                 dtype = at::autocast::get_autocast_dtype(device)] {
    at::autocast::set_autocast_enabled(device, enabled);
    at::autocast::set_autocast_dtype(device, dtype);
  };
  const bool enabled = stack[2].toBool();
  at::autocast::set_autocast_enabled(device, enabled);
  if (enabled && !stack[1].isNone())
    at::autocast::set_autocast_dtype(device, stack[1].toScalarType());
  return function({stack.begin() + 5, stack.end()});
}

Values CallHigherOrder(std::string_view name, const std::vector<Function>& functions,
                       const Values& stack, at::Device device) {
  if (name == "cond") return functions.at(IsTrue(stack[0]) ? 0 : 1)(stack[3].toListRef().vec());
  if (name == "scan") return Scan(functions.at(0), stack[1].toListRef().vec(), stack[2], stack[3]);
  if (name == "map_impl") return Scan(functions.at(0), {}, stack[1], stack[2]);
  if (name == "wrap_with_autocast") return WithAutocast(functions.at(0), stack, device.type());
  if (name == "wrap_with_set_grad_enabled") {
    const at::AutoGradMode mode(stack[0].toBool() && at::GradMode::is_enabled());
    return functions.at(0)({stack.begin() + 2, stack.end()});
  }
  TORCH_CHECK(name == "while_loop", "cairn cannot run this operator");
  Values carried = stack[2].toListRef().vec();
  while (IsTrue(functions.at(0)(Joined(carried, stack[3].toListRef())).at(0))) {
    carried = functions.at(1)(Joined(carried, stack[3].toListRef()));
  }
  return carried;
}

}  // namespace

Kernel FindOwnOperator(const std::string& op, std::vector<Function> functions, at::Device device) {
  const std::string name = op.substr(op.find("::") + 2);
  if (op.starts_with("size::")) return SizeOperator(name);
  if (op.starts_with("higher_order::")) {
    return [name, functions = std::move(functions), device](Values& stack) {
      stack = CallHigherOrder(name, functions, stack, device);
    };
  }
  if (Kernel recurrent = FindRecurrentOperator(op)) return recurrent;
  if (Kernel fused = FindFusedOperator(op)) {
    CheckLayerOnCardOnce(op, device);
    return fused;
  }
  if (op == "aten::fft_rfft" && !device.is_cpu()) return RealFftOfCommonSize;
  if (op == "aten::batch_norm") return CheckedBatchNorm;
  if (op == "aten::item" || op == "aten::_local_scalar_dense") {
    return [](Values& it) { it = {HostTwins::Of(it[0].toTensor()).item()}; };
  }
  // Whether a view is possible depends on strides, and so on kernels that capture did not run.
  if (op == "aten::view" || op == "aten::_unsafe_view") {
    return [](Values& it) { it = {it[0].toTensor().reshape(it[1].toIntVector())}; };
  }
  return nullptr;
}

}  // namespace cairn::train
