// A model as a list of operator calls on named weights. Sizes are values like any other, so one
// graph serves every batch. The trainer runs it, and the exporter converts it.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "storage/formats/checkpoints/tensor.h"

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

struct Graph;

struct Keyword {
  std::string name;
  Argument argument;
};

struct ModuleCall {
  std::string id;    // Differs between two calls of one module.
  std::string path;  // "encoder.layers.0"
  std::string type;  // "torch.nn.modules.linear.Linear"
};

// Where a captured node came from.
struct Origin {
  std::vector<ModuleCall> modules;  // Outermost first, without the model itself.
  std::string line;                 // "model.py:12: y = x.relu()"
  std::string method;               // "relu", if it was written as a method of a tensor.
};

struct Node {
  // One of:
  // - a dispatcher operator with its overload, such as "aten::add.Tensor" or "cairn::lstm_layer";
  // - "size::NAME", arithmetic on numbers, with a name from size_expression.h, or
  //   "size::complex" (real, imaginary);
  // - "fused::NAME", a step of a built-in layer, from the trainer's fused_operators.cc;
  // - "higher_order::NAME", such as cond, while_loop or scan, with PyTorch's arguments.
  std::string op;
  std::vector<Argument> arguments;  // The schema's first ones; the rest keep their defaults.
  std::vector<Value> results;       // A list of tensors takes one place for each.
  std::string scope;                // The layer that it belongs to, for messages.

  // The rest is set only in captured graphs. There, a layout or memory format is c10's integer, and
  // a number may stand where the schema has a tensor.
  std::vector<Keyword> keywords;  // Arguments that were given by name.
  // A higher-order operator's functions, in order; their places in `arguments` hold None. Each has
  // values of its own, and sees nothing but its inputs.
  std::vector<Graph> subgraphs;

  // The values among the arguments and the keywords, also those within lists.
  std::vector<Value> Inputs() const;
  Origin origin;
};

struct Weight {
  enum class Start {
    kConstant,     // Every element is `scale`.
    kUniform,      // Within plus and minus `scale`.
    kNormal,       // With deviation `scale`.
    kFeatureMean,  // These two are measured on the training data.
    kFeatureInverseDeviation,
    kCaptured,  // As in Program::weights.
  };

  std::string name;  // In the checkpoint's state dict.
  std::vector<int64_t> shape;
  Start start = Start::kConstant;
  double scale = 0;
  bool trainable = true;  // If not, it is a buffer, a constant or a frozen parameter.
  Value value;
  formats::DType dtype = formats::DType::kFloat32;
  bool in_state_dict = true;
  std::vector<std::string> tied_names;  // The state dict's other names for the same tensor.
};

// Equal expressions mean equal sizes.
struct Size {
  int64_t fixed = -1;      // Negative if it varies.
  std::string expression;  // If it varies: Python, over symbols, as in "(s0 + 1) // 2".

  bool operator==(const Size&) const = default;
};

struct ValueInfo {
  enum class Kind { kUnknown, kTensor, kNumber };

  std::string name;
  Kind kind = Kind::kUnknown;
  formats::DType dtype = formats::DType::kFloat32;  // A number's is int64, float64 or bool.
  std::vector<Size> shape;
  std::vector<Size> strides;
  Size storage_offset;
  std::string expression;  // A number's, like a size's.
};

// After a run, `target` (a weight or an input) is to hold `value`.
struct Update {
  Value target;
  Value value;
};

struct Graph {
  std::vector<Weight> weights;
  std::vector<Value> inputs;
  std::vector<Node> nodes;  // In an order in which they can run.
  std::vector<Value> outputs;
  std::vector<Update> updates;
  int value_count = 0;
  std::vector<ValueInfo> infos;  // By id. Built-in layers leave it empty.

  Value NewValue() { return {value_count++}; }
};

}  // namespace cairn::graph
