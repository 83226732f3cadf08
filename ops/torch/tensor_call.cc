#include "ops/torch/tensor_call.h"

#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>

#include "ops/kernels/require.h"

namespace cairn::ops {
namespace {

class TensorCall final : public Call {
 public:
  explicit TensorCall(const Arguments& arguments)
      : arguments_(arguments), device_(DeviceOf(std::get<Tensor>(arguments[0].second))) {
    // The first call on a thread applies PyTorch's thread count to OpenMP, where kernels read it.
    torch::stable::get_num_threads();
  }

  Device device() const { return device_; }

  void Run(const Operator& op, void (*binding)(Call&)) {
    try {
      binding(*this);
    } catch (const std::invalid_argument& error) {
      Refuse("cairn::", op.Name(), ": ", error.what());
    }
  }

  Backend& backend() override {
    if (backend_) return *backend_;
    const auto lend = [this](int64_t bytes, const void* contents) {
      const int32_t type = aoti_torch_dtype_uint8();
      const Tensor memory = Empty({bytes}, type, contents ? Device() : device_);
      if (contents) std::memcpy(memory.data_ptr(), contents, bytes);
      return kept_.emplace_back(Dense(memory, type, device_)).data_ptr();
    };
    const auto make = KernelsFor(device_.kind).new_backend;
    Require(make || device_.kind == DeviceKind::kCpu, "there are no kernels for tensors on ",
            device_.Text(), "; they need a PyTorch that was built for CUDA 13");
    backend_ = make ? make(device_.index, lend) : NewCpuBackend();
    return *backend_;
  }

  bool Has(Name name) override {
    const auto* tensor = std::get_if<Tensor>(&Find(name));
    return tensor ? tensor->defined() : !std::holds_alternative<std::monostate>(Find(name));
  }
  bool Bool(Name name) override { return std::get<bool>(Find(name)); }
  int64_t Int(Name name) override { return std::get<int64_t>(Find(name)); }
  double Real(Name name) override { return std::get<double>(Find(name)); }
  std::string Text(Name name) override { return std::get<std::string>(Find(name)); }
  int64_t ListSize(Name name) override { return std::ssize(std::get<Tensors>(Find(name))); }
  Shape ShapeOf(Name name) override { return SizesOf(TensorOf(name)); }
  bool OnHost(Name name) override { return TensorOf(name).is_cpu(); }

  Array<const float> Floats(Name name, const Shape& expected) override {
    if (std::holds_alternative<std::monostate>(Find(name))) return {};
    const Tensor& tensor = Shaped(name, expected);
    Require(IsReal(TypeOf(tensor)), name.Text(), " is ", TypeName(TypeOf(tensor)),
            " but must be float32, bfloat16 or float16; convert it with .float()");
    Require(DeviceOf(tensor) == device_, name.Text(), " is on ", DeviceOf(tensor).Text(), " but ",
            arguments_[0].first, " is on ", device_.Text());
    return Mask(name, expected);
  }
  Array<const float> Mask(Name name, const Shape& expected) override {
    return Converted<float>(name, expected, device_);
  }
  Array<const float> HostMask(Name name, const Shape& expected) override {
    return Converted<float>(name, expected, {});
  }
  Array<const int32_t> Ints(Name name, const Shape& expected) override {
    return Converted<int32_t>(name, expected, device_);
  }
  Array<const int32_t> HostInts(Name name, const Shape& expected) override {
    return Converted<int32_t>(name, expected, {});
  }

  float* NewFloats(const Shape& shape) override { return NewResult<float>(shape, device_); }
  int32_t* NewInts(const Shape& shape) override { return NewResult<int32_t>(shape, device_); }
  float* NewHostFloats(const Shape& shape) override { return NewResult<float>(shape, {}); }
  int32_t* NewHostInts(const Shape& shape) override { return NewResult<int32_t>(shape, {}); }
  bool BackwardFollows() override { return backward_follows; }

  float* Result(int64_t index) override { return KeepFloats(results.at(index)); }
  const float* ResultGradient(int64_t index) override {
    const Tensor& gradient = result_gradients.at(index);
    Require(SizesOf(gradient) == SizesOf(results.at(index)), "a gradient has the wrong shape");
    return KeepFloats(gradient);
  }
  float* Gradient(Name name) override {
    const auto found = gradients.find(name.Text());
    return found == gradients.end() ? nullptr : static_cast<float*>(found->second.data_ptr());
  }

  bool backward_follows = false;
  Tensors results;
  Tensors result_gradients;
  std::map<std::string, Tensor> gradients;

 private:
  template <typename T>
  static int32_t TypeFor() {
    return std::is_same_v<T, float> ? aoti_torch_dtype_float32() : aoti_torch_dtype_int32();
  }

  const Value& Find(Name name) const {
    for (const auto& [known, value] : arguments_) {
      if (known == name.argument) return value;
    }
    throw std::logic_error("an operator has no argument " + name.Text());
  }

  const Tensor& TensorOf(Name name) const {
    const Tensor& tensor = name.element < 0 ? std::get<Tensor>(Find(name))
                                            : std::get<Tensors>(Find(name)).at(name.element);
    Require(tensor.defined(), name.Text(), " is missing");
    return tensor;
  }

