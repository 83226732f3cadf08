// A compressed file may hold several streams, one after the other, as when it was made with cat or
// recorded from the radio. libsndfile stops after the first, and passes over what is cut or
// damaged. These functions give each stream's bytes, or say what is wrong with the file.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "worker/toolkit/data/audio/audio_bytes.h"

namespace cairn::data {

absl::StatusOr<std::vector<AudioBytes>> SplitOgg(const AudioBytes& bytes);
absl::StatusOr<std::vector<AudioBytes>> SplitMpeg(const AudioBytes& bytes);
// FLAC's damage shows when it is decoded.
std::vector<AudioBytes> SplitFlac(const AudioBytes& bytes);

}  // namespace cairn::data
