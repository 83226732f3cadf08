#include "storage/formats/corpora/matched_transcripts.h"

#include <string>
#include <unordered_map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "storage/formats/corpora/json_items.h"
#include "storage/formats/corpora/manifest.h"
#include "storage/formats/corpora/transcripts.h"
#include "storage/formats/text/nist.h"
#include "storage/formats/text/text_file.h"
#include "storage/formats/text/xml_file.h"

namespace cairn::formats {
namespace {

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
