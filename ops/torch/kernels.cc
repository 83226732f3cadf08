// Gives the dispatcher a kernel for every operator, when this library is loaded. The stable
// interface has neither autograd nor autocast, so whoever loads it defines the operators and adds
// those: definitions.cc for C++, and cairn/ops/_definitions.py for Python.
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>

#include <array>
#include <optional>
#include <utility>

#include "ops/torch/card_check.h"
#include "ops/torch/tensor_call.h"

namespace cairn::ops {
namespace {

using torch::stable::detail::from;
using torch::stable::detail::to;

enum class Pass { kInfer, kForward, kBackward };

struct Kernel {
  const Operator* op;
  Pass pass;
  std::string name;
  std::vector<Parameter> parameters;
};

const std::vector<Kernel>& Kernels() {
  static const auto* const kernels = [] {
    auto* all = new std::vector<Kernel>;
    for (const Operator& op : AllOperators()) {
      const auto add = [&](Pass pass, const std::string& schema) {
        all->push_back({&op, pass, schema.substr(0, schema.find('(')), ParametersOf(schema)});
      };
      add(Pass::kInfer, op.schema);
      if (!op.backward) continue;
      add(Pass::kForward, op.ForwardSchema());
      add(Pass::kBackward, op.BackwardSchema());
    }
    return all;
  }();
  return *kernels;
}

template <typename T>
Value TakeOptional(StableIValue value) {
  const auto given = to<std::optional<T>>(value);
  return given ? Value(*given) : Value();
}

// A kernel owns what is on its stack.
Value Take(const std::string& type, StableIValue value) {
  if (type == "Tensor") return to<Tensor>(value);
  if (type == "Tensor?") return TakeOptional<Tensor>(value);
  if (type == "Tensor[]") return to<Tensors>(value);
  if (type == "int" || type == "SymInt") return to<int64_t>(value);
  if (type == "int?") return TakeOptional<int64_t>(value);
  if (type == "int[]") return to<std::vector<int64_t>>(value);
  if (type == "float") return to<double>(value);
  if (type == "bool") return to<bool>(value);
  if (type == "str") return to<std::string>(value);
  throw std::logic_error("an operator has an argument of the unknown type " + type);
}

// A kernel's copies and conversions are not for autograd to record.
class WithoutGradients {
 public:
  WithoutGradients() { aoti_torch_grad_mode_set_enabled(false); }
  ~WithoutGradients() { aoti_torch_grad_mode_set_enabled(was_enabled_); }

 private:
  const bool was_enabled_ = aoti_torch_grad_mode_is_enabled();
};

void Run(const Kernel& kernel, StableIValue* stack) {
  Arguments arguments;
  for (const Parameter& parameter : kernel.parameters)
    arguments.emplace_back(parameter.name, Take(parameter.type, stack[arguments.size()]));
  const auto own = arguments.begin() + (kernel.pass == Pass::kBackward ? 3 : 0);
  const Arguments extra(arguments.begin(), own);
  arguments.erase(arguments.begin(), own);

  const WithoutGradients without_gradients;
  const Device device = DeviceOf(std::get<Tensor>(arguments[0].second));
  std::optional<torch::stable::accelerator::DeviceGuard> guard;
  if (device.kind != DeviceKind::kCpu) {
    guard.emplace(device.index);
    CheckOnCardOnce(*kernel.op, device);
  }
  if (kernel.pass == Pass::kInfer) {
    for (const Tensor& result : RunForward(*kernel.op, arguments, false)) *stack++ = from(result);
  } else if (kernel.pass == Pass::kForward) {
    *stack = from(RunForward(*kernel.op, arguments, true));
  } else {
    *stack = from(RunBackward(*kernel.op, arguments, std::get<Tensors>(extra[0].second),
                              std::get<Tensors>(extra[1].second),
                              std::get<std::vector<int64_t>>(extra[2].second)));
  }
}

// The interface passes no context to a kernel, so each needs a function of its own.
template <size_t... kIndexes>
constexpr auto Entrances(std::index_sequence<kIndexes...>) {
  return std::array{
      +[](StableIValue* stack, uint64_t, uint64_t) { Run(Kernels()[kIndexes], stack); }...};
}

bool Register() {
  using torch::stable::detail::StableLibrary;
  constexpr auto kEntrances = Entrances(std::make_index_sequence<96>());
  for (const char* key : {"CPU", "CUDA", "PrivateUse1"}) {
    // Never destroyed, as that would take the kernels away.
    auto* library = new StableLibrary(StableLibrary::Kind::IMPL, "cairn", key, __FILE__, __LINE__);
    for (size_t i = 0; i < Kernels().size(); ++i)
      library->impl(Kernels()[i].name.c_str(), kEntrances.at(i));
  }
  return true;
}

[[maybe_unused]] const bool kRegistered = Register();

}  // namespace
}  // namespace cairn::ops
