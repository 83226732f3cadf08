// What an operator's binding sees: checked arguments by name, and memory for its results. No
// LibTorch header is included, so a binding compiles in a second and not in twenty.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace cairn::ops {

class Backend;

using Shape = std::vector<int64_t>;
// In an expected shape: any size.
inline constexpr int64_t kAny = -1;

// A dense row-major tensor that lives as long as the call. An absent one has null data.
template <typename T>
struct Array {
  T* data = nullptr;
  Shape shape;

  int64_t size() const {
    int64_t product = 1;
    for (const int64_t extent : shape) product *= extent;
    return product;
  }
};

// An argument, or one element of a list argument.
struct Name {
  // NOLINTNEXTLINE(google-explicit-constructor): most arguments are named by a bare literal.
  Name(const char* argument, int64_t element = -1) : argument(argument), element(element) {}
  std::string Text() const {
    return element < 0 ? argument : std::string(argument) + "[" + std::to_string(element) + "]";
  }

  const char* argument;
  int64_t element;
};

// Accessors throw std::invalid_argument, naming the argument, if its type, shape or device is
// wrong. Memory is on the device of the first argument unless the accessor says "host".
class Call {
 public:
  virtual ~Call() = default;

  virtual Backend& backend() = 0;

  virtual bool Has(Name name) = 0;
  virtual bool Bool(Name name) = 0;
  virtual int64_t Int(Name name) = 0;
  virtual double Real(Name name) = 0;
  virtual std::string Text(Name name) = 0;
  virtual int64_t ListSize(Name name) = 0;
  virtual Shape ShapeOf(Name name) = 0;

  // Whether reading it on the host costs no wait. If not, a binding checks it on the device.
  virtual bool OnHost(Name name) = 0;

  // float32, or one of the 16-bit types converted to it. Real results get the first argument's type
  // back after the call, and gradients that of their own argument.
  virtual Array<const float> Floats(Name name, const Shape& expected) = 0;
  // Any type on any device, converted to float32.
  virtual Array<const float> Mask(Name name, const Shape& expected) = 0;
  virtual Array<const float> HostMask(Name name, const Shape& expected) = 0;
  // Any integer type on any device, converted to int32.
  virtual Array<const int32_t> Ints(Name name, const Shape& expected) = 0;
  virtual Array<const int32_t> HostInts(Name name, const Shape& expected) = 0;

  // Uninitialised results, in the schema's order. Any further ones are kept for the backward pass.
  virtual float* NewFloats(const Shape& shape) = 0;
  virtual int32_t* NewInts(const Shape& shape) = 0;
  // The same, written on the host and moved to the device afterwards.
  virtual float* NewHostFloats(const Shape& shape) = 0;
  virtual int32_t* NewHostInts(const Shape& shape) = 0;
  virtual bool BackwardFollows() = 0;

  // For the backward pass only.
  virtual float* Result(int64_t index) = 0;
  virtual const float* ResultGradient(int64_t index) = 0;
  // Uninitialised and shaped like the argument, or null if nobody needs it.
  virtual float* Gradient(Name name) = 0;
};

void RequireShape(Name name, const Shape& shape, const Shape& expected);

// Lengths (batch) from 0 to `limit`, checked and returned on the device.
const int32_t* ReadLengths(Call& call, Name name, int64_t batch, int64_t limit,
                           std::string_view limit_name);

// What becomes of the first argument, and so of the results, under autocast.
enum class UnderAutocast { kUnchanged, kLowerPrecision, kFloat32 };

struct Operator {
  const char* schema;
  void (*forward)(Call&);
  UnderAutocast under_autocast = UnderAutocast::kUnchanged;
  void (*backward)(Call&) = nullptr;
  // The arguments that get a gradient, and how many of the first results take one.
  std::vector<std::string_view> differentiable_arguments;
  int64_t differentiable_results = 1;

  std::string Name() const { return {schema, std::string_view(schema).find('(')}; }
  // One with a gradient, X, has two more operators, which autograd calls through the dispatcher so
  // that tracing sees both passes:
  //   _X_forward(X's arguments) -> X's results, then what the backward pass needs
  //   _X_backward(results, result_gradients, wanted, X's arguments) -> gradients
  // `wanted` counts the tensors among the differentiable arguments.
  std::string ForwardSchema() const;
  std::string BackwardSchema() const;
};

const std::vector<Operator>& AllOperators();
std::vector<Operator> AutomataOperators();
std::vector<Operator> BlockSparseOperators();
std::vector<Operator> ChunkOperators();
std::vector<Operator> CtcOperators();
std::vector<Operator> EditDistanceOperators();
std::vector<Operator> Lstm2dOperators();
std::vector<Operator> LstmOperators();
std::vector<Operator> TransducerOperators();

}  // namespace cairn::ops
