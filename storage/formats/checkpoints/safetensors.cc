#include "storage/formats/checkpoints/safetensors.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/status.h"
#include "storage/formats/binary/bytes.h"

namespace cairn::formats {
namespace {

// The format's own limit.
constexpr uint64_t kLongestSafetensorsHeader = 100'000'000;

// The tensors' bytes lie from `start` to `end` of the file. Throws if the JSON has another form.
absl::StatusOr<SafetensorsEntry> ReadSafetensorsEntry(const std::string& name,
                                                      const nlohmann::json& entry, int64_t start,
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
  return SafetensorsEntry{name, std::move(type), start + from};
}

}  // namespace

bool StartsLikeSafetensors(std::string_view start) {
  ByteReader reader(start);
  return reader.Fixed<uint64_t>() <= kLongestSafetensorsHeader && reader.Take(1) == "{";
}

absl::StatusOr<std::vector<SafetensorsEntry>> ListSafetensors(const fs::path& path) {
  CAIRN_ASSIGN_OR_RETURN(const std::string first, ReadRange(path, 0, sizeof(uint64_t)));
  const uint64_t length = std::min(ByteReader(first).Fixed<uint64_t>(), kLongestSafetensorsHeader);
  CAIRN_ASSIGN_OR_RETURN(const std::string text, ReadRange(path, sizeof(uint64_t), length));
  std::error_code error;
  const auto end = static_cast<int64_t>(fs::file_size(path, error));
  if (error) return FileError(error.value(), "read", path);
  std::vector<SafetensorsEntry> entries;
  try {
    const nlohmann::json header = nlohmann::json::parse(text);
    for (const auto& [name, given] : header.items()) {
      if (name == "__metadata__") continue;
      const auto entry = ReadSafetensorsEntry(name, given, sizeof(uint64_t) + length, end);
      CAIRN_RETURN_IF_ERROR(
          WithContext(entry.status(), absl::StrCat(path.native(), ": '", name, "'")));
      entries.push_back(*entry);
    }
  } catch (const nlohmann::json::exception&) {
    return Invalid(path.native(),
                   " is cut short or damaged: its safetensors header cannot be read");
  }
  return entries;
}

absl::StatusOr<std::map<std::string, std::string>> ReadShardIndex(const fs::path& index) {
  CAIRN_ASSIGN_OR_RETURN(const std::string text, ReadFile(index));
  try {
    return nlohmann::json::parse(text).at("weight_map").get<std::map<std::string, std::string>>();
  } catch (const nlohmann::json::exception& error) {
    return Invalid(index.native(), " is not an index of shards: ", error.what());
  }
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
