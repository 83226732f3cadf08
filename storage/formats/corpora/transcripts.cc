#include "storage/formats/corpora/transcripts.h"

#include <algorithm>
#include <set>
#include <span>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/text/nist.h"
#include "storage/formats/text/text_file.h"

namespace cairn::formats {
namespace {

using LineWords = std::vector<std::string_view>;

// Passes over blank lines. Errors get the line's place.
absl::Status ForEachTranscript(
    const fs::path& file, std::string_view text,
    const std::function<absl::Status(LineWords words, const std::string& place)>& visit) {
  int64_t number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    LineWords words = SplitWords(line);
    if (words.empty()) continue;
    const std::string place = PlaceIn(file, number);
    CAIRN_RETURN_IF_ERROR(WithContext(visit(std::move(words), place), place));
  }
  return absl::OkStatus();
}

std::string WithoutSphinxMarks(std::string_view text) {
  LineWords words = SplitWords(text);
  std::erase_if(words, [](std::string_view word) {
    return absl::EqualsIgnoreCase(word, "<s>") || absl::EqualsIgnoreCase(word, "</s>") ||
           absl::EqualsIgnoreCase(word, "<sil>");
  });
  for (std::string_view& word : words) {
    const size_t open = word.rfind('(');
    if (open != std::string_view::npos && open > 0 && open + 2 < word.size() &&
        word.ends_with(')') && word.find_first_not_of("0123456789", open + 1) == word.size() - 1) {
      word = word.substr(0, open);
    }
  }
  return absl::StrJoin(words, " ");
}

// `name` with an ending of audio, in the first of `folders` that has it; empty if none has.
fs::path FindAudioNamed(std::span<const fs::path> folders, const std::string& name) {
  for (const fs::path& folder : folders) {
    for (const char* ending :
         {".wav", ".flac", ".sph", ".ogg", ".opus", ".mp3", ".WAV", ".SPH", ".nist", ".wv1", ""}) {
      const fs::path path = folder / (name + ending);
      std::error_code ignored;
      if (KindOfAudioFile(path.native()) != AudioFileKind::kNone &&
          fs::is_regular_file(path, ignored)) {
        return path;
      }
    }
  }
  return {};
}

std::vector<fs::path> UsualAudioFolders(const fs::path& folder) {
  std::vector<fs::path> folders = {folder};
  for (const fs::path& base : {folder, folder.parent_path()}) {
    for (const char* name : {"wav", "sph", "flac", "audio"}) {
      if (std::error_code ignored; fs::is_directory(base / name, ignored))
        folders.push_back(base / name);
    }
  }
  return folders;
}

// The file of the same name with another `ending`, gzipped or not; empty if there is none.
fs::path SphinxSibling(const fs::path& file, const char* ending) {
  const fs::path plain = file.parent_path() / UnpackedName(file).replace_extension(ending);
  for (const fs::path& path : {plain, fs::path(plain.native() + ".gz")}) {
    if (std::error_code ignored; fs::is_regular_file(path, ignored)) return path;
  }
  return {};
}

// The transcription has a line for each of the files, in the same order.
absl::Status AddSphinxTranscripts(const fs::path& file, UtteranceList& list) {
  CAIRN_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(file));
  CAIRN_ASSIGN_OR_RETURN(const std::vector<TrnLine> lines, ParseTrn(text, file.native()));
  auto next = list.utterances.begin();
  for (const TrnLine& line : lines) {
    const std::string place = PlaceIn(file, line.line);
    if (next == list.utterances.end())
      return Invalid(place, ": the fileids have no line for '", line.id, "'");
    if (!absl::EndsWithIgnoreCase("/" + next->id, "/" + line.id)) {
      return Invalid(place, ": this is the transcript of '", line.id, "', but ",
                     list.places[next->id], " has '", next->id,
                     "'; the two files must have the same order");
    }
    next++->text = WithoutSphinxMarks(line.text);
  }
  if (next == list.utterances.end()) return absl::OkStatus();
  return Invalid(list.places[next->id], ": '", next->id, "' has no line in ", file.native());
}

}  // namespace

void ChooseNistChannel(std::string_view name, Excerpt& excerpt) {
  const int64_t number = absl::EqualsIgnoreCase(name, "a")   ? 1
                         : absl::EqualsIgnoreCase(name, "b") ? 2
                                                             : ParseInteger(name).value_or(0);
  excerpt.mono_has_any_channel = true;
  if (number >= 1 && number <= 65536) {
    excerpt.channels = {static_cast<int>(number - 1)};
  } else {
    excerpt.doubts.push_back({Excerpt::Doubt::About::kChannel, "channel", std::string(name)});
  }
}

