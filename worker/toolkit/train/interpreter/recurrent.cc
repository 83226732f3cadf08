#include "worker/toolkit/train/interpreter/recurrent.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/_pack_padded_sequence.h>
#include <ATen/ops/_pad_packed_sequence.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/where.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "worker/toolkit/train/device/runtime.h"
#include "worker/toolkit/train/interpreter/fused_operators.h"
#include "worker/toolkit/train/interpreter/host_twins.h"
#include "worker/toolkit/train/interpreter/races.h"

namespace cairn::train {
namespace {

using c10::IValue;

// The arguments from `hx` on, which aten::lstm.input and cairn_capture::rnn have in common.
struct Recurrence {
  static Recurrence From(const IValue* it) {
    return {TensorsOf(it[0]), TensorsOf(it[1]), it[2].toBool(), it[3].toInt(),
            it[4].toDouble(), it[5].toBool(),   it[6].toBool()};
  }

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

// PyTorch's kernel, which on a GPU is cuDNN's. Gives the output, padded with zeros, and the states.
Tensors RunPacked(const std::string& mode, const at::Tensor& x, const at::Tensor& host_lengths,
                  Recurrence rnn) {
  const auto [lengths, host_order] = host_lengths.to(at::kLong).sort(0, /*descending=*/true);
  const at::Tensor order = Upload(host_order, x.device());
  const at::Tensor back = Upload(host_order.argsort(), x.device());
  const auto [data, sizes] = at::_pack_padded_sequence(x.index_select(1, order), lengths, false);
  for (at::Tensor& state : rnn.states) state = state.index_select(1, order);
  const Values stack = CallOperator(
      "aten::" + mode, "data",
      {data, sizes, mode == "lstm" ? IValue(rnn.states) : IValue(rnn.states[0]), rnn.weights,
       rnn.has_biases, rnn.layers, rnn.dropout, rnn.training, rnn.bidirectional});
  Tensors results;
  for (const IValue& result : stack) results.push_back(result.toTensor());
  results[0] = std::get<0>(at::_pad_packed_sequence(results[0], sizes, false, 0, x.size(0)));
  for (at::Tensor& result : results) result = result.index_select(1, back);
  return results;
}

// cuDNN wants a layer's weights in one piece of memory: all matrices, then all biases.
Tensors InOnePiece(const Tensors& weights) {
  Tensors flat;
  std::vector<size_t> places;
  std::vector<int64_t> sizes;
  for (const int64_t rank : {2, 1}) {
    for (size_t i = 0; i < weights.size(); ++i) {
      if (weights[i].dim() != rank) continue;
      flat.push_back(weights[i].flatten());
      places.push_back(i);
      sizes.push_back(weights[i].numel());
    }
  }
  const Tensors parts = at::cat(flat).split_with_sizes(sizes);
  Tensors views(weights.size());
  for (size_t i = 0; i < parts.size(); ++i) views[places[i]] = parts[i].view_as(weights[places[i]]);
  return views;
}

// One layer in float32. Its tensors are x, four weights for each direction, and perhaps c and h.
// Both kernels give the output, c and h.
struct LstmLayer {
  int64_t directions() const { return bidirectional ? 2 : 1; }
  Tensors WeightsIn(const Tensors& all) const {
    return {all.begin() + 1, all.begin() + 1 + 4 * directions()};
  }
  bool HasStates(const Tensors& all) const { return std::ssize(all) > 1 + 4 * directions(); }

  Tensors OnOwnKernel(const Tensors& all) const {
    Values stack = {all[0], lengths, WeightsIn(all), bidirectional};
    if (HasStates(all)) stack.insert(stack.end(), all.end() - 2, all.end());
    Tensors results;
    const bool is_plain = !HasStates(all) && !gives_states;
    for (const IValue& result :
         CallOperator(is_plain ? "cairn::lstm_layer" : "cairn::lstm_layer_with_state", "", stack))
      results.push_back(result.toTensor());
    return results;
  }

  Tensors OnPyTorchs(const Tensors& all) const {
    const at::Tensor& x = all[0];
    const at::Tensor c =
        HasStates(all) ? all.end()[-2] : x.new_zeros({directions(), x.size(1), all[2].size(1)});
    const at::Tensor h = HasStates(all) ? all.back() : c;
    const at::Tensor host_lengths = HostTwins::Of(lengths);
    // Packing refuses an empty sequence, so such a one takes a frame whose results are dropped.
    const Tensors results = RunPacked("lstm", x, host_lengths.clamp_min(1),
                                      {{h, c},
                                       InOnePiece(WeightsIn(all)),
                                       true,
                                       1,
                                       0,
                                       at::GradMode::is_enabled(),
                                       bidirectional});
    if (host_lengths.min().item<int64_t>() > 0) return {results[0], results[2], results[1]};
    const at::Tensor is_empty = Upload(host_lengths.eq(0).view({1, -1, 1}), x.device());
    return {results[0].masked_fill(is_empty, 0), at::where(is_empty, c, results[2]),
            at::where(is_empty, h, results[1])};
  }

