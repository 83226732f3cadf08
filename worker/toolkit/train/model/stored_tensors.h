// Tensors on their way into and out of checkpoints.
#pragma once

#include <ATen/core/Tensor.h>

#include "storage/formats/checkpoints/torch_checkpoint.h"

namespace cairn::train {

// Collects tensors for a checkpoint. It holds copies on the host, so that any thread may write them
// while the training goes on.
class TensorTable {
 public:
  formats::PyValue Add(const at::Tensor& tensor);
  absl::Status Write(const fs::path& path, const formats::PyValue& root) const;

 private:
  std::vector<at::Tensor> tensors_;
};

// Copies a stored tensor into `target`, which must have its shape.
absl::Status LoadTensor(const formats::TensorFile& file, size_t index, std::string_view name,
                        const at::Tensor& target);

}  // namespace cairn::train
