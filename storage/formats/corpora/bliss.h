// RASR's corpora in Bliss XML.
#pragma once

#include "storage/formats/utterances/utterance_list.h"

namespace cairn::formats {

// `file` is absolute. An utterance is a segment, and its id is the segment's full name.
absl::StatusOr<UtteranceList> ReadBlissCorpus(const fs::path& file);

}  // namespace cairn::formats
