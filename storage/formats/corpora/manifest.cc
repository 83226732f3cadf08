#include "storage/formats/corpora/manifest.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "storage/formats/corpora/audio_folder.h"
#include "storage/formats/corpora/bliss.h"
#include "storage/formats/corpora/json_items.h"
#include "storage/formats/corpora/kaldi_folder.h"
#include "storage/formats/corpora/lhotse.h"
#include "storage/formats/corpora/manifest_rows.h"
#include "storage/formats/corpora/transcripts.h"
#include "storage/formats/text/nist.h"
#include "storage/formats/text/text_file.h"
#include "storage/formats/text/xml_file.h"
#include "storage/formats/utterances/origin.h"

namespace cairn::formats {
namespace {

// A list that holds more than plain values is an annotation, such as the times of the words.
std::string CellText(const nlohmann::json& value) {
  if (value.is_null()) return "";
  if (value.is_string()) return value.get<std::string>();
  const auto is_plain = [](const nlohmann::json& item) { return item.is_primitive(); };
  return std::all_of(value.begin(), value.end(), is_plain) ? value.dump() : "[...]";
}

// The fields of an inner object get names like "metadata.channel".
void AddCells(const std::string& name, const nlohmann::json& value, int depth,
              std::vector<Cell>& cells) {
  constexpr int kMaxDepth = 8;
  if (!value.is_object() || depth == kMaxDepth) {
    cells.push_back({name, CellText(value)});
    return;
  }
  for (const auto& item : value.items())
    AddCells(absl::StrCat(name, ".", item.key()), item.value(), depth + 1, cells);
}

// As in {"file": "a.wav", "start": 8000, "stop": 16000}, which counts samples.
bool IsSpeechBrainExcerpt(const nlohmann::json& audio) {
  return audio.contains("file") && audio["file"].is_string();
}

absl::Status AddObject(const nlohmann::json& object, int64_t line, Collector& collector) {
  const auto fault = [&](const auto&... why) {
    return Invalid(collector.Place(line), ": ", why...);
  };
  if (!object.is_object())
    return fault(R"(expected one JSON object a line, as in {"audio": "a.wav", "text": "one"})");
  std::vector<std::string> names;
  for (const auto& item : object.items()) names.push_back(item.key());
  const Columns columns(names);
  Fields fields;
  std::vector<Cell> others;
  for (int field = 0; field < kFieldCount; ++field) {
    if (!columns.places[field]) continue;
    const std::string& name = names[*columns.places[field]];
    if (field == kAudio && IsSpeechBrainExcerpt(object[name])) {
      for (const auto& item : object[name].items()) {
        if (item.key() == "file") {
          fields[field] = CellText(item.value());
        } else {
          const bool is_time = item.key() == "start" || item.key() == "stop";
          others.push_back({item.key() + (is_time ? "_sample" : ""), CellText(item.value())});
        }
      }
      continue;
    }
    if (object[name].is_structured()) return fault("`", name, "` must be text or a number");
    if (field == kText && object[name].is_number_float()) {
      return fault("`", name, "` is a number, which does not keep its spelling; put it in quotes");
    }
    if (!object[name].is_null()) fields[field] = CellText(object[name]);
  }
  if (!columns.rivals.empty()) {
    std::vector<Cell> row;
    for (const auto& item : object.items()) row.push_back({item.key(), CellText(item.value())});
    CAIRN_RETURN_IF_ERROR(WithContext(CheckRivals(columns, row), collector.Place(line)));
  }
  const std::optional<Origin> origin = FindOrigin(object);
  for (const size_t place : columns.others) {
    if (!origin || names[place] != "origin")
      AddCells(names[place], object[names[place]], 0, others);
  }
  return collector.Add(std::move(fields), others, line, origin.value_or(Origin()));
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
      const std::vector<std::string> names = TakeRow(rest, delimiter, /*multiline=*/false);
      Header header{delimiter, names, Columns(names)};
      const auto& places = header.columns.places;
      if (places[kAudio] || (places[kId] && places[kText])) {
        text = rest;
        return header;
      }
    }
    text = rest;
  }
  return std::nullopt;
}

// Whether some part of `cell` between separators and line ends names a recording.
bool NamesRecording(std::string_view cell, char delimiter, const Collector& collector) {
  for (std::string_view part :
       absl::StrSplit(cell, absl::ByAnyChar(std::string{delimiter, '\n'}), absl::SkipEmpty())) {
    part = absl::StripAsciiWhitespace(part);
    std::error_code ignored;
    if (KindOfAudioFile(part) != AudioFileKind::kNone ||
        fs::is_regular_file(collector.Locate(std::string(part)), ignored)) {
      return true;
    }
  }
  return false;
}

