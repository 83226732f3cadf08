#include "storage/formats/manifest.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <unordered_map>
#include <unordered_set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/kaldi_folder.h"
#include "storage/formats/text_file.h"

namespace cairn::formats {
namespace {

enum Field { kId, kAudio, kMember, kText, kSpeaker, kStart, kEnd, kDuration, kFieldCount };

// Ours first, then what NeMo, Common Voice, SpeechBrain, DeepSpeech and Hugging Face write.
constexpr std::array<std::string_view, kFieldCount> kFieldNames = {
    "id utterance_id utt_id",
    "audio audio_filepath audio_path audio_file path wav wav_filename file_name filename file",
    "zip_member",
    "text transcript transcription sentence wrd words",
    "speaker speaker_id spk_id client_id",
    "start offset start_time",
    "end end_time",
    "duration",
};

using Columns = std::array<std::optional<size_t>, kFieldCount>;
using Fields = std::array<std::optional<std::string>, kFieldCount>;

Columns FindColumns(std::vector<std::string> names) {
  for (std::string& name : names) {
    name =
        absl::StrReplaceAll(absl::AsciiStrToLower(CollapseSpaces(name)), {{" ", "_"}, {"-", "_"}});
  }
  Columns columns;
  for (int field = 0; field < kFieldCount; ++field) {
    for (const std::string_view name : absl::StrSplit(kFieldNames[field], ' ')) {
      if (const auto found = std::ranges::find(names, name); found != names.end()) {
        columns[field] = found - names.begin();
        break;
      }
    }
  }
  return columns;
}

// Turns rows of any file format into utterances.
class Collector {
 public:
  explicit Collector(fs::path manifest) : manifest_(std::move(manifest)) {}

  std::string Place(int64_t line) const { return absl::StrCat(manifest_.native(), ":", line); }

  absl::Status Add(Fields fields, int64_t line) {
    for (int field = 0; field < kFieldCount; ++field) {
      if (field != kText && fields[field] == "") fields[field].reset();
    }
    absl::StatusOr<Utterance> utterance = Convert(fields);
    if (!utterance.ok()) return WithContext(utterance.status(), Place(line));
    if (const auto [first, fresh] = line_by_id_.emplace(utterance->id, line); !fresh) {
      return Invalid(Place(line), ": the id '", utterance->id, "' is also that of line ",
                     first->second, "; give each utterance an `id` of its own");
    }
    utterances_.push_back(*std::move(utterance));
    return absl::OkStatus();
  }

  std::vector<Utterance> Finish() { return std::move(utterances_); }

 private:
  static absl::StatusOr<double> Seconds(const std::string& text) {
    // Spreadsheets in many countries write a decimal comma.
    const std::optional<double> seconds = ParseFloat(absl::StrReplaceAll(text, {{",", "."}}));
    if (!seconds || *seconds < 0 || *seconds > 1e9) {
      return Invalid("'", text, "' is not a time; give seconds, as in 1.25");
    }
    return *seconds;
  }

  fs::path Locate(const std::string& listed) const {
    const fs::path folder = manifest_.parent_path();
    std::error_code ignored;
    if (listed.find('\\') != std::string::npos && !fs::exists(folder / listed, ignored)) {
      return folder / absl::StrReplaceAll(listed, {{"\\", "/"}});
    }
    return folder / listed;
  }

  absl::StatusOr<Utterance> Convert(const Fields& fields) const {
    if (!fields[kId] && !fields[kAudio]) return Invalid("there is neither `audio` nor `id`");
    Utterance utterance{.member = fields[kMember].value_or(""),
                        .speaker = fields[kSpeaker].value_or("")};
    if (fields[kAudio]) utterance.audio = Locate(*fields[kAudio]);
    if (fields[kText]) utterance.text = CollapseSpaces(*fields[kText]);
    if (fields[kStart]) {
      CAIRN_ASSIGN_OR_RETURN(utterance.start, Seconds(*fields[kStart]));
    }
    // Without a start, a duration only describes the file, and is often rounded.
    if (fields[kEnd] || (fields[kStart] && fields[kDuration])) {
      CAIRN_ASSIGN_OR_RETURN(utterance.end, Seconds(*fields[fields[kEnd] ? kEnd : kDuration]));
      if (!fields[kEnd]) *utterance.end += utterance.start;
      if (*utterance.end <= utterance.start) return Invalid("the end is not after the start");
    }
    if (fields[kId]) {
      utterance.id = *fields[kId];
    } else {
      utterance.id = fs::path(fields[kMember].value_or(*fields[kAudio])).replace_extension();
      if (utterance.start > 0) absl::StrAppend(&utterance.id, "@", ShortestText(utterance.start));
    }
    return utterance;
  }

