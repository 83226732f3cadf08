#include "storage/formats/checkpoints/torch_checkpoint.h"

#include <algorithm>

#include "base/status.h"
#include "storage/formats/binary/zip.h"
#include "storage/formats/checkpoints/pickle.h"
#include "storage/formats/checkpoints/safetensors.h"
#include "storage/formats/checkpoints/tf_bundle.h"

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

class Safetensors : public TorchCheckpoint {
 public:
  Safetensors(fs::path path, PyValue state_dict, std::vector<SafetensorsEntry> entries)
      : TorchCheckpoint(std::move(state_dict)),
        path_(std::move(path)),
        entries_(std::move(entries)) {}

  const TensorType& type(size_t index) const override { return entries_[index].type; }

  absl::StatusOr<std::string> Read(size_t index) const override {
    const size_t size = *entries_[index].type.ByteSize();
    CAIRN_ASSIGN_OR_RETURN(std::string bytes, ReadRange(path_, entries_[index].offset, size));
    if (bytes.size() == size) return bytes;
    return Invalid(path_.native(), " was cut short while it was being read");
  }

 private:
  fs::path path_;
  std::vector<SafetensorsEntry> entries_;
};

absl::StatusOr<std::unique_ptr<TorchCheckpoint>> OpenSafetensors(const fs::path& path) {
  CAIRN_ASSIGN_OR_RETURN(std::vector<SafetensorsEntry> entries, ListSafetensors(path));
  PyValue state_dict = PyValue::Dict();
  for (int64_t i = 0; i < std::ssize(entries); ++i)
    state_dict.Add(PyValue::String(entries[i].name), PyValue::Tensor(i));
  return std::make_unique<Safetensors>(path, std::move(state_dict), std::move(entries));
}

// One model whose weights are spread over several files.
class Shards : public TorchCheckpoint {
 public:
  using Files = std::map<std::string, std::unique_ptr<TorchCheckpoint>>;
  struct Entry {
    const TorchCheckpoint* file;
    size_t index;
  };

  Shards(Files files, PyValue state_dict, std::vector<Entry> entries)
      : TorchCheckpoint(std::move(state_dict)),
        files_(std::move(files)),
        entries_(std::move(entries)) {}

  const TensorType& type(size_t index) const override {
    return entries_[index].file->type(entries_[index].index);
  }
  absl::StatusOr<std::string> Read(size_t index) const override {
    return entries_[index].file->Read(entries_[index].index);
  }

 private:
  Files files_;
  std::vector<Entry> entries_;
};

absl::StatusOr<std::unique_ptr<TorchCheckpoint>> OpenShards(const fs::path& index) {
  CAIRN_ASSIGN_OR_RETURN(const auto file_of, ReadShardIndex(index));
  Shards::Files files;
  PyValue state_dict = PyValue::Dict();
  std::vector<Shards::Entry> entries;
  for (const auto& [name, shard] : file_of) {
    std::unique_ptr<TorchCheckpoint>& file = files[shard];
    if (file == nullptr) {
      // Only what is in the folder counts in the job's id.
      if (fs::path(shard).has_parent_path() || IsShardIndex(shard)) {
        return Invalid(index.native(), " names '", shard, "', which is not a shard beside it");
      }
      CAIRN_ASSIGN_OR_RETURN(file, TorchCheckpoint::Open(index.parent_path() / shard));
    }
    const auto found = file->weights().find(name);
    if (found == file->weights().end()) {
      return Invalid(index.native(), " says that '", name, "' is in ", shard, ", but it is not");
    }
    state_dict.Add(PyValue::String(name), PyValue::Tensor(std::ssize(entries)));
    entries.push_back({file.get(), found->second});
  }
  return std::make_unique<Shards>(std::move(files), std::move(state_dict), std::move(entries));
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
