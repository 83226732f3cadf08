// Defines the operators for programs on LibTorch's C++ API, with autograd and autocast. Their
// kernels are in kernels.cc, and cairn/ops/_definitions.py does the same as this file for Python.
#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "ops/bindings/call.h"

namespace cairn::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using torch::jit::Stack;

variable_list CallPass(const Operator& op, const char* pass, Stack stack) {
  const std::string name = "cairn::_" + op.Name() + "_" + pass;
  c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), "").callBoxed(stack);
  return stack[0].toTensorVector();
}

// Replaces each tensor among the arguments, also inside lists.
Stack MapTensors(c10::ArrayRef<c10::IValue> arguments,
                 const std::function<at::Tensor(const at::Tensor&)>& replace) {
  Stack mapped;
  for (const c10::IValue& value : arguments) {
    if (value.isTensorList()) {
      variable_list tensors = value.toTensorVector();
      for (at::Tensor& tensor : tensors) tensor = replace(tensor);
      mapped.emplace_back(tensors);
    } else {
      mapped.push_back(value.isTensor() ? replace(value.toTensor()) : value);
    }
  }
  return mapped;
}

// PyTorch moves the tensors out of a list that it hands to a kernel on the stable interface.
Stack WithOwnLists(c10::ArrayRef<c10::IValue> arguments) {
  return MapTensors(arguments, [](const at::Tensor& tensor) { return tensor; });
}

struct CairnOperator : torch::autograd::Function<CairnOperator> {
  static variable_list forward(AutogradContext* context, at::TensorList differentiable,
                               const Operator* op, const Stack* arguments, size_t result_count) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    variable_list results = CallPass(*op, "forward", WithOwnLists(*arguments));
    variable_list saved = results;
    const Stack outline = MapTensors(*arguments, [&](const at::Tensor& tensor) {
      saved.push_back(tensor);
      return at::Tensor();
    });
    context->save_for_backward(std::move(saved));
    context->saved_data["operator"] = static_cast<int64_t>(op - AllOperators().data());
    context->saved_data["arguments"] = c10::ivalue::Tuple::create(outline);
    context->saved_data["results"] = std::ssize(results);
    context->saved_data["inputs"] = std::ssize(differentiable);
    results.resize(result_count);
    context->mark_non_differentiable({results.begin() + op->differentiable_results, results.end()});
    return results;
  }

  static variable_list backward(AutogradContext* context, variable_list result_gradients) {
    const Operator& op = AllOperators()[context->saved_data["operator"].toInt()];
    const int64_t inputs = context->saved_data["inputs"].toInt();
    std::vector<int64_t> wanted;
    for (int64_t i = 0; i < inputs; ++i) {
      if (context->needs_input_grad(i)) wanted.push_back(i);
    }
    const variable_list saved = context->get_saved_variables();
    auto next = saved.begin() + context->saved_data["results"].toInt();
    result_gradients.resize(op.differentiable_results);
    Stack stack = {variable_list(saved.begin(), next), result_gradients, wanted};
    const Stack arguments = MapTensors(context->saved_data["arguments"].toTupleRef().elements(),
                                       [&](const at::Tensor&) { return *next++; });
    stack.insert(stack.end(), arguments.begin(), arguments.end());
    const variable_list computed = CallPass(op, "backward", std::move(stack));
    variable_list gradients(inputs + 3);  // The other three arguments of forward count too.
    for (size_t i = 0; i < wanted.size(); ++i) gradients[wanted[i]] = computed[i];
    return gradients;
  }
};

void Differentiate(const Operator& op, const c10::OperatorHandle& handle, Stack& stack) {
  const std::vector<c10::Argument>& declared = handle.schema().arguments();
  const auto given = torch::jit::last(stack, declared.size());
  variable_list differentiable;
  for (size_t i = 0; i < declared.size(); ++i) {
    if (std::ranges::count(op.differentiable_arguments, declared[i].name()) == 0) continue;
    MapTensors(given[i], [&](const at::Tensor& tensor) {
      if (tensor.defined()) differentiable.push_back(tensor);
      return tensor;
    });
  }
  if (at::GradMode::is_enabled() &&
      std::ranges::any_of(differentiable, &at::Tensor::requires_grad)) {
    const Stack arguments = torch::jit::pop(stack, declared.size());
    const variable_list results = CairnOperator::apply(
        at::TensorList(differentiable), &op, &arguments, handle.schema().returns().size());
    stack.insert(stack.end(), results.begin(), results.end());
  } else {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    std::ranges::move(WithOwnLists(given), stack.end() - std::ssize(declared));
    handle.callBoxed(stack);
  }
}

void CastFirstArgument(const Operator& op, const c10::OperatorHandle& handle, Stack& stack) {
  const c10::impl::ExcludeDispatchKeyGuard without_autocast(c10::autocast_dispatch_keyset);
  c10::IValue& first = *(stack.end() - std::ssize(handle.schema().arguments()));
  const at::DeviceType device = first.toTensor().device().type();
  const at::ScalarType type = op.under_autocast == UnderAutocast::kFloat32
                                  ? at::kFloat
                                  : at::autocast::get_autocast_dtype(device);
  if (at::autocast::is_eligible(first.toTensor(), device)) first = first.toTensor().to(type);
  handle.callBoxed(stack);
}

class Wrapper final : public c10::OperatorKernel {
 public:
  using Body = void (*)(const Operator&, const c10::OperatorHandle&, Stack&);

  Wrapper(const Operator& op, Body body) : op_(op), body_(body) {}
  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet, Stack* stack) {
    body_(op_, handle, *stack);
  }

 private:
  const Operator& op_;
  Body body_;
};

void Define(const Operator& op, torch::Library& library) {
  using Key = c10::DispatchKey;
  const auto wrap = [&](Key key, Wrapper::Body body) {
    auto kernel = torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Wrapper>(op, body));
    library.impl(op.Name().c_str(), torch::dispatch(key, std::move(kernel)));
  };
  library.def(op.schema);
  wrap(Key::Autograd, Differentiate);
  for (const Key key : {Key::AutocastCPU, Key::AutocastCUDA, Key::AutocastPrivateUse1}) {
    if (op.under_autocast != UnderAutocast::kUnchanged) wrap(key, CastFirstArgument);
  }
  if (!op.backward) return;
  library.def(op.ForwardSchema().c_str());
  library.def(op.BackwardSchema().c_str());
  // A second derivative is an error, not a silent zero.
  library.impl(("_" + op.Name() + "_backward").c_str(),
               torch::dispatch(Key::Autograd, torch::autograd::autogradNotImplementedFallback()));
}

}  // namespace

TORCH_LIBRARY(cairn, library) {
  for (const Operator& op : AllOperators()) Define(op, library);
}

}  // namespace cairn::ops