// Whether the quoted `cell` in `column` could as well be the end of one row of transcripts, and
// the start of another.
bool MayHoldAnId(std::string_view cell, size_t column, const Header& header) {
  const std::vector<std::string_view> lines = absl::StrSplit(cell, '\n');
  const size_t id = *header.columns.places[kId];
  const size_t width = header.names.size();
  const std::vector<std::string_view> parts =
      absl::StrSplit(lines[id < column ? 1 : 0], header.delimiter);
  if (id == column) return true;
  if (parts.size() <= (id < column ? column : width - 1 - column)) return false;
  return SplitWords(parts[id < column ? id : parts.size() - (width - id)]).size() == 1;
}

// A quote may open a cell of several lines, or a quotation that a later row's transcript closes.
// What lies between the two quotes tells which.
absl::StatusOr<std::vector<std::string>> TakeUtteranceRow(std::string_view& text,
                                                          const Header& header,
                                                          const Collector& collector) {
  const std::string_view before = text;
  std::vector<std::string> cells = TakeRow(text, header.delimiter, /*multiline=*/true);
  const std::string_view taken = before.substr(0, before.size() - text.size());
  if (taken.find('\n') >= taken.size() - 1) return cells;
  // Prose has commas and semicolons, but neither tabs nor bars.
  const bool is_prose = header.delimiter == ',' || header.delimiter == ';';
  const bool has_audio = header.columns.places[kAudio].has_value();
  for (size_t column = 0; column < cells.size(); ++column) {
    const std::string& cell = cells[column];
    if (!absl::StrContains(cell, '\n')) continue;
    if (is_prose ? has_audio && NamesRecording(cell, header.delimiter, collector)
                 : absl::StrContains(cell, header.delimiter)) {
      text = before;
      return TakeRow(text, header.delimiter, /*multiline=*/false);
    }
    if (!has_audio && column < header.names.size() && MayHoldAnId(cell, column, header)) {
      return Invalid(
          "the quote that opens here closes on a later line, which may be a row of its own; write "
          "each row on one line, and a quotation mark as \"\" within a quoted cell");
    }
  }
  return cells;
}

absl::Status AddRow(std::vector<std::string> cells, const Header& header, int64_t line,
                    Collector& collector) {
  // Separators at the end of the header, or of a row, add no cell.
  size_t width = header.names.size();
  while (header.names[width - 1].empty()) --width;
  while (cells.size() > width && cells.back().empty()) cells.pop_back();
  // What follows a transcript in a column without a name may be the rest of it.
  const bool ends_in_text = header.columns.places[kText] == width - 1;
  if (cells.size() < width || cells.size() > (ends_in_text ? width : header.names.size())) {
    return Invalid(
        collector.Place(line), ": the row has ", cells.size(), " cells but the header has ", width,
        cells.size() < width ? "; an empty cell needs its separator too"
                             : "; put double quotes around text that contains the separator");
  }
  std::vector<Cell> row;
  cells.resize(header.names.size());
  row.reserve(cells.size());
  for (size_t i = 0; i < cells.size(); ++i) row.push_back({header.names[i], std::move(cells[i])});
  if (const absl::Status agreed = CheckRivals(header.columns, row); !agreed.ok())
    return WithContext(agreed, collector.Place(line));
  Fields fields;
  for (int field = 0; field < kFieldCount; ++field) {
    if (const auto place = header.columns.places[field]) fields[field] = row[*place].value;
  }
  std::vector<Cell> others;
  others.reserve(header.columns.others.size());
  for (const size_t place : header.columns.others) others.push_back(std::move(row[place]));
  return collector.Add(std::move(fields), others, line);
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
    absl::StatusOr<std::vector<std::string>> cells = TakeUtteranceRow(text, *header, collector);
    if (!cells.ok()) return WithContext(cells.status(), collector.Place(line));
    const bool has_one_cell = std::all_of(cells->begin() + 1, cells->end(),
                                          [](const std::string& cell) { return cell.empty(); });
    const std::string& first = cells->front();
    std::error_code ignored;
    const bool is_comment = first.starts_with('#') && has_one_cell &&
                            !fs::is_regular_file(collector.Locate(first), ignored);
    if ((has_one_cell && first.empty()) || is_comment || *cells == header->names) continue;
    CAIRN_RETURN_IF_ERROR(AddRow(*std::move(cells), *header, line, collector));
  }
  return absl::OkStatus();
}

