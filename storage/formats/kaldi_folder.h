// Kaldi's data folders: wav.scp and, where present, text, segments, utt2spk and
// reco2file_and_channel.
#pragma once

#include "storage/formats/manifest.h"

namespace cairn::formats {

// `folder` is absolute. Commands in wav.scp are refused, never run.
absl::StatusOr<std::vector<Utterance>> ReadKaldiFolder(const fs::path& folder);

}  // namespace cairn::formats
