// Lists of utterances: JSON Lines, CSV and TSV files, Kaldi's data folders, and the folders that
// `corpus` and `features` jobs make. docs/training.md describes them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "storage/files/file.h"
#include "storage/formats/excerpt.h"

namespace cairn::formats {

// The list's name inside a folder that cairn made.
inline constexpr std::string_view kManifestName = "manifest.jsonl";
inline constexpr char kCorpusDescription[] = "corpus.json";
inline constexpr int kCorpusFormat = 1;

// Where an utterance lies in its recording, as NIST's stm and ctm files name it.
struct Origin {
  std::string recording;  // If empty, the utterance is a recording of its own, named by its id.
  std::string channel;    // If empty, it is "1".
  double start = 0;       // In seconds.
};

struct Utterance {
  std::string id;      // Unique in its manifest.
  fs::path audio;      // Absolute; empty in a list of transcripts.
  std::string member;  // If not empty, `audio` is a zip archive and this is the entry in it.
  Excerpt excerpt;
  std::optional<std::string> text;  // Words between single spaces.
  std::string speaker;
  // What a recogniser heard, in a file that keeps the reference in `text`, as NeMo's do.
  std::optional<std::string> prediction;
  std::string maybe_prediction;  // The name of another column that could be that.
  Origin origin;
};

// Reads the list alone, in its order, and opens no audio. Errors name the file and the line.
absl::StatusOr<std::vector<Utterance>> ReadManifest(const fs::path& manifest);

// The audio files that `manifest` refers to: absolute, each once, in the manifest's order.
absl::StatusOr<std::vector<fs::path>> ListedFiles(const fs::path& manifest);

// What a file is by the ending of its name. Not all of the other formats can be decoded.
enum class AudioFileKind { kNone, kOther, kUsual };
AudioFileKind KindOfAudioFile(std::string_view name);

// Whether the file starts as a zip archive does.
bool IsZipFile(const fs::path& path);

}  // namespace cairn::formats
