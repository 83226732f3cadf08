// What the built-in layers are written with.
#pragma once

#include <string>
#include <vector>

#include "worker/graph/graph.h"

namespace cairn::graph {

using List = Argument::List;

// Which use a graph is built for. Only kTraining has dropout and updates a batch norm's statistics.
enum class Form {
  kTraining,
  kInference,
  kPortable,  // For inference, without the trainer's "fused::" operators, so that it can be
              // exported.
};

// What a layer norm's result goes into. Under autocast, one that only products read need not be
// written in float32.
enum class NormUse { kAnything, kProducts, kSiluThenProducts };

// Appends to a graph. Weights are named and started as by PyTorch's modules of the same kind.
class Builder {
 public:
  explicit Builder(Form form) : form_(form) {}

  Form form() const { return form_; }
  Graph& graph() { return graph_; }
  // The prefix of the weights that follow, as in "layers.3".
  void SetScope(std::string scope) { scope_ = std::move(scope); }

  Value Call(std::string op, List arguments);
  Value AddWeight(const std::string& name, std::vector<int64_t> shape, Weight::Start start,
                  double scale, bool trainable = true);

  Value Size(Value tensor, int axis) { return Call("aten::sym_size.int", {tensor, axis}); }
  Value Add(Value a, Value b) { return Call("aten::add.Tensor", {a, b}); }
  Value Reshape(Value x, List shape) { return Call("aten::reshape", {x, std::move(shape)}); }
  Value Transpose(Value x, int a, int b) { return Call("aten::transpose.int", {x, a, b}); }
  Value ToFloat(Value x) { return Call("aten::to.dtype", {x, formats::DType::kFloat32}); }
  Value Range(Argument start, Argument end, int step, formats::DType dtype);
  // A dropout rate, which is 0 in the forms for inference.
  double InTraining(double rate) const { return form_ == Form::kTraining ? rate : 0; }
  Value Dropout(Value x, double rate);

  // `name` is empty or ends in a dot.
  List LinearWeights(const std::string& name, int64_t inputs, int64_t outputs, bool bias = true);
  Value Linear(const std::string& name, Value x, int64_t inputs, int64_t outputs, bool bias = true);
  // Those of one layer, as cairn::lstm_layer takes them.
  List LstmWeights(int64_t inputs, int64_t units, bool bidirectional);
  Value LayerNorm(const std::string& name, Value x, int64_t dim, NormUse use = NormUse::kAnything);
  // Over the last axis, with statistics from the frames where `padding` is false.
  Value BatchNorm(const std::string& name, Value x, int64_t dim, Value padding);

  // [batch, time]: true beyond each length.
  Value PaddingMask(Value lengths, Value time);
  Value DivideRoundingUp(Value lengths, int64_t divisor);

 private:
  Form form_;
  Graph graph_;
  std::string scope_;
};

}  // namespace cairn::graph
