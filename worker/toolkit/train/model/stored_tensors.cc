#include "worker/toolkit/train/model/stored_tensors.h"

#include <ATen/ops/from_blob.h>

#include "base/status.h"
#include "worker/toolkit/train/interpreter/interpreter.h"

namespace cairn::train {

using formats::PyValue;

PyValue TensorTable::Add(const at::Tensor& tensor) {
  tensors_.push_back(tensor.detach().to(at::kCPU, tensor.scalar_type(), /*non_blocking=*/false,
                                        /*copy=*/true, at::MemoryFormat::Contiguous));
  return PyValue::Tensor(std::ssize(tensors_) - 1);
}

absl::Status TensorTable::Write(const fs::path& path, const PyValue& root) const {
  std::vector<formats::TensorType> types;
  types.reserve(tensors_.size());
  for (const at::Tensor& tensor : tensors_)
    types.push_back({ToDType(tensor.scalar_type()), tensor.sizes().vec()});
  return formats::WriteTorchCheckpoint(path, root, types, [&](size_t index) {
    const at::Tensor& dense = tensors_[index];
    return std::string(static_cast<const char*>(dense.const_data_ptr()), dense.nbytes());
  });
}

absl::Status LoadTensor(const formats::TensorFile& file, size_t index, std::string_view name,
                        const at::Tensor& target) {
  const formats::TensorType& type = file.type(index);
  if (type.shape != target.sizes()) {
    return Invalid("'", name, "' is ", type.ToString(), " there, but the model's is ",
                   formats::TensorType{.shape = target.sizes().vec()}.ToString());
  }
  CAIRN_ASSIGN_OR_RETURN(std::string bytes, file.Read(index));
  target.detach().copy_(at::from_blob(bytes.data(), type.shape, ToScalarType(type.dtype)));
  return absl::OkStatus();
}

}  // namespace cairn::train
