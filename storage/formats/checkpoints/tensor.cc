#include "storage/formats/checkpoints/tensor.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace cairn::formats {
namespace {

constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {DType::kFloat32, "float32", 4, "FloatStorage", 1, "F32"},
    {DType::kFloat64, "float64", 8, "DoubleStorage", 2, "F64"},
    {DType::kFloat16, "float16", 2, "HalfStorage", 19, "F16"},
    {DType::kBFloat16, "bfloat16", 2, "BFloat16Storage", 14, "BF16"},
    {DType::kInt64, "int64", 8, "LongStorage", 9, "I64"},
    {DType::kInt32, "int32", 4, "IntStorage", 3, "I32"},
    {DType::kInt16, "int16", 2, "ShortStorage", 5, "I16"},
    {DType::kInt8, "int8", 1, "CharStorage", 6, "I8"},
    {DType::kUInt8, "uint8", 1, "ByteStorage", 4, "U8"},
    {DType::kBool, "bool", 1, "BoolStorage", 10, "BOOL"},
    {DType::kComplex64, "complex64", 8, "ComplexFloatStorage", 8, "C64"},
    {DType::kComplex128, "complex128", 16, "ComplexDoubleStorage", 18, ""},
});

// The upper half of a float.
struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(double value) {
    // Rounded straight to 8 significant bits, since going through float would round twice.
    if (std::isfinite(value) && value != 0) {
      const int unit = std::max(std::ilogb(value), -126) - 7;
      value = std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
    }
    bits = std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16;
  }
  explicit operator double() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

// Calls `visit` with a value of the type of the real numbers in a tensor, unless it has none.
template <typename Visitor>
void VisitReal(DType dtype, Visitor visit) {
  if (dtype == DType::kFloat32 || dtype == DType::kComplex64) visit(float{});
  if (dtype == DType::kFloat64 || dtype == DType::kComplex128) visit(double{});
  if (dtype == DType::kFloat16) visit(_Float16{});
  if (dtype == DType::kBFloat16) visit(BFloat16{});
}

}  // namespace

std::span<const DTypeInfo> AllDTypes() { return kDTypes; }

const DTypeInfo& InfoOf(DType dtype) { return kDTypes[static_cast<size_t>(dtype)]; }

std::optional<int64_t> TensorType::ByteSize() const {
  int64_t bytes = InfoOf(dtype).size;
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) return std::nullopt;
  }
  return bytes;
}

std::string TensorType::ToString() const {
  return absl::StrCat(InfoOf(dtype).name, "[", absl::StrJoin(shape, ", "), "]");
}

void TensorMean::Add(std::string bytes) {
  ++count_;
  VisitReal(dtype_, [&](auto element) {
    sums_.resize(bytes.size() / sizeof(element));
    for (size_t i = 0; i < sums_.size(); ++i) {
      std::memcpy(&element, &bytes[i * sizeof(element)], sizeof(element));
      sums_[i] += static_cast<double>(element);
    }
  });
  last_ = std::move(bytes);
}

std::string TensorMean::Finish() && {
  VisitReal(dtype_, [&](auto element) {
    for (size_t i = 0; i < sums_.size(); ++i) {
      element = static_cast<decltype(element)>(sums_[i] / count_);
      std::memcpy(&last_[i * sizeof(element)], &element, sizeof(element));
    }
  });
  return std::move(last_);
}

}  // namespace cairn::formats
