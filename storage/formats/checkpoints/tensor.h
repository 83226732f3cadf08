// What the checkpoint formats have in common.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace cairn::formats {

enum class DType {
  kFloat32,
  kFloat64,
  kFloat16,
  kBFloat16,
  kInt64,
  kInt32,
  kInt16,
  kInt8,
  kUInt8,
  kBool,
  kComplex64,
  kComplex128,
};

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  int size;                        // In bytes.
  std::string_view torch_storage;  // The class in the module `torch`.
  int tensorflow_code;
  std::string_view safetensors_code;  // Empty if it has none.
};

std::span<const DTypeInfo> AllDTypes();
const DTypeInfo& InfoOf(DType dtype);

struct TensorType {
  DType dtype = DType::kFloat32;
  std::vector<int64_t> shape;

  bool operator==(const TensorType&) const = default;
  // Nothing if a size is negative or the product overflows.
  std::optional<int64_t> ByteSize() const;
  std::string ToString() const;  // "float32[3, 4]"
};

// Gives the elements of tensor number `index`, dense and row-major. Writers ask once for each, so
// that only one tensor is in memory at a time.
using TensorSource = std::function<absl::StatusOr<std::string>(size_t index)>;

// A checkpoint that is open for reading. Use it from one thread.
class TensorFile {
 public:
  virtual ~TensorFile() = default;

  // The model's tensors, by name, as places for type() and Read().
  virtual const std::map<std::string, size_t>& weights() const = 0;
  virtual const TensorType& type(size_t index) const = 0;
  // Dense and row-major, whatever the stored strides. Checksums are verified.
  virtual absl::StatusOr<std::string> Read(size_t index) const = 0;
};

// The elementwise mean of tensors of one type, summed in float64 and rounded once. Integers and
// booleans are counters and flags, so theirs is the last value added.
class TensorMean {
 public:
  explicit TensorMean(DType dtype) : dtype_(dtype) {}
  void Add(std::string bytes);
  std::string Finish() &&;

 private:
  DType dtype_;
  int count_ = 0;
  std::vector<double> sums_;
  std::string last_;
};

}  // namespace cairn::formats
