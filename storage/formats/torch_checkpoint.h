// The files of torch.save and torch.load, without LibTorch, whose own pickling fits neither.
// Safetensors and shards (safetensors.h) open as if they were such a file with a bare state dict.
#pragma once

#include <memory>

#include "storage/files/file.h"
#include "storage/formats/py_value.h"
#include "storage/formats/tensor.h"

namespace cairn::formats {

// Under this key, cairn's trainer adds JSON text from which the model can be built again.
inline constexpr char kModelDescriptionKey[] = "cairn_model";
// A live module's also has, as text, what its Python code has remembered.
inline constexpr char kPythonStateKey[] = "cairn_python_state";

class TorchCheckpoint : public TensorFile {
 public:
  static absl::StatusOr<std::unique_ptr<TorchCheckpoint>> Open(const fs::path& path);

  const PyValue& root() const { return root_; }
  // The dict of weights: root()["model"], ["state_dict"] or ["model_state_dict"], else the root
  // itself.
  const PyValue& state_dict() const;

  const std::map<std::string, size_t>& weights() const override { return weights_; }

 protected:
  explicit TorchCheckpoint(PyValue root);

 private:
  PyValue root_;
  std::map<std::string, size_t> weights_;
};

// The kTensor values in `root` are places in `tensors`. Equal data gives equal bytes.
absl::Status WriteTorchCheckpoint(const fs::path& path, const PyValue& root,
                                  const std::vector<TensorType>& tensors,
                                  const TensorSource& source);

}  // namespace cairn::formats