  const Tensor& Shaped(Name name, const Shape& expected) const {
    const Tensor& tensor = TensorOf(name);
    RequireShape(name, SizesOf(tensor), expected);
    return tensor;
  }

  Tensor Narrowed(Name name, const Tensor& tensor, Device device) {
    const int32_t type = TypeOf(tensor);
    Require(IsInteger(type), name.Text(), " is ", TypeName(type), " but must hold integers");
    if (tensor.element_size() <= 4 && type != aoti_torch_dtype_uint32()) return tensor;
    const Device place = tensor.is_cpu() ? Device() : device;
    const Tensor wide = Dense(tensor, aoti_torch_dtype_int64(), place);
    const auto* from = static_cast<const int64_t*>(wide.const_data_ptr());
    Tensor narrow = Empty(SizesOf(tensor), aoti_torch_dtype_int32(), place);
    auto* to = static_cast<int32_t*>(narrow.data_ptr());
    const int64_t count = wide.numel();
    if (place.kind != DeviceKind::kCpu) {
      backend().Narrow(from, count, to);
      return narrow;
    }
    std::copy_n(from, count, to);
    Require(std::equal(from, from + count, to), name.Text(),
            " holds a value that does not fit in 32 bits");
    return narrow;
  }

  // A binding may ask for an argument several times, and it is converted once.
  template <typename T>
  Array<const T> Converted(Name name, const Shape& expected, Device device) {
    const Tensor& tensor = Shaped(name, expected);
    const std::tuple key(&tensor, TypeFor<T>(), device.kind);
    auto found = converted_.find(key);
    if (found == converted_.end()) {
      const Tensor source = std::is_same_v<T, float> ? tensor : Narrowed(name, tensor, device);
      found = converted_.emplace(key, Dense(source, TypeFor<T>(), device)).first;
    }
    return {static_cast<const T*>(found->second.const_data_ptr()), SizesOf(tensor)};
  }

  float* KeepFloats(const Tensor& tensor) {
    return static_cast<float*>(
        kept_.emplace_back(Dense(tensor, TypeFor<float>(), device_)).data_ptr());
  }

  template <typename T>
  T* NewResult(const Shape& shape, Device device) {
    return static_cast<T*>(results.emplace_back(Empty(shape, TypeFor<T>(), device)).data_ptr());
  }

  const Arguments& arguments_;
  const Device device_;
  std::map<std::tuple<const Tensor*, int32_t, DeviceKind>, Tensor> converted_;
  Tensors kept_;
  std::unique_ptr<Backend> backend_;
};

}  // namespace

std::vector<Parameter> ParametersOf(std::string_view schema) {
  std::vector<Parameter> parameters;
  for (size_t at = schema.find('(') + 1; at < schema.find(')');) {
    const std::string_view text = schema.substr(at, schema.find_first_of(",)", at) - at);
    const size_t name = text.find(' ') + 1;
    parameters.push_back({std::string(text.substr(0, name - 1)),
                          std::string(text.substr(name, text.find('=') - name))});
    at += text.size() + std::strlen(", ");
  }
  return parameters;
}

int64_t ResultCountOf(std::string_view schema) {
  return 1 + std::ranges::count(schema.substr(schema.find("->")), ',');
}

std::vector<std::pair<Name, Tensor>> DifferentiableTensors(const Operator& op,
                                                           const Arguments& arguments) {
  std::vector<std::pair<Name, Tensor>> found;
  for (const auto& [name, value] : arguments) {
    if (std::ranges::count(op.differentiable_arguments, name) == 0) continue;
    if (const auto* list = std::get_if<Tensors>(&value)) {
      for (int64_t i = 0; i < std::ssize(*list); ++i)
        found.emplace_back(Name(name.c_str(), i), (*list)[i]);
    } else if (const auto* tensor = std::get_if<Tensor>(&value); tensor && tensor->defined()) {
      found.emplace_back(name.c_str(), *tensor);
    }
  }
  return found;
}

Tensors RunForward(const Operator& op, const Arguments& arguments, bool backward_follows) {
  TensorCall call(arguments);
  call.backward_follows = backward_follows;
  call.Run(op, op.forward);
  const int32_t given = TypeOf(std::get<Tensor>(arguments[0].second));
  for (int64_t i = 0, count = ResultCountOf(op.schema); i < count; ++i) {
    const int32_t type = TypeOf(call.results[i]);
    call.results[i] =
        Dense(call.results[i], IsReal(type) && IsReal(given) ? given : type, call.device());
  }
  return std::move(call.results);
}

Tensors RunBackward(const Operator& op, const Arguments& arguments, Tensors results,
                    Tensors result_gradients, const std::vector<int64_t>& wanted) {
  TensorCall call(arguments);
  call.results = std::move(results);
  call.result_gradients = std::move(result_gradients);
  const auto inputs = DifferentiableTensors(op, arguments);
  for (const int64_t index : wanted) {
    const auto& [name, input] = inputs.at(index);
    call.gradients.emplace(name.Text(),
                           Empty(SizesOf(input), aoti_torch_dtype_float32(), call.device()));
  }
  call.Run(op, op.backward);
  Tensors gradients;
  for (const int64_t index : wanted) {
    const auto& [name, input] = inputs[index];
    gradients.push_back(Dense(call.gradients.at(name.Text()), TypeOf(input), call.device()));
  }
  return gradients;
}

}  // namespace cairn::ops
