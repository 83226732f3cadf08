// What every reader of a corpus gives, and the search for the audio that a list names.
#pragma once

#include <map>
#include <unordered_map>

#include "storage/formats/manifest.h"

namespace cairn::formats {

struct UtteranceList {
  std::vector<Utterance> utterances;
  // The files that were read besides the given one, such as a Bliss corpus's includes.
  std::vector<fs::path> parts;
  bool parts_have_text = false;
  // By id, why an utterance's audio cannot be had. That matters only if the utterance is kept.
  std::map<std::string, absl::Status> refusals;
  // For the job's log: what was passed over.
  std::vector<std::string> notes;
  // By id, the file and the line, if the reader used Add.
  std::unordered_map<std::string, std::string> places;

  // Fails if the id is taken. The caller puts `place` before that message.
  absl::Status Add(Utterance utterance, std::string place);
  // The refusal of the first of `utterances` that has one.
  absl::Status CheckRefusals() const;
};

// Reads what ReadManifest does.
absl::StatusOr<UtteranceList> ReadUtteranceList(const fs::path& manifest);

// "FILE:LINE".
std::string PlaceIn(const fs::path& file, int64_t line);

// The file's name, less an ending .gz.
fs::path UnpackedName(const fs::path& file);

// Most tools take a list's relative paths to start in the working folder, which is some way above
// the list. All paths of a list start in one folder, so that a missing file is never replaced by a
// namesake elsewhere.
class AudioLocator {
 public:
  // Tries `first`, and then `folder` and all above it.
  explicit AudioLocator(const fs::path& folder, std::vector<fs::path> first = {});

  fs::path Locate(std::string_view listed);

 private:
  std::vector<fs::path> bases_;  // Only one is left once it is known.
  int misses_ = 0;
};

}  // namespace cairn::formats
