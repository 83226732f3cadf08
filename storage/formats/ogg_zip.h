// RETURNN's OggZip corpora: NAME.zip with the index NAME.txt and the audio under NAME/.
#pragma once

#include "storage/formats/manifest.h"

namespace cairn::formats {

// The archive may have been renamed.
absl::StatusOr<std::vector<Utterance>> ReadOggZip(const fs::path& archive);

// Reads an OggZip archive, or anything that ReadManifest does.
absl::StatusOr<std::vector<Utterance>> ReadUtterances(const fs::path& path);

// The same for a job that needs no audio, and so has `path` alone in its id. Fails if transcripts
// lie in another file, whose edits would go unnoticed.
absl::StatusOr<std::vector<Utterance>> ReadTranscripts(const fs::path& path);

}  // namespace cairn::formats
