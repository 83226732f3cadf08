#include "storage/formats/corpora/kaldi_folder.h"

#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/corpora/audio_command.h"
#include "storage/formats/corpora/transcripts.h"
#include "storage/formats/text/text_file.h"
#include "storage/formats/utterances/excerpt_columns.h"
#include "storage/formats/utterances/origin.h"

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

absl::StatusOr<Table> ReadTable(fs::path path) {
  std::error_code ignored;
  if (!fs::exists(path, ignored) && fs::exists(path.native() + ".gz", ignored)) path += ".gz";
  Table table{.path = path};
  const absl::StatusOr<std::string> text = ReadTextFile(path);
  if (absl::IsNotFound(text.status())) return table;
  CAIRN_RETURN_IF_ERROR(text.status());
  table.exists = true;
  int number = 0;
  for (std::string_view line : absl::StrSplit(*text, '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line);
    const std::vector<std::string_view> words = SplitWords(line);
    if (words.empty()) continue;
    const std::string_view key = words[0];
    const size_t value = words.size() > 1 ? words[1].data() - line.data() : line.size();
    table.rows.push_back({std::string(key), std::string(line.substr(value)), number});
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
  if (fields.size() < 3 || fields.size() > 4 || !ParseFloat(fields[1]) || !ParseFloat(fields[2])) {
    return Invalid("expected UTTERANCE RECORDING START END [CHANNEL], with times in seconds");
  }
  recording = recordings.Find(fields[0]);
  if (recording == nullptr) return Invalid("wav.scp has no recording '", fields[0], "'");
  const double start = *ParseFloat(fields[1]), end = *ParseFloat(fields[2]);
  if (start < 0 || (end != -1 && end <= start)) {
    return Invalid("a segment starts at 0 or later, and ends after its start");
  }
  utterance.origin = {.recording = recording->key, .start = start};
  utterance.excerpt.start = {.seconds = start};
  if (end != -1) utterance.excerpt.end = {.seconds = end};
  if (fields.size() == 3) return absl::OkStatus();
  const std::optional<std::vector<int>> channels = ParseChannels(fields[3]);
  if (!channels) return Invalid("'", fields[3], "' is not a channel; they count from 0");
  utterance.excerpt.channels = *channels;
  utterance.origin.channel = NistChannel(*channels);
  return absl::OkStatus();
}

absl::Status ReadSide(std::string_view value, Utterance& utterance) {
  const std::vector<std::string_view> fields = SplitWords(value);
  if (fields.size() != 2) return Invalid("expected RECORDING FILE SIDE, where a side is A or B");
  utterance.origin.recording = fields[0];
  utterance.origin.channel = fields[1];
  if (utterance.excerpt.channels.empty()) ChooseNistChannel(fields[1], utterance.excerpt);
  return absl::OkStatus();
}

// What a line of wav.scp gives, with the file's whole path.
absl::StatusOr<AudioCommand> ReadRecording(const fs::path& folder, const std::string& value) {
  if (!value.ends_with('|')) return AudioCommand{.file = Locate(folder, value)};
  CAIRN_ASSIGN_OR_RETURN(AudioCommand command, ParseAudioCommand(value));
  const fs::path file = Locate(folder, command.file);
  if (std::error_code ignored; !fs::exists(file, ignored)) {
    return Invalid("cairn runs no commands, but reads their files itself, and finds no ",
                   command.file);
  }
  command.file = file;
  return command;
}

}  // namespace

absl::StatusOr<UtteranceList> ReadKaldiFolder(const fs::path& folder) {
  CAIRN_ASSIGN_OR_RETURN(const Table recordings, ReadTable(folder / "wav.scp"));
  CAIRN_ASSIGN_OR_RETURN(const Table segments, ReadTable(folder / "segments"));
  CAIRN_ASSIGN_OR_RETURN(const Table texts, ReadTable(folder / "text"));
  CAIRN_ASSIGN_OR_RETURN(const Table speakers, ReadTable(folder / "utt2spk"));
  CAIRN_ASSIGN_OR_RETURN(const Table sides, ReadTable(folder / "reco2file_and_channel"));
  const Table& listed = segments.exists ? segments : recordings;
  std::map<const Table::Row*, absl::StatusOr<AudioCommand>> sources;
  UtteranceList list;
  for (const Table::Row& row : listed.rows) {
    Utterance& utterance = list.utterances.emplace_back(Utterance{.id = row.key});
    const Table::Row* recording = &row;
    if (segments.exists) {
      CAIRN_RETURN_IF_ERROR(
          WithContext(ReadSegment(recordings, row.value, utterance, recording), listed.Place(row)));
    }
    if (const Table::Row* side = sides.Find(recording->key))
      CAIRN_RETURN_IF_ERROR(WithContext(ReadSide(side->value, utterance), sides.Place(*side)));
    if (recording->value.empty())
      return Invalid(recordings.Place(*recording), ": expected the path of an audio file");
    const auto [known, is_new] = sources.try_emplace(recording);
    absl::StatusOr<AudioCommand>& source = known->second;
    if (is_new) source = ReadRecording(folder, recording->value);
    if (source.ok()) {
      utterance.audio = source->file;
      CAIRN_RETURN_IF_ERROR(WithContext(source->Apply(utterance.excerpt), listed.Place(row)));
    } else {
      list.refusals[row.key] = WithContext(source.status(), recordings.Place(*recording));
    }
    if (const Table::Row* speaker = speakers.Find(row.key)) utterance.speaker = speaker->value;
    if (const Table::Row* text = texts.Find(row.key)) {
      utterance.text = CollapseSpaces(text->value);
    } else if (texts.exists) {
      return Invalid(listed.Place(row), ": '", row.key, "' has no line in ", texts.path.native());
    }
  }
  for (const Table::Row& row : texts.rows) {
    if (listed.Find(row.key) == nullptr) {
      CAIRN_RETURN_IF_ERROR(list.CheckRefusals());  // Faults are named in the order of reading.
      return Invalid(texts.Place(row), ": '", row.key, "' has no line in ", listed.path.native());
    }
  }
  return list;
}

}  // namespace cairn::formats
