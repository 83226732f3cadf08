// Folders of audio files that have their transcripts inside.
#pragma once

#include "storage/formats/utterances/utterance_list.h"

namespace cairn::formats {

// The path of a file below `folder`, without its ending.
std::string NameInFolder(const fs::path& file, const fs::path& folder);

// An utterance for each recording, named by NameInFolder, with the transcript in NAME.txt.
absl::StatusOr<UtteranceList> ScanAudioFolder(const fs::path& folder);

// Where the recordings lie in LibriSpeech's layout, takes their ids, speakers and missing
// transcripts from it. Returns whether any do.
absl::StatusOr<bool> ReadLibriSpeechLayout(UtteranceList& list);

}  // namespace cairn::formats
