// An ONNX graph in memory. It is lighter than ONNX's protobuf messages, and knows symbolic sizes.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "worker/graph/program.h"

namespace cairn::exporter {

class Builder;
struct Graph;
struct Node;

using formats::DType;
using Ints = std::vector<int64_t>;
// A size that nothing is known of gets an expression that no other has, as in "?7".
using Dim = graph::Size;
using Shape = std::vector<Dim>;
using Real = long double;  // Holds every int64 and every float64.

// Thrown by converters and the builder. Convert() turns it into a status.
struct ConversionError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  throw ConversionError(absl::StrCat(parts...));
}

inline bool IsHalf(DType type) { return type == DType::kFloat16 || type == DType::kBFloat16; }
inline bool IsFloat(DType type) {
  return type == DType::kFloat32 || type == DType::kFloat64 || IsHalf(type);
}
inline bool IsComplex(DType type) {
  return type == DType::kComplex64 || type == DType::kComplex128;
}
inline DType RealType(DType type) {
  if (!IsComplex(type)) return type;
  return type == DType::kComplex64 ? DType::kFloat32 : DType::kFloat64;
}
int OnnxType(DType type);
std::optional<DType> FromOnnxType(int type);

// One real tensor of the ONNX graph: an input, a constant or a node's output. The builder owns it.
struct Value {
  Builder* builder = nullptr;
  size_t id = 0;  // Rises in the order of making.
  std::string name;
  std::optional<DType> dtype;
  std::optional<Shape> shape;
  // For an int64 tensor that holds sizes, such as a Shape's result: which sizes they are.
  std::optional<Shape> sizes;
  graph::Bytes data;       // Set for a constant.
  bool is_weight = false;  // A constant that is, or was computed from, the model's weights.
  Node* producer = nullptr;

  // The passes keep these. CountUses() sets the counts. A rewrite sets `replacement`, and later
  // readers of this value are then given that one instead.
  int uses = 0;
  int shape_uses = 0;  // Those of the uses that read only its sizes.
  Value* replacement = nullptr;
};

// What converters compute with. ONNX has no complex arithmetic, so a complex tensor is two values.
struct Tensor {
  Value* value = nullptr;  // Null for an argument that is None.
  Value* imaginary = nullptr;
  bool is_number = false;  // A Python number, which counts for less in type promotion.

  explicit operator bool() const { return value != nullptr; }
  Value* operator->() const {
    if (value == nullptr) Refuse("a tensor that it needs is None");
    return value;
  }
  Builder& builder() const { return *(*this)->builder; }
  DType dtype() const {
    if (!(*this)->dtype) Refuse("the type of '", value->name, "' is not known");
    return *value->dtype;
  }
  const Shape& shape() const {
    if (!(*this)->shape) Refuse("the rank of '", value->name, "' is not known");
    return *value->shape;
  }
  int rank() const { return static_cast<int>(shape().size()); }
  // Counts a negative axis from the end.
  int Axis(int64_t axis) const { return static_cast<int>(axis < 0 ? axis + rank() : axis); }
  const Dim& dim(int64_t axis) const { return shape().at(Axis(axis)); }
};

struct SerializedAttribute {
  std::string bytes;  // An AttributeProto.
};

struct Attribute {
  using Content = std::variant<int64_t, double, std::string, Ints, std::vector<std::string>, Graph*,
                               SerializedAttribute>;

  std::string name;
  Content content;
};

// Consecutive nodes of one group become a call of a local function.
struct Group {
  const Group* parent = nullptr;
  std::string domain;
  std::string name;
};

struct Node {
  std::string op;
  std::vector<Value*> inputs;  // Null where an optional one is left out.
  std::vector<Attribute> attributes;
  std::vector<Value*> outputs;
  std::string domain;
  std::string label;      // The name that a runtime's errors show; by default the first output's.
  bool verbatim = false;  // It stays exactly as it was added, as a node of a user's converter must.
  const Group* group = nullptr;
  Graph* function = nullptr;  // The body, if it calls a local function.

  template <typename T>
  T Get(std::string_view name, T fallback) const {
    for (const Attribute& attribute : attributes) {
      if (attribute.name == name) return std::get<T>(attribute.content);
    }
    return fallback;
  }
  Tensor in(size_t index) const { return {index < inputs.size() ? inputs[index] : nullptr}; }
  Tensor out() const { return {outputs[0]}; }
  std::vector<Graph*> Subgraphs() const;
};

// Constants belong to no graph: those in use are written as the main graph's initializers.
// A subgraph may use the values of the graphs around it.
struct Graph {
  std::vector<Value*> inputs;
  std::vector<Node*> nodes;
  std::vector<Value*> outputs;
};

bool IsRandom(const Node& node);
int CountNodes(const Graph& graph);
// Counts the uses of all that the graph and its subgraphs mention.
void CountUses(const Graph& graph);
std::string ToText(const Graph& graph, int indent = 0);

}  // namespace cairn::exporter