  Tensors Run(Tensors all) const {
    const c10::impl::ExcludeDispatchKeyGuard without_autocast(c10::autocast_dispatch_keyset);
    for (at::Tensor& tensor : all) tensor = tensor.to(at::kFloat);
    const auto own = [&](const Tensors& it) { return OnOwnKernel(it)[0]; };
    const auto pytorchs = [&](const Tensors& it) { return OnPyTorchs(it)[0]; };
    const std::string work =
        absl::StrFormat("%sLSTM from %d to %d units, %s", bidirectional ? "B" : "", all[0].size(-1),
                        all[2].size(-1), SizeClass(all[0].size(1), all[0].size(0)));
    return OwnKernelWins(work, all, own, pytorchs) ? OnOwnKernel(all) : OnPyTorchs(all);
  }

  at::Tensor lengths;
  bool bidirectional;
  bool gives_states = true;
};

// cairn::lstm_layer, and cairn::lstm_layer_with_state, which has two more arguments and results.
void LayerOperator(Values& stack) {
  const bool gives_states = stack.size() > 4;
  const at::Tensor x = stack[0].toTensor();
  Tensors all = TensorsOf(stack[2]);
  all.insert(all.begin(), x);
  if (gives_states && !(stack[4].isNone() && stack[5].isNone())) {
    const at::Tensor given = stack[stack[4].isNone() ? 5 : 4].toTensor();
    for (const IValue& state : {stack[4], stack[5]})
      all.push_back(state.isNone() ? given.new_zeros(given.sizes()) : state.toTensor());
  }
  const Tensors results = LstmLayer{stack[1].toTensor(), stack[3].toBool(), gives_states}.Run(all);
  stack.assign(results.begin(), results.begin() + (gives_states ? 3 : 1));
  for (IValue& result : stack) result = result.toTensor().to(x.scalar_type());
}

// `x` is time-major. Gives the output, h and c.
Values StackedLstm(at::Tensor x, const at::Tensor& lengths, const Recurrence& lstm) {
  const LstmLayer one{lengths, lstm.bidirectional};
  auto next = lstm.weights.begin();
  Tensors last_h, last_c;
  for (int64_t layer = 0; layer < lstm.layers; ++layer) {
    Tensors all = {layer > 0 && lstm.training ? Dropout(x, lstm.dropout) : x};
    for (int64_t i = 0; i < 4 * one.directions(); ++i)
      all.push_back(i % 4 < 2 || lstm.has_biases ? *next++ : all[1].new_zeros({all[1].size(0)}));
    for (const int state : {1, 0})
      all.push_back(lstm.states[state].narrow(0, layer * one.directions(), one.directions()));
    const Tensors results = one.Run(std::move(all));
    x = results[0];
    last_c.push_back(results[1]);
    last_h.push_back(results[2]);
  }
  return {x, at::cat(last_h), at::cat(last_c)};
}

void PaddedLstm(Values& stack) {
  const Recurrence lstm = Recurrence::From(&stack[1]);
  if (!lstm.SuitsOwnLstm()) {
    stack = CallOperator("aten::lstm", "input", std::move(stack));
    return;
  }
  const int64_t time = stack[8].toBool() ? 1 : 0;
  const at::Tensor x = stack[0].toTensor().transpose(0, time);
  stack = StackedLstm(x, at::full({x.size(1)}, x.size(0), at::kLong), lstm);
  stack[0] = stack[0].toTensor().transpose(0, time);
}

// cairn_capture::rnn(mode, input, lengths, hx...): packing, the layer, and padding with zeros.
void RnnWithLengths(Values& stack) {
  const std::string mode = absl::AsciiStrToLower(stack[0].toStringRef());
  const at::Tensor x = stack[1].toTensor(), lengths = stack[2].toTensor();
  const Recurrence rnn = Recurrence::From(&stack[3]);
  if (rnn.SuitsOwnLstm()) {
    stack = StackedLstm(x, lengths, rnn);
    return;
  }
  const Tensors results = RunPacked(mode, x, HostTwins::Of(lengths), rnn);
  stack.assign(results.begin(), results.end());
}

}  // namespace

Kernel FindRecurrentOperator(const std::string& op) {
  if (op == "aten::lstm.input") return PaddedLstm;
  if (op == "cairn_capture::rnn") return RnnWithLengths;
  if (op == "cairn::lstm_layer" || op == "cairn::lstm_layer_with_state") return LayerOperator;
  return nullptr;
}

}  // namespace cairn::train
