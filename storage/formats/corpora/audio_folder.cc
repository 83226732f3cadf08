#include "storage/formats/corpora/audio_folder.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/corpora/transcripts.h"
#include "storage/formats/text/text_file.h"

namespace cairn::formats {
namespace {

// A recording in a rare format gives way to its converted copy. Without one it stays, and fails
// the job if it cannot be decoded.
void DropOriginals(std::vector<Utterance>& utterances) {
  const auto kind = [](const Utterance& it) { return KindOfAudioFile(it.audio.native()); };
  std::set<std::string> converted;
  for (const Utterance& utterance : utterances) {
    if (kind(utterance) == AudioFileKind::kUsual) converted.insert(utterance.id);
  }
  std::erase_if(utterances, [&](const Utterance& utterance) {
    return kind(utterance) == AudioFileKind::kOther && converted.contains(utterance.id);
  });
}

// SPEAKER-CHAPTER.trans.txt, for a recording named SPEAKER-CHAPTER-NUMBER.
fs::path ChapterTranscripts(const fs::path& audio) {
  const std::string name = audio.stem();
  return audio.parent_path() / (name.substr(0, name.rfind('-')) + ".trans.txt");
}

}  // namespace

std::string NameInFolder(const fs::path& file, const fs::path& folder) {
  return ToValidUtf8(file.lexically_relative(folder).replace_extension().native());
}

absl::StatusOr<UtteranceList> ScanAudioFolder(const fs::path& folder) {
  std::vector<Utterance> utterances;
  std::error_code error;
  for (fs::recursive_directory_iterator
           entry(folder, fs::directory_options::follow_directory_symlink, error),
       end;
       !error && entry != end; entry.increment(error)) {
    const fs::path& path = entry->path();
    if (path.filename().native().starts_with('.')) {
      entry.disable_recursion_pending();
      continue;
    }
    std::error_code ignored;
    if (KindOfAudioFile(path.native()) == AudioFileKind::kNone || entry->is_directory(ignored))
      continue;
    Utterance& utterance =
        utterances.emplace_back(Utterance{.id = NameInFolder(path, folder), .audio = path});
    if (const fs::path beside = fs::path(path).replace_extension(".txt");
        fs::exists(beside, ignored)) {
      CAIRN_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(beside));
      utterance.text = CollapseSpaces(text);
    }
  }
  if (error) return FileError(error.value(), "list", folder);
  DropOriginals(utterances);
  std::ranges::sort(utterances, {}, &Utterance::id);
  if (const auto twin = std::ranges::adjacent_find(utterances, {}, &Utterance::id);
      twin != utterances.end()) {
    return Invalid(twin[0].audio.native(), " and ", twin[1].audio.native(), " would both be '",
                   twin->id, "'; remove one, or list the files in a manifest");
  }
  return UtteranceList{std::move(utterances)};
}

absl::StatusOr<bool> ReadLibriSpeechLayout(UtteranceList& list) {
  std::map<std::string, std::map<std::string, size_t>> chapters;  // Places by the files' names.
  std::unordered_map<std::string, int> uses;
  for (size_t i = 0; i < list.utterances.size(); ++i) {
    const fs::path& audio = list.utterances[i].audio;
    chapters[ChapterTranscripts(audio)][audio.stem()] = i;
    ++uses[audio.stem()];
  }
  bool has_layout = false;
  for (const auto& [file, places] : chapters) {
    if (std::error_code ignored; !fs::is_regular_file(file, ignored)) continue;
    has_layout = true;
    const auto has_text = [&](const auto& it) {
      return list.utterances[it.second].text.has_value();
    };
    if (std::ranges::all_of(places, has_text)) continue;
    CAIRN_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(file));
    CAIRN_ASSIGN_OR_RETURN(UtteranceList chapter, ReadKaldiText(file, text));
    for (Utterance& line : chapter.utterances) {
      line.speaker = line.id.substr(0, line.id.find('-'));
      const auto found = places.find(line.id);
      if (found == places.end()) {
        line.audio = fs::path(file).parent_path() / (line.id + ".flac");
        list.refusals[line.id] =
            Invalid(chapter.places[line.id], ": there is no recording of '", line.id,
                    "'; unpack the corpus again, or drop the utterance with `exclude`");
        list.utterances.push_back(std::move(line));
        continue;
      }
      Utterance& utterance = list.utterances[found->second];
      // Subsets such as dev-clean-2 repeat the recordings of others, and then need their paths.
      if (uses[line.id] == 1) utterance.id = line.id;
      utterance.speaker = line.speaker;
      if (!utterance.text) utterance.text = line.text;
    }
  }
  return has_layout;
}

}  // namespace cairn::formats
