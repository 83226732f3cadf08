// Reads and writes the files of torch.save and torch.load without LibTorch, whose own pickles are
// compatible with neither. Safetensors and shards (safetensors.h) open as if they were such a file
// with a bare state dict.
#pragma once

#include <memory>

#include "storage/files/file.h"
#include "storage/formats/checkpoints/tensor.h"
#include "storage/formats/text/py_value.h"

namespace cairn::formats {

// Under this key, cairn's trainer adds JSON text from which the model can be built again.
inline constexpr char kModelDescriptionKey[] = "cairn_model";
// A user's module that was trained live, as Python code, may keep state outside its tensors. That
// is stored as text under this key.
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
