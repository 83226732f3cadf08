#include "storage/formats/safetensors.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/status.h"
#include "storage/formats/bytes.h"

namespace cairn::formats {
namespace {

// The format's own limit.
constexpr uint64_t kLongestSafetensorsHeader = 100'000'000;

// The length of a JSON header, that header, and then the tensors' dense bytes. It has no checksums.
class Safetensors : public TorchCheckpoint {
 public:
  struct Entry {
    TensorType type;
    int64_t offset;  // In the file.
  };

  Safetensors(fs::path path, PyValue state_dict, std::vector<Entry> entries)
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
  std::vector<Entry> entries_;
};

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

// The tensors' bytes lie from `start` to `end` of the file. Throws if the JSON has another form.
absl::StatusOr<Safetensors::Entry> ReadSafetensorsEntry(const nlohmann::json& entry, int64_t start,
                                                        int64_t end) {
  const std::string code = entry.at("dtype");
  const auto dtype = std::ranges::find(AllDTypes(), code, &DTypeInfo::safetensors_code);
  if (dtype == AllDTypes().end() || code.empty()) {
    return Invalid("its type ", code, " is not one that cairn reads; save it as float16 or wider");
  }
  TensorType type = {dtype->dtype, entry.at("shape")};
  const auto [from, to] = entry.at("data_offsets").get<std::pair<int64_t, int64_t>>();
  if (from < 0 || to < from || type.ByteSize() != to - from) {
    return Invalid("its bytes do not fit ", type.ToString(), ", so the file is damaged");
  }
  if (to > end - start) return Invalid("the file ends before it does; copy or download it again");
  return Safetensors::Entry{std::move(type), start + from};
}

}  // namespace

bool StartsLikeSafetensors(std::string_view start) {
  ByteReader reader(start);
  return reader.Fixed<uint64_t>() <= kLongestSafetensorsHeader && reader.Take(1) == "{";
}

absl::StatusOr<std::unique_ptr<TorchCheckpoint>> OpenSafetensors(const fs::path& path) {
  CAIRN_ASSIGN_OR_RETURN(const std::string first, ReadRange(path, 0, sizeof(uint64_t)));
  const uint64_t length = std::min(ByteReader(first).Fixed<uint64_t>(), kLongestSafetensorsHeader);
  CAIRN_ASSIGN_OR_RETURN(const std::string text, ReadRange(path, sizeof(uint64_t), length));
  std::error_code error;
  const auto end = static_cast<int64_t>(fs::file_size(path, error));
  if (error) return FileError(error.value(), "read", path);
  PyValue state_dict = PyValue::Dict();
  std::vector<Safetensors::Entry> entries;
  try {
    const nlohmann::json header = nlohmann::json::parse(text);
    for (const auto& [name, given] : header.items()) {
      if (name == "__metadata__") continue;
      const auto entry = ReadSafetensorsEntry(given, sizeof(uint64_t) + length, end);
      CAIRN_RETURN_IF_ERROR(
          WithContext(entry.status(), absl::StrCat(path.native(), ": '", name, "'")));
      state_dict.Add(PyValue::String(name), PyValue::Tensor(std::ssize(entries)));
      entries.push_back(*entry);
    }
  } catch (const nlohmann::json::exception&) {
    return Invalid(path.native(),
                   " is cut short or damaged: its safetensors header cannot be read");
  }
  return std::make_unique<Safetensors>(path, std::move(state_dict), std::move(entries));
}

absl::StatusOr<std::unique_ptr<TorchCheckpoint>> OpenShards(const fs::path& index) {
  CAIRN_ASSIGN_OR_RETURN(const std::string text, ReadFile(index));
  std::map<std::string, std::string> file_of;
  try {
    nlohmann::json::parse(text).at("weight_map").get_to(file_of);
  } catch (const nlohmann::json::exception& error) {
    return Invalid(index.native(), " is not an index of shards: ", error.what());
  }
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

std::optional<fs::path> FindPretrained(const fs::path& folder) {
  // In the order in which `from_pretrained` looks.
  for (const char* name : {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
                           "pytorch_model.bin.index.json"}) {
    if (std::error_code ignored; fs::exists(folder / name, ignored)) return folder / name;
  }
  return std::nullopt;
}

}  // namespace cairn::formats
