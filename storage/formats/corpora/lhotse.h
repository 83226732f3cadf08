// Lhotse's manifests of recordings, supervisions and cuts.
#pragma once

#include "storage/formats/utterances/utterance_list.h"

namespace cairn::formats {

// Whether the JSON in `text` starts with one of Lhotse's items.
bool IsLhotseManifest(std::string_view text);

// `file` is absolute, and holds `text`. Recordings and supervisions are read together with their
// counterpart beside them, if there is one. An utterance is a supervision, or without any, a
// recording or a cut. Supervisions without recordings have no audio.
absl::StatusOr<UtteranceList> ReadLhotseManifest(const fs::path& file, std::string_view text);

// The manifest that stands for the corpus in `folder`; empty if there is none. Fails if it holds
// several corpora.
absl::StatusOr<fs::path> FindLhotseManifest(const fs::path& folder);

}  // namespace cairn::formats
