// Registers every operator with the dispatcher. One with a gradient, cairn::X, also gets
//   cairn::_X_forward(X's arguments) -> X's results, then what the backward pass needs
//   cairn::_X_backward(results, result_gradients, wanted, X's arguments) -> gradients
// which autograd calls through the dispatcher, so that tracing sees both passes.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "ops/torch/tensor_call.h"

namespace cairn::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using torch::jit::Stack;

struct Entry {
  Operator op;
  c10::FunctionSchema schema;

  std::string PassName(const char* pass) const { return "_" + op.Name() + "_" + pass; }
  Stack PopArguments(Stack& stack) const {
    return torch::jit::pop(stack, schema.arguments().size());
  }

  variable_list CallPass(const char* pass, Stack stack) const {
    const std::string name = "cairn::" + PassName(pass);
    c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), "").callBoxed(stack);
    return stack[0].toTensorVector();
  }
};

const std::vector<Entry>& Entries() {
  static const auto* const entries = [] {
    auto* all = new std::vector<Entry>;
    for (const Operator& op : AllOperators()) {
      all->push_back({op, torch::schema(("cairn::" + std::string(op.schema)).c_str())});
    }
    return all;
  }();
  return *entries;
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

struct CairnOperator : torch::autograd::Function<CairnOperator> {
  static variable_list forward(AutogradContext* context, at::TensorList differentiable,
                               const Entry* entry, const Stack* arguments) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    variable_list results = entry->CallPass("forward", *arguments);
    variable_list saved = results;
    const Stack outline = MapTensors(*arguments, [&](const at::Tensor& tensor) {
      saved.push_back(tensor);
      return at::Tensor();
    });
    context->save_for_backward(std::move(saved));
    context->saved_data["entry"] = static_cast<int64_t>(entry - Entries().data());
    context->saved_data["arguments"] = c10::ivalue::Tuple::create(outline);
    context->saved_data["results"] = std::ssize(results);
    context->saved_data["inputs"] = std::ssize(differentiable);
    results.resize(entry->schema.returns().size());
    context->mark_non_differentiable(
        {results.begin() + entry->op.differentiable_results, results.end()});
    return results;
  }

  static variable_list backward(AutogradContext* context, variable_list result_gradients) {
    const Entry& entry = Entries()[context->saved_data["entry"].toInt()];
    const int64_t inputs = context->saved_data["inputs"].toInt();
    std::vector<int64_t> wanted;
    for (int64_t i = 0; i < inputs; ++i) {
      if (context->needs_input_grad(i)) wanted.push_back(i);
    }
    const variable_list saved = context->get_saved_variables();
    auto next = saved.begin() + context->saved_data["results"].toInt();
    result_gradients.resize(entry.op.differentiable_results);
    Stack stack = {variable_list(saved.begin(), next), result_gradients, wanted};
    const Stack arguments = MapTensors(context->saved_data["arguments"].toTupleRef().elements(),
                                       [&](const at::Tensor&) { return *next++; });
    stack.insert(stack.end(), arguments.begin(), arguments.end());
    const variable_list computed = entry.CallPass("backward", std::move(stack));
    variable_list gradients(inputs + 2);  // `entry` and `arguments` count as inputs too.
    for (size_t i = 0; i < wanted.size(); ++i) gradients[wanted[i]] = computed[i];
    return gradients;
  }
};

void Push(const variable_list& results, Stack& stack) {
  stack.insert(stack.end(), results.begin(), results.end());
}

void Differentiate(const Entry& entry, const c10::OperatorHandle& handle, Stack& stack) {
  variable_list differentiable;
  VisitDifferentiable(entry.op, entry.schema,
                      torch::jit::last(stack, entry.schema.arguments().size()),
                      [&](Name, const at::Tensor& tensor) { differentiable.push_back(tensor); });
  const auto needs_gradient = [](const at::Tensor& tensor) { return tensor.requires_grad(); };
  if (at::GradMode::is_enabled() && std::ranges::any_of(differentiable, needs_gradient)) {
    const Stack arguments = entry.PopArguments(stack);
    Push(CairnOperator::apply(at::TensorList(differentiable), &entry, &arguments), stack);
  } else {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    handle.callBoxed(stack);
  }
}

void Infer(const Entry& entry, const c10::OperatorHandle&, Stack& stack) {
  Push(RunForward(entry.op, entry.schema, entry.PopArguments(stack), false), stack);
}

void ForwardPass(const Entry& entry, const c10::OperatorHandle&, Stack& stack) {
  stack.emplace_back(RunForward(entry.op, entry.schema, entry.PopArguments(stack), true));
}

void BackwardPass(const Entry& entry, const c10::OperatorHandle&, Stack& stack) {
  const Stack arguments = entry.PopArguments(stack);
  const Stack extra = torch::jit::pop(stack, 3);
  stack.emplace_back(RunBackward(entry.op, entry.schema, arguments, extra[0].toTensorVector(),
                                 extra[1].toTensorVector(), extra[2].toIntVector()));
}

class Kernel final : public c10::OperatorKernel {
 public:
  using Body = void (*)(const Entry&, const c10::OperatorHandle&, Stack&);

  Kernel(const Entry& entry, Body body) : entry_(entry), body_(body) {}
  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet, Stack* stack) {
    body_(entry_, handle, *stack);
  }

 private:
  const Entry& entry_;
  Body body_;
};

void Register(const Entry& entry, torch::Library& library) {
  const auto implement = [&](const std::string& name, c10::DispatchKey key, Kernel::Body body) {
    auto kernel = torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(entry, body));
    library.impl(name.c_str(), torch::dispatch(key, std::move(kernel)));
  };
  const auto define = [&](const std::string& name, const std::string& signature,
                          Kernel::Body body) {
    library.def((name + signature).c_str(), {at::Tag::pt2_compliant_tag});
    implement(name, c10::DispatchKey::CPU, body);
    implement(name, c10::DispatchKey::CUDA, body);
  };
  const std::string schema = entry.op.schema;
  const size_t open = schema.find('(');
  define(entry.op.Name(), schema.substr(open), Infer);
  implement(entry.op.Name(), c10::DispatchKey::Autograd, Differentiate);
  if (!entry.op.backward) return;
  const std::string rest = schema.substr(open + 1, schema.find("->") - open - 1) + "-> Tensor[]";
  define(entry.PassName("forward"), "(" + rest, ForwardPass);
  define(entry.PassName("backward"),
         "(Tensor[] results, Tensor[] result_gradients, int[] wanted, " + rest, BackwardPass);
  // A second derivative is an error, not a silent zero.
  library.impl(entry.PassName("backward").c_str(),
               torch::dispatch(c10::DispatchKey::Autograd,
                               torch::autograd::autogradNotImplementedFallback()));
}

}  // namespace

TORCH_LIBRARY(cairn, library) {
  for (const Entry& entry : Entries()) Register(entry, library);
}

}  // namespace cairn::ops
