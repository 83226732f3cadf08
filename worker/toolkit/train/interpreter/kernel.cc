#include "worker/toolkit/train/interpreter/kernel.h"

#include <ATen/core/dispatch/Dispatcher.h>

namespace cairn::train {

Tensors TensorsOf(const IValue& list) {
  Tensors tensors;
  for (const IValue& item : list.toListRef()) tensors.push_back(item.toTensor());
  return tensors;
}

Values CallOperator(const std::string& name, const char* overload, Values stack) {
  const c10::OperatorHandle op =
      c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), overload);
  const std::vector<c10::Argument>& declared = op.schema().arguments();
  while (stack.size() < declared.size())
    stack.push_back(declared[stack.size()].default_value().value());
  op.callBoxed(stack);
  return stack;
}

}  // namespace cairn::train
