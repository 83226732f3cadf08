// Converters, and what they are given.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "worker/export/ops.h"

namespace cairn::exporter {

// One argument of an operator's call, with the graph's values replaced by the converted tensors.
struct Argument {
  using List = std::vector<Argument>;

  // A device is given as None.
  std::variant<std::monostate, Tensor, bool, int64_t, double, std::string, DType, List> content;
};

// What a converter may ask of the conversion that it is part of.
class Context {
 public:
  virtual ~Context() = default;
  // Adds the nodes of a higher-order operator's function to the current graph.
  virtual Tensors Inline(const graph::Graph& function, const Tensors& inputs) = 0;
  // A size that capture recorded, as a scalar.
  virtual Tensor Compute(const graph::Size& size) = 0;
};

// One call of an operator. Arguments are found by the names in the converter's signature. An
// accessor throws ConversionError if the argument is not of its kind.
struct Call {
  Builder& builder;
  Context& context;
  const graph::Graph& graph;
  const graph::Node& node;
  Argument::List arguments;
  std::map<std::string, Argument, std::less<>> keywords;
  std::vector<bool> wanted;  // Which results are used. The others may be null or left out.
  std::string_view signature;

  const Argument& operator[](std::string_view name) const;  // None if it was not given.
  bool Has(std::string_view name) const;
  bool Wants(size_t result) const { return result < wanted.size() && wanted[result]; }

  Tensor Get(std::string_view name) const;  // A number as a scalar, and None as null.
  Tensor Get(std::string_view name, DType dtype) const { return Cast(Get(name), dtype); }
  Tensor Self() const { return Get("self"); }
  Tensors List(std::string_view name) const;
  // The arguments from that place on, for an operator that takes any number of them.
  Tensors ListFrom(size_t first) const;
  Operands Sizes(std::string_view name) const;  // A list whose numbers may vary.

  // The next accessors refuse a number that is known only when the model runs.
  int64_t Int(std::string_view name, std::optional<int64_t> fallback = std::nullopt) const;
  double Float(std::string_view name, std::optional<double> fallback = std::nullopt) const;
  bool Flag(std::string_view name, bool fallback = false) const { return Int(name, fallback) != 0; }
  std::string Text(std::string_view name, std::string fallback = "") const;
  Ints IntList(std::string_view name) const;
  // A number for each of `count` axes. A single number stands for all of them, and with none they
  // get `fallback`.
  Ints PerAxis(std::string_view name, int count, int64_t fallback) const;
  int Axis(std::string_view name, int64_t fallback = 0) const;  // Of `self`.
  Ints Axes(std::string_view name) const;                       // All of self's if none is given.

  // The first result's type if capture recorded it, else the argument `dtype`, else `fallback`.
  DType ResultType(DType fallback) const;
  // What capture recorded; null in a graph of built-in layers.
  const graph::ValueInfo* ResultInfo(size_t result) const;
  const graph::ValueInfo* ArgumentInfo(size_t index) const;
  bool HasComplexArgument() const;
};

// The type that PyTorch computes these in. Null tensors do not count.
DType Promote(const Tensors& tensors);
Tensors Promoted(Tensors tensors);

struct Results {
  // NOLINTBEGIN(google-explicit-constructor): so that a converter returns what it has.
  Results() = default;
  Results(Tensor one) : tensors{one} {}
  Results(Tensors all) : tensors(std::move(all)) {}
  // NOLINTEND(google-explicit-constructor)

  Tensors tensors;
};

// Adds the ONNX nodes for one call. Its results are then cast to the types that capture recorded.
using Converter = std::function<Results(Call&)>;

// Chooses converters. A user's come before the built-in ones.
class Dispatcher {
 public:
  virtual ~Dispatcher() = default;

  // `operators` and `signature` are names with spaces between them, as in
  // Add("aten::add.Tensor aten::add.Scalar", "self other alpha", ...). "aten::" may be left out.
  void Add(std::string_view operators, std::string signature, Converter converter);
  Converter Find(std::string_view op) const;  // Empty if there is none.
  std::vector<std::string> Operators() const;

  // This is asked about every call, and gives the converter to use in place of `found`, which is
  // the one from the tables. Either is empty if there is none.
  virtual Converter Fallback(Call& /*call*/, Converter found) const { return found; }

 private:
  std::map<std::string, Converter, std::less<>> converters_;
};

const Dispatcher& BuiltInConverters();

}  // namespace cairn::exporter