absl::StatusOr<UtteranceList> ReadListFile(const fs::path& path) {
  if (path.filename() == "wav.scp") {
    return Invalid(path.native(), " is one part of a Kaldi data folder; give the folder instead");
  }
  if (IsSphinxList(path)) return ReadSphinxList(path);
  if (IsXmlFile(path, "corpus")) return ReadBlissCorpus(path);
  CAIRN_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  const NistForm form = NistFormOf(text, path.native());
  if (form == NistForm::kTrn) return ReadTrn(path, text);
  if (form == NistForm::kStm) {
    UtteranceList list;
    CAIRN_RETURN_IF_ERROR(AddStm(path, text, list));
    LocateStmAudio(path.parent_path(), list);
    return list;
  }
  if (form == NistForm::kCtm)
    return Invalid(path.native(), ": this is a ctm file, which lists words and no utterances");
  Collector collector(path);
  if (!LooksLikeJson(text)) {
    CAIRN_RETURN_IF_ERROR(ReadTable(text, collector));
  } else if (IsLhotseManifest(text)) {
    return ReadLhotseManifest(path, text);
  } else {
    CAIRN_RETURN_IF_ERROR(ForEachJsonItem(path, text, [&](const auto& item, int64_t line) {
      return AddObject(item, line, collector);
    }));
  }
  return collector.Finish();
}

absl::StatusOr<UtteranceList> ReadListFolder(const fs::path& folder) {
  std::error_code ignored;
  if (fs::exists(folder / "wav.scp", ignored) || fs::exists(folder / "wav.scp.gz", ignored))
    return ReadKaldiFolder(folder);
  if (fs::exists(folder / kManifestName, ignored)) {
    const auto about = nlohmann::json::parse(ReadFile(folder / kCorpusDescription).value_or(""),
                                             nullptr, /*allow_exceptions=*/false);
    if (about.contains("format") && about["format"].is_number() &&
        about["format"] > kCorpusFormat) {
      return Invalid("the corpus ", folder.native(),
                     " is from a later version of cairn, which you need to read it");
    }
    return ReadListFile(folder / kManifestName);
  }
  CAIRN_ASSIGN_OR_RETURN(const fs::path lhotse, FindLhotseManifest(folder));
  if (!lhotse.empty()) return ReadListFile(lhotse);
  CAIRN_ASSIGN_OR_RETURN(UtteranceList list, ReadStmFolder(folder));
  if (!list.utterances.empty()) {
    LocateStmAudio(folder, list);
    return list;
  }
  CAIRN_ASSIGN_OR_RETURN(list, ScanAudioFolder(folder));
  CAIRN_ASSIGN_OR_RETURN(const bool is_librispeech, ReadLibriSpeechLayout(list));
  if (is_librispeech) return list;
  return Invalid("the folder ", folder.native(), " has neither ", kManifestName,
                 " nor wav.scp, Lhotse's manifests, stm files or LibriSpeech's layout; give the "
                 "file that lists the utterances, or give `corpus` a folder of audio as `folder`");
}

}  // namespace

bool IsZipFile(const fs::path& path) { return ReadRange(path, 0, 4).value_or("") == "PK\x03\x04"; }

absl::StatusOr<UtteranceList> ReadUtteranceList(const fs::path& manifest) {
  std::error_code ignored;
  fs::path path = fs::absolute(manifest, ignored);
  if (!path.has_filename()) path = path.parent_path();
  return fs::is_directory(path, ignored) ? ReadListFolder(path) : ReadListFile(path);
}

absl::StatusOr<std::vector<Utterance>> ReadManifest(const fs::path& manifest) {
  CAIRN_ASSIGN_OR_RETURN(UtteranceList list, ReadUtteranceList(manifest));
  CAIRN_RETURN_IF_ERROR(list.CheckRefusals());
  return std::move(list.utterances);
}

absl::StatusOr<std::vector<fs::path>> ListedFiles(const fs::path& manifest) {
  if (IsZipFile(manifest)) return std::vector<fs::path>();  // An archive holds its own audio.
  CAIRN_ASSIGN_OR_RETURN(UtteranceList list, ReadUtteranceList(manifest));
  // A job may leave out the utterances that are refused, unless that is all of them.
  if (list.refusals.size() >= list.utterances.size()) CAIRN_RETURN_IF_ERROR(list.CheckRefusals());
  std::vector<fs::path> files = std::move(list.parts);
  std::unordered_set<std::string> seen;
  for (Utterance& utterance : list.utterances) {
    if (!utterance.audio.empty() && !list.refusals.contains(utterance.id) &&
        seen.insert(utterance.audio).second) {
      files.push_back(std::move(utterance.audio));
    }
  }
  return files;
}

}  // namespace cairn::formats
