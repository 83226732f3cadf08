// RETURNN's OggZip corpora: NAME.zip with the index NAME.txt and the audio under NAME/. Jobs read
// every corpus through ReadUtterances or ReadTranscripts, which take these and all other formats.
#pragma once

#include "storage/formats/corpora/manifest.h"

namespace cairn::formats {

// The archive may have been renamed, so its index need not have its name.
absl::StatusOr<std::vector<Utterance>> ReadOggZip(const fs::path& archive);

// Reads an OggZip archive, or anything that ReadManifest does.
absl::StatusOr<std::vector<Utterance>> ReadUtterances(const fs::path& path);

// The same for a job that needs no audio. Only the content of `path` counts in such a job's id, so
// this fails if transcripts lie in another file, whose edits would go unnoticed.
absl::StatusOr<std::vector<Utterance>> ReadTranscripts(const fs::path& path);

}  // namespace cairn::formats
