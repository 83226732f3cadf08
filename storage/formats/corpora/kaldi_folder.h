// Kaldi's data folders: wav.scp and, where present, text, segments, utt2spk and
// reco2file_and_channel.
#pragma once

#include "storage/formats/utterances/utterance_list.h"

namespace cairn::formats {

// `folder` is absolute. Commands in wav.scp are understood or refused, and never run.
absl::StatusOr<UtteranceList> ReadKaldiFolder(const fs::path& folder);

}  // namespace cairn::formats
