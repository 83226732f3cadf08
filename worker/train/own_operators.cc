#include "worker/train/own_operators.h"

#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_pack_padded_sequence.h>
#include <ATen/ops/_pad_packed_sequence.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "worker/graph/size_expression.h"
#include "worker/train/dropout_mask.h"

namespace cairn::train {
namespace {

using c10::IValue;
using Tensors = std::vector<at::Tensor>;

Values CallOperator(const std::string& name, const char* overload, Values stack) {
  c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), overload).callBoxed(stack);
  return stack;
}

at::Tensor Dropout(const at::Tensor& x, double rate, bool training) {
  if (!training || !x.is_cpu() || rate <= 0 || rate >= 1) return at::dropout(x, rate, training);
  const at::Tensor mask = at::empty_like(x, at::kFloat);
  FillDropoutMask(std::span(mask.mutable_data_ptr<float>(), mask.numel()), rate,
                  at::empty({}, at::kLong).random_().item<int64_t>());
  return x.mul(mask.to(x.scalar_type()));
}

// ---- Recurrent layers

Tensors TensorsOf(const IValue& list) {
  Tensors tensors;
  for (const IValue& item : list.toListRef()) tensors.push_back(item.toTensor());
  return tensors;
}

// The arguments from `hx` on, which aten::lstm.input and cairn_capture::rnn have in common.
struct Recurrence {
  explicit Recurrence(const IValue* it)
      : states(TensorsOf(it[0])),
        weights(TensorsOf(it[1])),
        has_biases(it[2].toBool()),
        layers(it[3].toInt()),
        dropout(it[4].toDouble()),
        training(it[5].toBool()),
        bidirectional(it[6].toBool()) {}

  // Cairn's kernel has neither projections nor other types.
  bool SuitsOwnLstm() const {
    return states.size() == 2 && states[0].size(2) == states[1].size(2) &&
           weights[0].scalar_type() == at::kFloat;
  }

  Tensors states;
  Tensors weights;
  bool has_biases;
  int64_t layers;
  double dropout;
  bool training;
  bool bidirectional;
};

// `x` is time-major. Gives the output, h and c.
Values OwnLstm(at::Tensor x, const at::Tensor& lengths, const Recurrence& lstm) {
  const int64_t directions = lstm.bidirectional ? 2 : 1;
  auto next = lstm.weights.begin();
  Tensors last_h, last_c;
  for (int64_t layer = 0; layer < lstm.layers; ++layer) {
    Tensors weights;
    for (int64_t i = 0; i < 4 * directions; ++i) {
      weights.push_back(i % 4 < 2 || lstm.has_biases ? *next++
                                                     : weights[0].new_zeros({weights[0].size(0)}));
    }
    const auto first = [&](const at::Tensor& states) {
      return states.narrow(0, layer * directions, directions).to(at::kFloat);
    };
    if (layer > 0) x = Dropout(x, lstm.dropout, lstm.training);
    const Values results = CallOperator("cairn::lstm_layer_with_state", "",
                                        {x.to(at::kFloat), lengths, weights, lstm.bidirectional,
                                         first(lstm.states[1]), first(lstm.states[0])});
    x = results[0].toTensor();
    last_c.push_back(results[1].toTensor());
    last_h.push_back(results[2].toTensor());
  }
  return {x, at::cat(last_h), at::cat(last_c)};
}

void Lstm(Values& stack) {
  const Recurrence lstm(&stack[1]);
  if (!lstm.SuitsOwnLstm()) {
    stack = CallOperator("aten::lstm", "input", std::move(stack));
    return;
  }
  const int64_t time = stack[8].toBool() ? 1 : 0;
  const at::Tensor x = stack[0].toTensor().transpose(0, time);
  stack = OwnLstm(x, at::full({x.size(1)}, x.size(0), x.options().dtype(at::kLong)), lstm);
  stack[0] = stack[0].toTensor().transpose(0, time);
}

// cairn_capture::rnn(mode, input, lengths, hx...): packing, the layer, and padding with zeros.
void RnnWithLengths(Values& stack) {
  const std::string mode = absl::AsciiStrToLower(stack[0].toStringRef());
  const at::Tensor x = stack[1].toTensor();
  Recurrence rnn(&stack[3]);
  if (rnn.SuitsOwnLstm()) {
    stack = OwnLstm(x, stack[2].toTensor(), rnn);
    return;
  }
  const auto [lengths, order] = stack[2].toTensor().sort(0, /*descending=*/true);
  const auto [data, sizes] =
      at::_pack_padded_sequence(x.index_select(1, order), lengths.cpu(), false);
  for (at::Tensor& state : rnn.states) state = state.index_select(1, order);
  stack = CallOperator(
      "aten::" + mode, "data",
      {data, sizes, mode == "lstm" ? IValue(rnn.states) : IValue(rnn.states[0]), rnn.weights,
       rnn.has_biases, rnn.layers, rnn.dropout, rnn.training, rnn.bidirectional});
  stack[0] = std::get<0>(at::_pad_packed_sequence(stack[0].toTensor(), sizes, false, 0, x.size(0)));
  for (IValue& result : stack) result = result.toTensor().index_select(1, order.argsort());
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
  return value.isTensor() ? value.toTensor().is_nonzero() : value.toScalar().toBool();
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
  if (op == "aten::lstm.input") return Lstm;
  if (op == "cairn_capture::rnn") return RnnWithLengths;
  if (op == "aten::dropout") {
    return [](Values& it) { it = {Dropout(it[0].toTensor(), it[1].toDouble(), it[2].toBool())}; };
  }
  // Whether a view is possible depends on strides, and so on kernels that capture did not run.
  if (op == "aten::view" || op == "aten::_unsafe_view") {
    return [](Values& it) { it = {it[0].toTensor().reshape(it[1].toIntVector())}; };
  }
  return nullptr;
}

}  // namespace cairn::train
