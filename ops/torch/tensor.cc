#include "ops/torch/tensor.h"

#include <algorithm>
#include <array>
#include <string>

#include "ops/kernels/cpu/buffer.h"
#include "ops/torch/torch_errors.h"

namespace cairn::ops {
namespace {

constexpr int32_t kNoIndex = -1;

struct TypeInfo {
  int32_t (*number)();
  const char* name;
  bool is_integer;
};

constexpr std::array<TypeInfo, 13> kTypes = {{{aoti_torch_dtype_float32, "float32", false},
                                              {aoti_torch_dtype_bfloat16, "bfloat16", false},
                                              {aoti_torch_dtype_float16, "float16", false},
                                              {aoti_torch_dtype_float64, "float64", false},
                                              {aoti_torch_dtype_bool, "bool", true},
                                              {aoti_torch_dtype_int8, "int8", true},
                                              {aoti_torch_dtype_int16, "int16", true},
                                              {aoti_torch_dtype_int32, "int32", true},
                                              {aoti_torch_dtype_int64, "int64", true},
                                              {aoti_torch_dtype_uint8, "uint8", true},
                                              {aoti_torch_dtype_uint16, "uint16", true},
                                              {aoti_torch_dtype_uint32, "uint32", true},
                                              {aoti_torch_dtype_uint64, "uint64", true}}};

TypeInfo InfoOf(int32_t type) {
  const auto* found = std::ranges::find(kTypes, type, [](TypeInfo it) { return it.number(); });
  return found == kTypes.end() ? TypeInfo{nullptr, "of another type", false} : *found;
}

Shape DenseStrides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (int64_t i = std::ssize(shape) - 1; i > 0; --i)
    strides[i - 1] = strides[i] * std::max<int64_t>(shape[i], 1);
  return strides;
}

// Memory that a device can read by itself, so that the host need not wait for the copy.
Tensor EmptyPinned(const Shape& shape, int32_t type) {
  AtenTensorHandle made = nullptr;
  CheckTorch(
      aoti_torch_empty_strided_pinned(std::ssize(shape), shape.data(), DenseStrides(shape).data(),
                                      type, aoti_torch_device_type_cpu(), kNoIndex, &made),
      "allocate pinned memory");
  return Tensor(made);
}

Tensor Copied(const Tensor& from, Tensor to, bool may_wait = true) {
  CheckTorch(aoti_torch_copy_(to.get(), from.get(), !may_wait), "copy a tensor");
  return to;
}

}  // namespace

Shape SizesOf(const Tensor& tensor) { return {tensor.sizes().begin(), tensor.sizes().end()}; }

Device DeviceOf(const Tensor& tensor) {
  if (tensor.is_cpu()) return {};
  return {tensor.is_cuda() ? DeviceKind::kCuda : DeviceKind::kPrivateUse,
          tensor.get_device_index()};
}

int32_t TypeOf(const Tensor& tensor) {
  int32_t type = 0;
  CheckTorch(aoti_torch_get_dtype(tensor.get(), &type), "read a tensor's type");
  return type;
}

bool IsReal(int32_t type) {
  return type == aoti_torch_dtype_float32() || type == aoti_torch_dtype_bfloat16() ||
         type == aoti_torch_dtype_float16();
}
bool IsInteger(int32_t type) { return InfoOf(type).is_integer; }
const char* TypeName(int32_t type) { return InfoOf(type).name; }

Tensor Empty(const Shape& shape, int32_t type, Device device) {
  int64_t bytes = aoti_torch_dtype_element_size(type);
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) throw std::bad_alloc();
  }
  const Shape strides = DenseStrides(shape);
  AtenTensorHandle made = nullptr;
  if (device.kind == DeviceKind::kCpu) {
    CheckTorch(torch_from_blob(
                   AcquireMemory(bytes), std::ssize(shape), shape.data(), strides.data(), 0, type,
                   aoti_torch_device_type_cpu(), kNoIndex, &made, aoti_torch_layout_strided(),
                   nullptr, 0, [](void* memory, void*) { ReleaseMemory(memory); }, nullptr),
               "make a tensor");
    return Tensor(made);
  }
  const int32_t kind = device.kind == DeviceKind::kCuda ? aoti_torch_device_type_cuda()
                                                        : aoti_torch_device_type_privateuse1();
  const AOTITorchError error = aoti_torch_empty_strided(
      std::ssize(shape), shape.data(), strides.data(), type, kind, device.index, &made);
  if (error != AOTI_TORCH_SUCCESS &&
      (TorchFailure().empty() || TorchFailure().find("out of memory") != std::string::npos)) {
    throw OutOfDeviceMemory("CUDA out of memory: cairn's operator could not get " +
                            std::to_string((bytes >> 20) + 1) + " MiB on " + device.Text());
  }
  CheckTorch(error, "make a tensor");
  return Tensor(made);
}

Tensor Dense(const Tensor& tensor, int32_t type, Device device) {
  const Device home = DeviceOf(tensor);
  if (home == device && TypeOf(tensor) == type && tensor.is_contiguous()) return tensor;
  const Shape shape = SizesOf(tensor);
  const bool uploads = home.kind == DeviceKind::kCpu && device.kind != DeviceKind::kCpu;
  return Copied(uploads ? Copied(tensor, EmptyPinned(shape, type)) : tensor,
                Empty(shape, type, device), /*may_wait=*/!uploads);
}

}  // namespace cairn::ops
