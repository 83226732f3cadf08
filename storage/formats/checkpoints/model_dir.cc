#include "storage/formats/checkpoints/model_dir.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "storage/formats/checkpoints/safetensors.h"
#include "storage/formats/checkpoints/tf_bundle.h"
#include "storage/formats/checkpoints/torch_checkpoint.h"

namespace cairn::formats {

absl::Status EpochWasNotKept(int64_t epoch) {
  return Invalid("this training has already passed epoch ", epoch,
                 " without keeping its checkpoint; ask for an epoch that was kept, or train again "
                 "with another `salt`");
}

std::string EpochStem(int64_t epoch) { return absl::StrFormat("epoch.%03d", epoch); }

std::optional<int64_t> EpochOfFile(const fs::path& checkpoint) {
  const fs::path ending = checkpoint.extension();
  if (ending != ".pt" && ending != ".safetensors" && !IsTfCheckpoint(checkpoint))
    return std::nullopt;
  const std::string digits = checkpoint.stem().extension();
  uint32_t epoch = 0;
  if (digits.empty() || !absl::SimpleAtoi(digits.substr(1), &epoch)) return std::nullopt;
  return epoch;
}

absl::StatusOr<std::map<int64_t, fs::path>> SavedEpochs(const fs::path& model_dir) {
  std::map<int64_t, fs::path> epochs;
  std::error_code error;
  for (fs::directory_iterator entry(model_dir, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::optional<int64_t> epoch = EpochOfFile(entry->path());
    if (!epoch || entry->path().filename().native().starts_with('.')) continue;
    if (std::error_code ignored;
        entry->path().extension() == ".safetensors" &&
        fs::exists(fs::path(entry->path()).replace_extension(".pt"), ignored)) {
      continue;
    }
    if (const auto [other, fresh] = epochs.emplace(*epoch, entry->path()); !fresh) {
      return Invalid("both ", other->second.native(), " and ", entry->path().native(),
                     " are epoch ", *epoch, "; keep one training in a folder");
    }
  }
  if (error) return FileError(error.value(), "list", model_dir);
  return epochs;
}

absl::StatusOr<fs::path> LocateCheckpoint(const fs::path& checkpoint) {
  std::error_code error;
  if (fs::is_directory(checkpoint, error)) {
    CAIRN_ASSIGN_OR_RETURN(const auto epochs, SavedEpochs(checkpoint));
    if (epochs.size() == 1) return epochs.begin()->second;
    if (const auto pretrained = FindPretrained(checkpoint); pretrained && epochs.empty())
      return *pretrained;
    return Invalid("the folder ", checkpoint.native(), " has ", epochs.size(), " checkpoints",
                   epochs.empty() ? " named like epoch.001.pt or model.safetensors; name the file"
                                  : "; name one of them");
  }
  // Two trainings of one model have the same index, so their jobs would get the same id.
  if (IsShardIndex(checkpoint)) {
    return Invalid(checkpoint.native(),
                   " only lists the shards; give its folder, so that they count in the job's id");
  }
  const bool named = checkpoint.extension() == ".pt" || checkpoint.extension() == ".safetensors" ||
                     IsTfCheckpoint(checkpoint);
  for (const char* suffix : {".index", ".pt", ""}) {
    if (named && *suffix != '\0') continue;
    if (fs::path file = checkpoint.native() + suffix; fs::exists(file, error)) return file;
  }
  return FileError(ENOENT, "read", checkpoint);
}

absl::StatusOr<std::unique_ptr<TensorFile>> OpenCheckpoint(const fs::path& file) {
  if (IsTfCheckpoint(file)) return TfBundle::Open(file);
  return TorchCheckpoint::Open(file);
}

}  // namespace cairn::formats
