// Reads a list of utterances, whichever tool wrote it. It tells the format from the path and the
// content, and calls one of the other readers in this folder. The manual's page on corpora
// describes the formats.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "storage/files/file.h"
#include "storage/formats/utterances/utterance_list.h"

namespace cairn::formats {

// The files inside a folder that cairn made: the list, and a corpus's format number and totals.
inline constexpr std::string_view kManifestName = "manifest.jsonl";
inline constexpr char kCorpusDescription[] = "corpus.json";
inline constexpr int kCorpusFormat = 1;

// Reads the list alone, in its order, and opens no audio. Errors name the file and the line.
absl::StatusOr<std::vector<Utterance>> ReadManifest(const fs::path& manifest);

// The same with all that the reader found out, for a caller that may drop the utterances whose
// audio is refused. ReadManifest fails on those.
absl::StatusOr<UtteranceList> ReadUtteranceList(const fs::path& manifest);

// The audio files that `manifest` refers to: absolute, each once, in the manifest's order.
absl::StatusOr<std::vector<fs::path>> ListedFiles(const fs::path& manifest);

// Whether the file starts as a zip archive does.
bool IsZipFile(const fs::path& path);

}  // namespace cairn::formats
