// The files of torch.save and torch.load, without LibTorch, whose own pickling fits neither.
#pragma once

#include <memory>

#include "storage/formats/pickle.h"
#include "storage/formats/tensor.h"
#include "storage/formats/zip.h"

namespace cairn::formats {

// Under this key, cairn's trainer adds JSON text from which the model can be built again.
inline constexpr char kModelDescriptionKey[] = "cairn_model";

class TorchCheckpoint : public TensorFile {
 public:
  static absl::StatusOr<std::unique_ptr<TorchCheckpoint>> Open(const fs::path& path);

  const PyValue& root() const { return pickle_.root; }
  // The dict of weights: root()["model"] or ["state_dict"], else the root itself.
  const PyValue& state_dict() const;

  const std::map<std::string, size_t>& weights() const override { return weights_; }
  const TensorType& type(size_t index) const override { return pickle_.tensors[index].type; }
  absl::StatusOr<std::string> Read(size_t index) const override;

 private:
  TorchCheckpoint(fs::path path, ZipReader archive, std::string folder, Pickle pickle);

  fs::path path_;
  ZipReader archive_;
  std::string folder_;  // The one top folder, with its slash.
  Pickle pickle_;
  std::map<std::string, size_t> weights_;
};

// The kTensor values in `root` are places in `tensors`. Equal data gives equal bytes.
absl::Status WriteTorchCheckpoint(const fs::path& path, const PyValue& root,
                                  const std::vector<TensorType>& tensors,
                                  const TensorSource& source);

}  // namespace cairn::formats
