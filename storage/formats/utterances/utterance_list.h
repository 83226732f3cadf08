// What every reader of a corpus gives, and the search for the audio that a list names.
#pragma once

#include <map>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "absl/status/statusor.h"
#include "storage/formats/utterances/utterance.h"

namespace cairn::formats {

struct UtteranceList {
  std::vector<Utterance> utterances;
  // The files that were read besides the given one, such as a Bliss corpus's includes.
  std::vector<fs::path> parts;
  bool parts_have_text = false;
  // For each id whose audio cannot be read, the reason. It is an error only if the utterance is
  // kept, so that a user can drop such utterances with `exclude`.
  std::map<std::string, absl::Status> refusals;
  // For the job's log: what was passed over.
  std::vector<std::string> notes;
  // For each id, the file and the line that list it. Only Add fills this.
  std::unordered_map<std::string, std::string> places;

  // Fails if the id is taken. The caller puts `place` before that message.
  absl::Status Add(Utterance utterance, std::string place);
  // The refusal of the first of `utterances` that has one.
  absl::Status CheckRefusals() const;
};

// "FILE:LINE".
std::string PlaceIn(const fs::path& file, int64_t line);

// The file's name, less an ending .gz.
fs::path UnpackedName(const fs::path& file);

// What a file is, by the ending of its name: no audio, audio in a usual format, or audio in another
// format, which cairn may be unable to decode.
enum class AudioFileKind { kNone, kOther, kUsual };
AudioFileKind KindOfAudioFile(std::string_view name);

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
