#include "ops/torch/tensor_call.h"

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <utility>

#include "ops/kernels/buffer.h"
#include "ops/kernels/require.h"
#include "ops/torch/devices.h"

namespace cairn::ops {
namespace {

class RecyclingAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    void* memory = AcquireMemory(bytes);
    return {memory, memory, &ReleaseMemory, c10::Device(c10::kCPU)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &ReleaseMemory; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

at::Tensor Empty(c10::IntArrayRef shape, c10::ScalarType type, c10::Device device) {
  static auto* const allocator = new RecyclingAllocator;
  if (!device.is_cpu()) return at::empty(shape, at::dtype(type).device(device));
  return at::detail::empty_generic(shape, allocator, c10::DispatchKeySet(c10::DispatchKey::CPU),
                                   type, std::nullopt);
}

BackendFactory& FactoryFor(c10::DeviceType device) {
  static std::array<BackendFactory, c10::COMPILE_TIME_MAX_DEVICE_TYPES> factories = {};
  return factories.at(static_cast<size_t>(device));
}

class TensorCall final : public Call {
 public:
  TensorCall(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments)
      : schema_(schema),
        arguments_(arguments),
        device_(arguments[0].toTensor().device()),
        guard_(device_) {
    // The first call on a thread applies LibTorch's thread count to OpenMP, where kernels read it.
    at::get_num_threads();
  }

  void Run(void (*binding)(Call&)) {
    try {
      binding(*this);
    } catch (const std::invalid_argument& error) {
      Refuse(schema_.name(), ": ", error.what());
    }
    for (at::Tensor& result : results) result = result.to(device_);
  }

  Backend& backend() override {
    if (backend_) return *backend_;
    const auto lend = [this](int64_t bytes, const void* contents) {
      const at::Tensor memory = Empty({bytes}, at::kByte, contents ? at::kCPU : device_);
      if (contents)
        std::copy_n(static_cast<const uint8_t*>(contents), bytes, memory.data_ptr<uint8_t>());
      return kept_.emplace_back(memory.to(device_, at::kByte, /*non_blocking=*/true)).data_ptr();
    };
    const BackendFactory factory = FactoryFor(device_.type());
    Require(HasBackend(device_.type()), "this build has no kernels for tensors on ", device_,
            "; build cairn with nvcc and a LibTorch that has CUDA, or move them to the CPU");
    backend_ = factory ? factory(lend) : NewCpuBackend();
    return *backend_;
  }

  bool Has(Name name) override {
    const c10::IValue value = Value(name);
    return value.isTensor() ? value.toTensor().defined() : !value.isNone();
  }
  bool Bool(Name name) override { return Value(name).toBool(); }
  int64_t Int(Name name) override { return Value(name).toSymInt().expect_int(); }
  double Real(Name name) override { return Value(name).toDouble(); }
  std::string Text(Name name) override { return Value(name).toStringRef(); }
  int64_t ListSize(Name name) override { return std::ssize(Value(name).toListRef()); }
  Shape ShapeOf(Name name) override { return Value(name).toTensor().sizes().vec(); }

  Array<const float> Floats(Name name, const Shape& expected) override {
    if (Value(name).isNone()) return {};
    const at::Tensor tensor = Shaped(name, expected);
    Require(tensor.scalar_type() == at::kFloat, name.Text(), " is ", tensor.scalar_type(),
            " but must be float32; convert it with .float()");
    Require(tensor.device() == device_, name.Text(), " is on ", tensor.device(), " but ",
            schema_.arguments()[0].name(), " is on ", device_);
    return Keep<float>(tensor);
  }
  Array<const float> Mask(Name name, const Shape& expected) override {
    return Keep<float>(Shaped(name, expected).to(device_, at::kFloat));
  }
  Array<const float> HostMask(Name name, const Shape& expected) override {
    return Keep<float>(Shaped(name, expected).to(at::kCPU, at::kFloat));
  }
  Array<const int32_t> Ints(Name name, const Shape& expected) override {
    return Keep<int32_t>(Narrowed(name, expected).to(device_));
  }
  Array<const int32_t> HostInts(Name name, const Shape& expected) override {
    return Keep<int32_t>(Narrowed(name, expected).cpu());
  }

  float* NewFloats(const Shape& shape) override { return NewResult<float>(shape, device_); }
  int32_t* NewInts(const Shape& shape) override { return NewResult<int32_t>(shape, device_); }
  float* NewHostFloats(const Shape& shape) override { return NewResult<float>(shape, at::kCPU); }
  int32_t* NewHostInts(const Shape& shape) override { return NewResult<int32_t>(shape, at::kCPU); }
  bool BackwardFollows() override { return backward_follows; }

  float* Result(int64_t index) override {
    return kept_.emplace_back(results.at(index).contiguous()).data_ptr<float>();
  }
  const float* ResultGradient(int64_t index) override {
    const at::Tensor& gradient = result_gradients.at(index);
    Require(gradient.sizes() == results.at(index).sizes(), "a gradient has the wrong shape");
    return Keep<float>(gradient).data;
  }
  float* Gradient(Name name) override {
    const auto found = gradients.find(name.Text());
    return found == gradients.end() ? nullptr : found->second.data_ptr<float>();
  }

  bool backward_follows = false;
  std::vector<at::Tensor> results;
  std::vector<at::Tensor> result_gradients;
  std::map<std::string, at::Tensor> gradients;

 private:
  c10::IValue Value(Name name) const {
    const c10::IValue& value = arguments_[schema_.argumentIndexWithName(name.argument).value()];
    return name.element < 0 ? value : value.toListRef().at(name.element);
  }

  at::Tensor Shaped(Name name, const Shape& expected) const {
    at::Tensor tensor = Value(name).toTensor();
    Require(tensor.defined(), name.Text(), " is missing");
    RequireShape(name, tensor.sizes().vec(), expected);
    return tensor;
  }

  at::Tensor Narrowed(Name name, const Shape& expected) const {
    const at::Tensor tensor = Shaped(name, expected);
    Require(c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/true), name.Text(), " is ",
            tensor.scalar_type(), " but must hold integers");
    at::Tensor narrow = tensor.to(at::kInt);
    Require(tensor.element_size() <= 4 || narrow.to(tensor.scalar_type()).equal(tensor),
            name.Text(), " holds a value that does not fit in 32 bits");
    return narrow;
  }

  template <typename T>
  Array<const T> Keep(const at::Tensor& tensor) {
    const at::Tensor& dense = kept_.emplace_back(tensor.contiguous());
    return {dense.const_data_ptr<T>(), dense.sizes().vec()};
  }

  template <typename T>
  T* NewResult(const Shape& shape, c10::Device device) {
    const at::Tensor& result =
        results.emplace_back(Empty(shape, c10::CppTypeToScalarType<T>::value, device));
    return result.data_ptr<T>();
  }

  const c10::FunctionSchema& schema_;
  const c10::ArrayRef<c10::IValue> arguments_;
  const c10::Device device_;
  const c10::DeviceGuard guard_;
  std::vector<at::Tensor> kept_;
  std::unique_ptr<Backend> backend_;
};

}  // namespace

void SetBackend(c10::DeviceType device, BackendFactory factory) { FactoryFor(device) = factory; }

bool HasBackend(c10::DeviceType device) { return device == c10::kCPU || FactoryFor(device); }

void VisitDifferentiable(const Operator& op, const c10::FunctionSchema& schema,
                         c10::ArrayRef<c10::IValue> arguments,
                         const std::function<void(Name, const at::Tensor&)>& visit) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& name = schema.arguments()[i].name();
    if (std::ranges::count(op.differentiable_arguments, name) == 0) continue;
    if (arguments[i].isTensorList()) {
      int64_t element = 0;
      for (const c10::IValue& value : arguments[i].toListRef()) {
        visit({name.c_str(), element++}, value.toTensor());
      }
    } else if (arguments[i].isTensor() && arguments[i].toTensor().defined()) {
      visit(name.c_str(), arguments[i].toTensor());
    }
  }
}

std::vector<at::Tensor> RunForward(const Operator& op, const c10::FunctionSchema& schema,
                                   c10::ArrayRef<c10::IValue> arguments, bool backward_follows) {
  TensorCall call(schema, arguments);
  call.backward_follows = backward_follows;
  call.Run(op.forward);
  return std::move(call.results);
}

std::vector<at::Tensor> RunBackward(const Operator& op, const c10::FunctionSchema& schema,
                                    c10::ArrayRef<c10::IValue> arguments,
                                    std::vector<at::Tensor> results,
                                    std::vector<at::Tensor> result_gradients,
                                    const std::vector<int64_t>& wanted) {
  TensorCall call(schema, arguments);
  call.results = std::move(results);
  call.result_gradients = std::move(result_gradients);
  std::vector<at::Tensor> gradients;
  int64_t position = 0;
  VisitDifferentiable(op, schema, arguments, [&](Name name, const at::Tensor& tensor) {
    if (std::ranges::count(wanted, position++) == 0) return;
    gradients.push_back(Empty(tensor.sizes(), at::kFloat, tensor.device()));
    call.gradients[name.Text()] = gradients.back();
  });
  call.Run(op.backward);
  return gradients;
}

}  // namespace cairn::ops
