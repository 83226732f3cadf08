// A model as a list of operator calls on named weights. Sizes are values like any other, so one
// graph serves every batch. The trainer runs it, and an exporter can convert it.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "storage/formats/tensor.h"

namespace cairn::graph {

// A tensor or a size. Each is set once: as an input, as a weight or by a node.
struct Value {
  int id = -1;
};

struct None {};
struct RunDevice {};  // The device that the graph is run on.

struct Argument {
  using List = std::vector<Argument>;

  // NOLINTBEGIN(google-explicit-constructor): so that a call reads like one.
  Argument() = default;
  Argument(None) {}
  Argument(RunDevice device) : content(device) {}
  Argument(Value value) : content(value) {}
  Argument(bool value) : content(value) {}
  Argument(int value) : content(int64_t{value}) {}
  Argument(int64_t value) : content(value) {}
  Argument(double value) : content(value) {}
  Argument(const char* value) : content(std::string(value)) {}
  Argument(formats::DType dtype) : content(dtype) {}
  Argument(List items) : content(std::move(items)) {}
  // NOLINTEND(google-explicit-constructor)

  std::variant<None, RunDevice, Value, bool, int64_t, double, std::string, formats::DType, List>
      content;
};

struct Node {
  // A dispatcher operator with its overload, such as "aten::add.Tensor" or "cairn::lstm_layer", or
  // arithmetic on two sizes: "size::add", "size::sub" or "size::mul".
  std::string op;
  std::vector<Argument> arguments;  // The schema's first ones; the rest keep their defaults.
  std::vector<Value> results;
  std::string scope;  // The layer that it belongs to, for messages.
};

struct Weight {
  enum class Start {
    kConstant,     // Every element is `scale`.
    kUniform,      // Within plus and minus `scale`.
    kNormal,       // With deviation `scale`.
    kFeatureMean,  // These two are measured on the training data.
    kFeatureInverseDeviation,
  };

  std::string name;  // In the checkpoint's state dict.
  std::vector<int64_t> shape;
  Start start = Start::kConstant;
  double scale = 0;
  bool trainable = true;  // If not, it is what PyTorch calls a buffer.
  Value value;
};

struct Graph {
  std::vector<Weight> weights;
  std::vector<Value> inputs;
  std::vector<Node> nodes;  // In an order in which they can run.
  std::vector<Value> outputs;
  int value_count = 0;

  Value NewValue() { return {value_count++}; }
};

}  // namespace cairn::graph
