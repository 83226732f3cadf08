#include "storage/formats/torch_checkpoint.h"

#include <algorithm>

#include "base/status.h"
#include "storage/formats/model_dir.h"
#include "storage/formats/pickle.h"
#include "storage/formats/safetensors.h"
#include "storage/formats/zip.h"

namespace cairn::formats {
namespace {

constexpr std::string_view kPickleName = "data.pkl";

void Gather(const PickledTensor& tensor, std::string_view storage, size_t axis, int64_t offset,
            std::string& out) {
  const int64_t element = InfoOf(tensor.type.dtype).size;
  const std::vector<int64_t>& shape = tensor.type.shape;
  if (axis == shape.size()) {
    out += storage.substr(offset * element, element);
  } else if (axis + 1 == shape.size() && tensor.strides[axis] == 1) {
    out += storage.substr(offset * element, shape[axis] * element);
  } else {
    for (int64_t i = 0; i < shape[axis]; ++i) {
      Gather(tensor, storage, axis + 1, offset + i * tensor.strides[axis], out);
    }
  }
}

// A zip archive of a pickle and the storages that its tensors view.
class TorchArchive : public TorchCheckpoint {
 public:
  TorchArchive(fs::path path, ZipReader archive, std::string folder, Pickle pickle)
      : TorchCheckpoint(std::move(pickle.root)),
        path_(std::move(path)),
        archive_(std::move(archive)),
        folder_(std::move(folder)),
        tensors_(std::move(pickle.tensors)) {}

  const TensorType& type(size_t index) const override { return tensors_[index].type; }
  absl::StatusOr<std::string> Read(size_t index) const override;

 private:
  fs::path path_;
  ZipReader archive_;
  std::string folder_;  // The one top folder, with its slash.
  std::vector<PickledTensor> tensors_;
};

absl::StatusOr<std::string> TorchArchive::Read(size_t index) const {
  const PickledTensor& tensor = tensors_[index];
  const int64_t size = *tensor.type.ByteSize();
  std::string dense;
  if (size == 0) return dense;
  CAIRN_ASSIGN_OR_RETURN(const std::string storage,
                         archive_.Read(absl::StrCat(folder_, "data/", tensor.storage_key)));
  if (std::ssize(storage) < tensor.storage_elements * InfoOf(tensor.type.dtype).size) {
    return Invalid(path_.native(), " is damaged: storage ", tensor.storage_key, " is too short");
  }
  // Zero strides repeat elements, so a few stored bytes could claim any amount of memory.
  if (size > std::ssize(storage) + (int64_t{1} << 30)) {
    return Invalid(path_.native(), " expands a small storage to ", tensor.type.ToString(),
                   "; save that tensor contiguous");
  }
  dense.reserve(size);
  Gather(tensor, storage, 0, tensor.offset, dense);
  return dense;
}

bool HoldsTensors(const PyValue& value) {
  return value.is(PyValue::Kind::kTensor) || std::ranges::any_of(value.items, HoldsTensors);
}

}  // namespace

TorchCheckpoint::TorchCheckpoint(PyValue root) : root_(std::move(root)) {
  const std::vector<PyValue>& items = state_dict().items;
  for (size_t i = 0; i < items.size(); i += 2) {
    if (items[i].is(PyValue::Kind::kString) && items[i + 1].is(PyValue::Kind::kTensor)) {
      weights_[items[i].text] = items[i + 1].integer;
    }
  }
}

absl::StatusOr<std::unique_ptr<TorchCheckpoint>> TorchCheckpoint::Open(const fs::path& path) {
  const auto foreign = [&](std::string_view why) {
    return Invalid(path.native(), " is not a torch checkpoint that cairn can read: ", why);
  };
  if (IsTfCheckpoint(path)) return foreign("it is TensorFlow's, which only RETURNN's jobs can run");
  if (IsShardIndex(path)) return OpenShards(path);
  CAIRN_ASSIGN_OR_RETURN(const std::string start, ReadRange(path, 0, 64));
  if (StartsLikeSafetensors(start)) return OpenSafetensors(path);
  if (start.starts_with("version https://git-lfs")) {
    return foreign("it is Git LFS's pointer to the weights; fetch those with `git lfs pull`");
  }
  if (start.starts_with('\x80')) {
    return foreign("it is a bare pickle, as before torch 1.6; load it and torch.save it again");
  }
  CAIRN_ASSIGN_OR_RETURN(ZipReader archive, ZipReader::Open(path));
  const std::vector<std::string> names = archive.Names();
  const auto pickle_name = std::ranges::find_if(
      names, [](std::string_view name) { return name.substr(name.find('/') + 1) == kPickleName; });
  if (pickle_name == names.end()) return foreign("the archive has no data.pkl");
  std::string folder = pickle_name->substr(0, pickle_name->size() - kPickleName.size());
  if (archive.Read(folder + "byteorder").value_or("little") != "little") {
    return foreign("it is big-endian");
  }
  CAIRN_ASSIGN_OR_RETURN(const std::string bytes, archive.Read(*pickle_name));
  absl::StatusOr<Pickle> pickle = ReadPickle(bytes);
  if (!pickle.ok()) return foreign(pickle.status().message());
  if (!pickle->root.is(PyValue::Kind::kDict)) return foreign("it does not hold a dict");
  return std::make_unique<TorchArchive>(path, std::move(archive), std::move(folder),
                                        *std::move(pickle));
}

const PyValue& TorchCheckpoint::state_dict() const {
  for (const char* key : {"model", "state_dict", "model_state_dict"}) {
    // "model" may also hold the model's settings.
    const PyValue* dict = root().Find(key, PyValue::Kind::kDict);
    if (dict != nullptr && HoldsTensors(*dict)) return *dict;
  }
  return root();
}

absl::Status WriteTorchCheckpoint(const fs::path& path, const PyValue& root,
                                  const std::vector<TensorType>& tensors,
                                  const TensorSource& source) {
  CAIRN_ASSIGN_OR_RETURN(ZipWriter archive, ZipWriter::Create(path));
  CAIRN_RETURN_IF_ERROR(archive.Add("archive/data.pkl", WritePickle(root, tensors)));
  CAIRN_RETURN_IF_ERROR(archive.Add("archive/byteorder", "little"));
  for (size_t i = 0; i < tensors.size(); ++i) {
    CAIRN_ASSIGN_OR_RETURN(const std::string bytes, source(i));
    CAIRN_RETURN_IF_ERROR(archive.Add(absl::StrCat("archive/data/", i), bytes));
  }
  CAIRN_RETURN_IF_ERROR(archive.Add("archive/version", "3\n"));
  return archive.Commit();
}

}  // namespace cairn::formats