  fs::path manifest_;
  std::vector<Utterance> utterances_;
  std::unordered_map<std::string, int64_t> line_by_id_;
};

absl::StatusOr<Fields> FieldsOfObject(const nlohmann::json& object) {
  if (!object.is_object()) {
    return Invalid(R"(expected one JSON object a line, as in {"audio": "a.wav", "text": "one"})");
  }
  std::vector<std::string> names;
  for (const auto& item : object.items()) names.push_back(item.key());
  const Columns columns = FindColumns(names);
  Fields fields;
  for (int field = 0; field < kFieldCount; ++field) {
    if (!columns[field]) continue;
    const std::string& name = names[*columns[field]];
    const nlohmann::json& value = object[name];
    if (value.is_structured()) return Invalid("`", name, "` must be text or a number");
    if (!value.is_null())
      fields[field] = value.is_string() ? value.get<std::string>() : value.dump();
  }
  return fields;
}

absl::Status ReadJsonLines(std::string_view text, Collector& collector) {
  int64_t number = 0;
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || line.starts_with('#') || line.starts_with("//")) continue;
    absl::StatusOr<Fields> fields = FieldsOfObject(nlohmann::json::parse(line, nullptr, false));
    if (!fields.ok()) return WithContext(fields.status(), collector.Place(number));
    CAIRN_RETURN_IF_ERROR(collector.Add(*std::move(fields), number));
  }
  return absl::OkStatus();
}

struct Header {
  char delimiter;
  std::vector<std::string> names;
  Columns columns;
};

// Takes everything up to the header row from `text`; titles and comments may come before it.
std::optional<Header> TakeHeader(std::string_view& text) {
  constexpr int kMaxTitleRows = 20;
  for (int row = 0; row <= kMaxTitleRows && !text.empty(); ++row) {
    std::string_view rest;
    for (const char delimiter : {'\t', ',', ';', '|'}) {
      rest = text;
      Header header{delimiter, TakeRow(rest, delimiter, /*multiline=*/false)};
      header.columns = FindColumns(header.names);
      if (header.columns[kAudio] || (header.columns[kId] && header.columns[kText])) {
        text = rest;
        return header;
      }
    }
    text = rest;
  }
  return std::nullopt;
}

absl::Status ReadTable(const std::string_view whole, Collector& collector) {
  std::string_view text = whole;
  const std::optional<Header> header = TakeHeader(text);
  if (!header) {
    return Invalid(collector.Place(1),
                   ": expected one JSON object a line, or a table whose header row names the "
                   "columns `audio` and `text`");
  }
  auto counted = whole.begin();
  int64_t line = 1;
  while (!text.empty()) {
    line += std::count(counted, text.begin(), '\n');
    counted = text.begin();
    std::vector<std::string> cells = TakeRow(text, header->delimiter, header->delimiter != '\t');
    const bool repeats_header = cells == header->names;
    while (!cells.empty() && cells.back().empty()) cells.pop_back();
    const bool comment = cells.size() == 1 && cells[0].starts_with('#');
    if (cells.empty() || repeats_header || comment) continue;
    if (cells.size() > header->names.size()) {
      return Invalid(collector.Place(line), ": the row has ", cells.size(),
                     " cells but the header has ", header->names.size(),
                     "; put double quotes around text that contains the separator");
    }
    cells.resize(header->names.size());
    Fields fields;
    for (int field = 0; field < kFieldCount; ++field) {
      if (header->columns[field]) fields[field] = cells[*header->columns[field]];
    }
    CAIRN_RETURN_IF_ERROR(collector.Add(std::move(fields), line));
  }
  return absl::OkStatus();
}

bool LooksLikeJson(std::string_view text) {
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    line = absl::StripAsciiWhitespace(line);
    if (!line.empty() && !line.starts_with('#') && !line.starts_with("//")) {
      return line.starts_with('{');
    }
  }
  return true;  // An empty list.
}

}  // namespace

bool IsZipFile(const fs::path& path) { return ReadRange(path, 0, 4).value_or("") == "PK\x03\x04"; }

absl::StatusOr<std::vector<Utterance>> ReadManifest(const fs::path& manifest) {
  std::error_code ignored;
  fs::path path = fs::absolute(manifest, ignored);
  if (fs::is_directory(path, ignored)) {
    if (fs::exists(path / "wav.scp", ignored)) return ReadKaldiFolder(path);
    if (!fs::exists(path / kManifestName, ignored)) {
      return Invalid("the folder ", path.native(), " has neither ", kManifestName,
                     " nor wav.scp; give a folder of audio files to `corpus` as `folder`");
    }
    const auto about = nlohmann::json::parse(ReadFile(path / kCorpusDescription).value_or(""),
                                             nullptr, /*allow_exceptions=*/false);
    if (about.contains("format") && about["format"].is_number() &&
        about["format"] > kCorpusFormat) {
      return Invalid("the corpus ", path.native(),
                     " is from a later version of cairn, which you need to read it");
    }
    path /= kManifestName;
  }
  if (path.filename() == "wav.scp") {
    return Invalid(path.native(), " is one part of a Kaldi data folder; give the folder instead");
  }
  CAIRN_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  Collector collector(path);
  CAIRN_RETURN_IF_ERROR(LooksLikeJson(text) ? ReadJsonLines(text, collector)
                                            : ReadTable(text, collector));
  return collector.Finish();
}

absl::StatusOr<std::vector<fs::path>> ListedFiles(const fs::path& manifest) {
  std::vector<fs::path> files;
  if (IsZipFile(manifest)) return files;  // An archive holds its own audio.
  CAIRN_ASSIGN_OR_RETURN(std::vector<Utterance> utterances, ReadManifest(manifest));
  std::unordered_set<std::string> seen;
  for (Utterance& utterance : utterances) {
    if (!utterance.audio.empty() && seen.insert(utterance.audio).second) {
      files.push_back(std::move(utterance.audio));
    }
  }
  return files;
}

}  // namespace cairn::formats
