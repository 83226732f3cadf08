#include "storage/formats/kaldi_folder.h"

#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/text_file.h"

namespace cairn::formats {
namespace {

// Lines of a key and a value.
struct Table {
  struct Row {
    std::string key;
    std::string value;
    int line;
  };

  fs::path path;
  bool exists = false;
  std::vector<Row> rows;
  std::map<std::string, size_t, std::less<>> row_by_key;

  const Row* Find(std::string_view key) const {
    const auto found = row_by_key.find(key);
    return found == row_by_key.end() ? nullptr : &rows[found->second];
  }
  std::string Place(const Row& row) const { return absl::StrCat(path.native(), ":", row.line); }
};

absl::StatusOr<Table> ReadTable(const fs::path& path) {
  Table table{.path = path};
  const absl::StatusOr<std::string> text = ReadTextFile(path);
  if (absl::IsNotFound(text.status())) return table;
  CAIRN_RETURN_IF_ERROR(text.status());
  table.exists = true;
  int number = 0;
  for (std::string_view line : absl::StrSplit(*text, '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line);
    if (line.empty()) continue;
    const std::string_view key = line.substr(0, line.find_first_of(" \t"));
    table.rows.push_back({std::string(key),
                          std::string(absl::StripAsciiWhitespace(line.substr(key.size()))),
                          number});
    if (!table.row_by_key.emplace(key, table.rows.size() - 1).second) {
      return Invalid(table.Place(table.rows.back()), ": '", key, "' is listed twice");
    }
  }
  return table;
}

// Kaldi's relative paths start at the recipe, which is some way above the data folder.
fs::path Locate(const fs::path& folder, const fs::path& listed) {
  std::error_code ignored;
  for (fs::path base = folder; listed.is_relative() && base.has_relative_path();
       base = base.parent_path()) {
    if (fs::exists(base / listed, ignored)) return base / listed;
  }
  return folder / listed;
}

absl::Status ReadSegment(const Table& recordings, std::string_view value, Utterance& utterance,
                         const Table::Row*& recording) {
  const std::vector<std::string_view> fields = SplitWords(value);
  if (fields.size() != 3 || !ParseFloat(fields[1]) || !ParseFloat(fields[2])) {
    return Invalid("expected UTTERANCE RECORDING START END, with times in seconds");
  }
  recording = recordings.Find(fields[0]);
  if (recording == nullptr) return Invalid("wav.scp has no recording '", fields[0], "'");
  utterance.start = *ParseFloat(fields[1]);
  if (const double end = *ParseFloat(fields[2]); end != -1) utterance.end = end;
  if (utterance.start < 0 || (utterance.end && *utterance.end <= utterance.start)) {
    return Invalid("a segment starts at 0 or later, and ends after its start");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<Utterance>> ReadKaldiFolder(const fs::path& folder) {
  CAIRN_ASSIGN_OR_RETURN(const Table recordings, ReadTable(folder / "wav.scp"));
  CAIRN_ASSIGN_OR_RETURN(const Table segments, ReadTable(folder / "segments"));
  CAIRN_ASSIGN_OR_RETURN(const Table texts, ReadTable(folder / "text"));
  CAIRN_ASSIGN_OR_RETURN(const Table speakers, ReadTable(folder / "utt2spk"));
  const Table& listed = segments.exists ? segments : recordings;
  std::vector<Utterance> utterances;
  for (const Table::Row& row : listed.rows) {
    Utterance& utterance = utterances.emplace_back(Utterance{.id = row.key});
    const Table::Row* recording = &row;
    if (segments.exists) {
      CAIRN_RETURN_IF_ERROR(
          WithContext(ReadSegment(recordings, row.value, utterance, recording), listed.Place(row)));
    }
    if (recording->value.empty() || recording->value.ends_with('|')) {
      return Invalid(recordings.Place(*recording),
                     ": expected the path of an audio file; cairn runs no commands from wav.scp, "
                     "and reads WAV, FLAC, Ogg and uncompressed SPHERE itself");
    }
    utterance.audio = Locate(folder, recording->value);
    if (const Table::Row* speaker = speakers.Find(row.key)) utterance.speaker = speaker->value;
    if (const Table::Row* text = texts.Find(row.key)) {
      utterance.text = CollapseSpaces(text->value);
    } else if (texts.exists) {
      return Invalid(listed.Place(row), ": '", row.key, "' has no line in ", texts.path.native());
    }
  }
  for (const Table::Row& row : texts.rows) {
    if (listed.Find(row.key) == nullptr) {
      return Invalid(texts.Place(row), ": '", row.key, "' has no line in ", listed.path.native());
    }
  }
  return utterances;
}

}  // namespace cairn::formats
