// A folder of audio files whose transcripts are in a file of their own.
#pragma once

#include <vector>

#include "storage/formats/utterances/utterance_list.h"

namespace cairn::formats {

// Reads the utterances of `transcripts`, and gives each the one of `recordings` that it names.
// `transcripts` is Kaldi's `text`, a trn or stm file, a folder of stm files, or a manifest whose
// audio has moved. `recordings` are as ScanAudioFolder gives them.
absl::StatusOr<UtteranceList> MatchTranscripts(const fs::path& transcripts,
                                               const std::vector<Utterance>& recordings);

}  // namespace cairn::formats
