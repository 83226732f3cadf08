// Which of a training's checkpoints other jobs need or may choose. The server writes this into the
// training's folder in the store, and the training's clean-up reads it.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "storage/files/file.h"

namespace cairn::formats {

inline constexpr char kWantedEpochsName[] = "wanted-epochs.json";

struct WantedEpochs {
  std::set<int64_t> epochs;
  int64_t best = 0;  // For each score, so many epochs with the lowest values are wanted too.
  bool all = false;

  void Add(const WantedEpochs& other);
  std::string Serialize() const;  // The file's text.
  bool operator==(const WantedEpochs&) const = default;
};

// Without the file nothing is wanted. If it cannot be understood, everything is.
WantedEpochs ReadWantedEpochs(const fs::path& job_folder);

// The same from within the training, whose working folder lies in its job's folder.
inline WantedEpochs ReadOwnWantedEpochs() { return ReadWantedEpochs(".."); }

}  // namespace cairn::formats
