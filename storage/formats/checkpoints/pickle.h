// The pickle inside a torch checkpoint, as data. The reader knows the few names that describe
// tensors and calls nothing; any other name is an error. A torch.device or a torch.Size becomes a
// kCall with its arguments, and a dtype one without any.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "storage/formats/checkpoints/tensor.h"
#include "storage/formats/text/py_value.h"

namespace cairn::formats {

// A view of a storage. The reader has checked that it stays inside `storage_elements`.
struct PickledTensor {
  TensorType type;
  std::string storage_key;
  int64_t storage_elements = 0;
  int64_t offset = 0;
  std::vector<int64_t> strides;
};

struct Pickle {
  PyValue root;  // Its kTensor values are places in `tensors`.
  std::vector<PickledTensor> tensors;
};

absl::StatusOr<Pickle> ReadPickle(std::string_view bytes);

// Protocol 2, as torch.load accepts by default. Tensor number N is dense, in the storage "N".
std::string WritePickle(const PyValue& root, const std::vector<TensorType>& tensors);

}  // namespace cairn::formats
