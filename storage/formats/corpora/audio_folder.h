// Folders of audio files, with their transcripts inside or in a file of their own.
#pragma once

#include "storage/formats/corpora/utterance_list.h"

namespace cairn::formats {

// The path of a file below `folder`, without its ending.
std::string NameInFolder(const fs::path& file, const fs::path& folder);

// An utterance for each recording, named by NameInFolder, with the transcript in NAME.txt.
absl::StatusOr<UtteranceList> ScanAudioFolder(const fs::path& folder);

// Gives those without a transcript the id, speaker and text of LibriSpeech's layout, where they
// have it. Says whether any had.
absl::StatusOr<bool> ReadLibriSpeechLayout(UtteranceList& list);

// The utterances of `transcripts`, each with the one of a folder's `recordings` that it names. That
// is Kaldi's `text`, trn, stm or a folder of stm files, or a manifest whose audio has moved.
absl::StatusOr<UtteranceList> MatchTranscripts(const fs::path& transcripts,
                                               const std::vector<Utterance>& recordings);

}  // namespace cairn::formats
