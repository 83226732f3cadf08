#include "storage/formats/corpora/audio_folder.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/corpora/json_items.h"
#include "storage/formats/corpora/transcripts.h"
#include "storage/formats/nist.h"
#include "storage/formats/text_file.h"
#include "storage/formats/xml_file.h"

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

absl::StatusOr<UtteranceList> ReadAnyTranscripts(const fs::path& path) {
  if (std::error_code ignored; fs::is_directory(path, ignored)) {
    CAIRN_ASSIGN_OR_RETURN(UtteranceList list, ReadStmFolder(path));
    if (!list.utterances.empty()) return list;
    return Invalid("the folder ", path.native(), " has no stm file; give the file of transcripts");
  }
  if (!IsXmlFile(path, "corpus")) {
    CAIRN_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
    const NistForm form = NistFormOf(text, path.native());
    if (form == NistForm::kTrn) return ReadTrn(path, text);
    // Kaldi's transcripts may be digits, which differ from times by having no point.
    const bool has_times = form != NistForm::kNone && text.find('.') != std::string::npos;
    if (UnpackedName(path).extension() == ".stm" || (form == NistForm::kStm && has_times)) {
      UtteranceList list;
      CAIRN_RETURN_IF_ERROR(AddStm(path, text, list));
      return list;
    }
    // A transcript may look like a table's header, so the name decides.
    const std::string ending = absl::AsciiStrToLower(UnpackedName(path).extension().native());
    if (!has_times && !LooksLikeJson(text) && ending != ".csv" && ending != ".tsv" &&
        !IsSphinxList(path)) {
      return ReadKaldiText(path, text);
    }
  }
  CAIRN_ASSIGN_OR_RETURN(UtteranceList list, ReadUtteranceList(path));
  if (list.parts.empty()) return list;
  // Only the given file counts in the job's id.
  return Invalid(path.native(), " is read together with ", list.parts[0].native(),
                 "; give it as `manifest`, in place of `folder` and `transcripts`");
}

// Finds a folder's recordings by the ends of their paths.
class RecordingsByName {
 public:
  explicit RecordingsByName(const std::vector<Utterance>& recordings) {
    for (const Utterance& recording : recordings) {
      const std::string path = "/" + recording.id;
      by_path_[path] = &recording;
      for (size_t at = 0; at != std::string::npos; at = path.find('/', at + 1))
        by_end_[absl::AsciiStrToLower(path.substr(at))].push_back(&recording);
    }
  }

  absl::StatusOr<const Utterance*> Find(const std::string& name) const {
    std::string path = name.starts_with('/') ? name : "/" + name;
    if (KindOfAudioFile(path) != AudioFileKind::kNone && !by_path_.contains(path))
      path.erase(path.rfind('.'));
    // First a recording's whole path at the end of the name, then the name at the end of a path,
    // then the file's own name. A shared part of the folders is no evidence.
    for (size_t at = 0; at != std::string::npos; at = path.find('/', at + 1)) {
      if (const auto found = by_path_.find(path.substr(at)); found != by_path_.end())
        return found->second;
    }
    for (const std::string& end : {path, path.substr(path.rfind('/'))}) {
      const auto found = by_end_.find(absl::AsciiStrToLower(end));
      if (found == by_end_.end()) continue;
      if (found->second.size() == 1) return found->second[0];
      return Invalid("'", name, "' may be ", found->second[0]->audio.native(), " or ",
                     found->second[1]->audio.native(), "; give a `folder` that holds only one");
    }
    return Invalid("the folder has no recording of '", name,
                   "'; add it, or drop the utterance with `exclude`");
  }

 private:
  std::unordered_map<std::string, const Utterance*> by_path_;
  std::unordered_map<std::string, std::vector<const Utterance*>> by_end_;  // In lower case.
};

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

absl::StatusOr<UtteranceList> MatchTranscripts(const fs::path& transcripts,
                                               const std::vector<Utterance>& recordings) {
  CAIRN_ASSIGN_OR_RETURN(UtteranceList list, ReadAnyTranscripts(transcripts));
  const RecordingsByName by_name(recordings);
  std::unordered_map<const Utterance*, std::string> named_as;
  for (Utterance& utterance : list.utterances) {
    if (list.refusals.contains(utterance.id)) continue;
    const std::string name = !utterance.audio.empty()              ? utterance.audio.native()
                             : !utterance.origin.recording.empty() ? utterance.origin.recording
                                                                   : utterance.id;
    absl::StatusOr<const Utterance*> recording = by_name.Find(name);
    if (recording.ok()) {
      const std::string& earlier = named_as.try_emplace(*recording, name).first->second;
      if (earlier != name) {
        return Invalid(transcripts.native(), ": both '", earlier, "' and '", name, "' would be ",
                       (*recording)->audio.native(), "; give a `folder` that holds both");
      }
      utterance.audio = (*recording)->audio;
    } else {
      const auto place = list.places.find(utterance.id);
      list.refusals[utterance.id] = WithContext(
          recording.status(), place == list.places.end() ? transcripts.native() : place->second);
    }
  }
  if (named_as.size() < recordings.size()) {
    list.notes.push_back(absl::StrCat("passed over ", recordings.size() - named_as.size(),
                                      " recordings that the transcripts do not name"));
  }
  return list;
}

}  // namespace cairn::formats
