#include "storage/formats/epochs/wanted_epochs.h"

#include <mutex>
#include <nlohmann/json.hpp>

#include "base/status.h"

namespace cairn::formats {
namespace {

constexpr char kName[] = "wanted-epochs.json";
constexpr int kFormat = 1;

}  // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WantedEpochs, epochs, best, all)

void WantedEpochs::Add(const WantedEpochs& other) {
  epochs.insert(other.epochs.begin(), other.epochs.end());
  best = std::max(best, other.best);
  all = all || other.all;
}

WantedEpochs ReadWantedEpochs(const fs::path& job_folder) {
  const absl::StatusOr<std::string> text = ReadFile(job_folder / kName);
  if (absl::IsNotFound(text.status())) return {};
  try {
    const nlohmann::json file = nlohmann::json::parse(text.value_or(""));
    return file.at("format") == kFormat ? file.get<WantedEpochs>() : WantedEpochs{.all = true};
  } catch (const nlohmann::json::exception&) {
    return {.all = true};
  }
}

absl::Status AddWantedEpochs(const fs::path& job_folder, const WantedEpochs& wanted) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const WantedEpochs before = ReadWantedEpochs(job_folder);
  WantedEpochs both = before;
  both.Add(wanted);
  return both == before ? absl::OkStatus() : SetWantedEpochs(job_folder, both);
}

absl::Status SetWantedEpochs(const fs::path& job_folder, const WantedEpochs& wanted) {
  nlohmann::json file = wanted;
  file["format"] = kFormat;
  CAIRN_RETURN_IF_ERROR(MakeFolders(job_folder));
  return WriteFileAtomically(job_folder / kName, file.dump() + "\n");
}

}  // namespace cairn::formats
