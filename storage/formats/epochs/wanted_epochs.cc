#include "storage/formats/epochs/wanted_epochs.h"

#include <nlohmann/json.hpp>

#include "base/status.h"

namespace cairn::formats {
namespace {

constexpr int kFormat = 1;

}  // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WantedEpochs, epochs, best, all)

void WantedEpochs::Add(const WantedEpochs& other) {
  epochs.insert(other.epochs.begin(), other.epochs.end());
  best = std::max(best, other.best);
  all = all || other.all;
}

WantedEpochs ReadWantedEpochs(const fs::path& job_folder) {
  const absl::StatusOr<std::string> text = ReadFile(job_folder / kWantedEpochsName);
  if (absl::IsNotFound(text.status())) return {};
  try {
    const nlohmann::json file = nlohmann::json::parse(text.value_or(""));
    return file.at("format") == kFormat ? file.get<WantedEpochs>() : WantedEpochs{.all = true};
  } catch (const nlohmann::json::exception&) {
    return {.all = true};
  }
}

std::string WantedEpochs::Serialize() const {
  nlohmann::json file = *this;
  file["format"] = kFormat;
  return file.dump() + "\n";
}

}  // namespace cairn::formats