absl::StatusOr<UtteranceList> ReadKaldiText(const fs::path& file, std::string_view text) {
  UtteranceList list;
  CAIRN_RETURN_IF_ERROR(ForEachTranscript(file, text, [&](LineWords words, const auto& place) {
    return list.Add(
        {.id = std::string(words[0]), .text = absl::StrJoin(words.begin() + 1, words.end(), " ")},
        place);
  }));
  return list;
}

absl::StatusOr<UtteranceList> ReadTrn(const fs::path& file, std::string_view text) {
  CAIRN_ASSIGN_OR_RETURN(const std::vector<TrnLine> lines, ParseTrn(text, file.native()));
  UtteranceList list;
  for (const TrnLine& line : lines) {
    const std::string place = PlaceIn(file, line.line);
    CAIRN_RETURN_IF_ERROR(WithContext(
        list.Add({.id = line.id, .text = WithoutSphinxMarks(line.text)}, place), place));
  }
  return list;
}

absl::Status AddStm(const fs::path& file, std::string_view text, UtteranceList& list) {
  CAIRN_ASSIGN_OR_RETURN(const std::vector<StmLine> lines, ParseStm(text, file.native()));
  for (const StmLine& line : lines) {
    if (IsIgnoredSegment(line.text) || (line.text.empty() && line.end == line.start)) continue;
    const std::string place = PlaceIn(file, line.line);
    if (line.start < 0) return Invalid(place, ": a segment starts at 0 or later");
    Utterance utterance{.id = line.id,
                        .text = line.text,
                        .speaker = line.speaker,
                        .origin = {line.recording, line.channel, line.start}};
    utterance.excerpt.start = {.seconds = line.start};
    utterance.excerpt.end = {.seconds = line.end};
    ChooseNistChannel(line.channel, utterance.excerpt);
    CAIRN_RETURN_IF_ERROR(WithContext(list.Add(std::move(utterance), place), place));
  }
  return absl::OkStatus();
}

absl::StatusOr<UtteranceList> ReadStmFolder(const fs::path& folder) {
  std::set<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path name = UnpackedName(entry->path());
    if (name.extension() == ".stm" && !name.native().starts_with('.')) files.insert(entry->path());
  }
  if (error) return FileError(error.value(), "list", folder);
  UtteranceList list;
  for (const fs::path& file : files) {
    CAIRN_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(file));
    CAIRN_RETURN_IF_ERROR(AddStm(file, text, list));
  }
  return list;
}

void LocateStmAudio(const fs::path& folder, UtteranceList& list) {
  const std::vector<fs::path> folders = UsualAudioFolders(folder);
  std::map<std::string, fs::path> found;
  for (Utterance& utterance : list.utterances) {
    const auto [audio, is_new] = found.try_emplace(utterance.origin.recording);
    if (is_new) audio->second = FindAudioNamed(folders, audio->first);
    utterance.audio = audio->second;
  }
}

bool IsSphinxList(const fs::path& file) {
  const fs::path ending = UnpackedName(file).extension();
  return ending == ".fileids" ||
         (ending == ".transcription" && !SphinxSibling(file, ".fileids").empty());
}

absl::StatusOr<UtteranceList> ReadSphinxList(const fs::path& file) {
  const bool is_fileids = UnpackedName(file).extension() == ".fileids";
  const fs::path other = SphinxSibling(file, is_fileids ? ".transcription" : ".fileids");
  const fs::path& fileids = is_fileids ? file : other;
  CAIRN_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(fileids));
  const std::vector<fs::path> folders = UsualAudioFolders(file.parent_path());
  UtteranceList list;
  CAIRN_RETURN_IF_ERROR(ForEachTranscript(fileids, text, [&](LineWords words, const auto& place) {
    if (words.size() > 1) return Invalid("expected only the path of a recording, less its ending");
    std::string name(words[0]);
    std::ranges::replace(name, '\\', '/');
    return list.Add({.id = name,
                     .audio = FindAudioNamed(folders, name),
                     .speaker = fs::path(name).parent_path().filename()},
                    place);
  }));
  if (!other.empty()) {
    list.parts.push_back(other);
    list.parts_have_text = is_fileids;
    CAIRN_RETURN_IF_ERROR(AddSphinxTranscripts(is_fileids ? other : file, list));
  }
  // Sphinx's own results name a recording without its folders.
  std::set<std::string> names;
  for (const Utterance& utterance : list.utterances)
    names.insert(fs::path(utterance.id).filename());
  if (names.size() < list.utterances.size() || names.contains("")) return list;
  for (Utterance& utterance : list.utterances) {
    auto place = list.places.extract(utterance.id);
    place.key() = utterance.id = fs::path(utterance.id).filename();
    list.places.insert(std::move(place));
  }
  return list;
}

}  // namespace cairn::formats
