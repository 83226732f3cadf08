#include "storage/formats/corpora/manifest_rows.h"

#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/text/text_file.h"
#include "storage/formats/utterances/origin.h"

namespace cairn::formats {
namespace {

// Ours first, then what NeMo, Common Voice, SpeechBrain, DeepSpeech and Hugging Face write.
constexpr std::array<std::string_view, kFieldCount> kFieldNames = {
    "id utterance_id utt_id",
    "audio audio_filepath audio_path audio_file path wav wav_filename file_name filename file",
    "zip_member",
    "text transcript transcription sentence wrd words",
    "speaker speaker_id spk_id client_id",
};

void NotePrediction(const Cell& cell, Utterance& utterance) {
  const std::string name = absl::AsciiStrToLower(cell.column);
  const std::string_view stem = absl::StripSuffix(name, "_text");
  for (const char* word : {"pred", "prediction", "predicted", "hyp", "hypothesis"}) {
    if (stem == word) utterance.prediction = CollapseSpaces(cell.value);
  }
  for (const char* part :
       {"pred", "hyp", "asr", "decod", "recog", "output", "whisper", "result", "transcri"}) {
    if (absl::StrContains(name, part) && !ParseFloat(cell.value))
      utterance.maybe_prediction = cell.column;
  }
}

}  // namespace

Columns::Columns(std::vector<std::string> names) {
  for (std::string& name : names) {
    name =
        absl::StrReplaceAll(absl::AsciiStrToLower(CollapseSpaces(name)), {{" ", "_"}, {"-", "_"}});
  }
  std::vector<bool> is_field(names.size());
  for (int field = 0; field < kFieldCount; ++field) {
    for (const std::string_view name : absl::StrSplit(kFieldNames[field], ' ')) {
      for (size_t place = 0; place < names.size(); ++place) {
        if (names[place] != name) continue;
        is_field[place] = true;
        if (!places[field]) {
          places[field] = place;
        } else if (const std::string& chosen = names[*places[field]];
                   chosen == name || (field == kAudio && chosen != "audio")) {
          rivals.emplace_back(static_cast<Field>(field), place);
        }
      }
    }
  }
  for (size_t place = 0; place < names.size(); ++place) {
    if (!is_field[place]) others.push_back(place);
  }
}

// Lists often have a file's name beside its path, which is no contradiction.
absl::Status CheckRivals(const Columns& columns, std::span<const Cell> row) {
  for (const auto& [field, place] : columns.rivals) {
    const Cell& chosen = row[*columns.places[field]];
    const Cell& rival = row[place];
    if (rival.value.empty() || rival.value == chosen.value) continue;
    if (field == kAudio && rival.column != chosen.column &&
        absl::StrContains(chosen.value, fs::path(rival.value).stem().native())) {
      continue;
    }
    const std::string_view own_name = kFieldNames[field].substr(0, kFieldNames[field].find(' '));
    return Invalid("`", chosen.column, "` is '", chosen.value, "' but `", rival.column, "` is '",
                   rival.value, "'; name the column that is meant `", own_name, "`, and no other");
  }
  return absl::OkStatus();
}

// Common Voice keeps its audio in `clips`.
Collector::Collector(const fs::path& manifest)
    : manifest_(manifest),
      locator_(manifest.parent_path(), {manifest.parent_path(), manifest.parent_path() / "clips"}) {
}

std::string Collector::Place(int64_t line) const { return PlaceIn(manifest_, line); }

fs::path Collector::Locate(const std::string& listed) const {
  // The text may turn out to be no path, and must not decide where the others start.
  return AudioLocator(locator_).Locate(listed);
}

absl::Status Collector::Add(Fields fields, std::span<const Cell> others, int64_t line,
                            Origin origin) {
  for (int field = 0; field < kFieldCount; ++field) {
    if (field != kText && fields[field] == "") fields[field].reset();
  }
  absl::StatusOr<Utterance> utterance = Convert(fields, others);
  if (!utterance.ok()) return WithContext(utterance.status(), Place(line));
  utterance->origin = std::move(origin);
  utterances_.push_back(*std::move(utterance));
  rows_.push_back({line, fields[kId].has_value(), fields[kAudio].value_or("")});
  return absl::OkStatus();
}

absl::StatusOr<UtteranceList> Collector::Finish() {
  TellChannelsApart();
  NameRecordings();
  std::unordered_map<std::string_view, int64_t> line_by_id;
  for (size_t i = 0; i < utterances_.size(); ++i) {
    const auto [first, fresh] = line_by_id.emplace(utterances_[i].id, rows_[i].line);
    if (fresh) continue;
    return Invalid(Place(rows_[i].line), ": the id '", utterances_[i].id, "' is also that of line ",
                   first->second, "; give each utterance an `id` of its own");
  }
  return UtteranceList{std::move(utterances_)};
}

absl::StatusOr<Utterance> Collector::Convert(const Fields& fields, std::span<const Cell> others) {
  if (!fields[kId] && !fields[kAudio]) return Invalid("there is neither `audio` nor `id`");
  Utterance utterance{.member = fields[kMember].value_or(""),
                      .speaker = fields[kSpeaker].value_or("")};
  if (fields[kText]) utterance.text = CollapseSpaces(*fields[kText]);
  for (const Cell& cell : others) NotePrediction(cell, utterance);
  if (fields[kAudio]) {
    utterance.audio = locator_.Locate(*fields[kAudio]);
    CAIRN_ASSIGN_OR_RETURN(utterance.excerpt, excerpts_.Read(others, utterance.text.value_or("")));
  }
  if (fields[kId]) {
    utterance.id = *fields[kId];
  } else {
    utterance.id = fs::path(fields[kMember].value_or(*fields[kAudio])).replace_extension();
    const Excerpt::Time start = utterance.excerpt.start.value_or(Excerpt::Time());
    if (const double number = start.seconds + start.samples; number > 0)
      absl::StrAppend(&utterance.id, "@", ShortestText(number));
  }
  return utterance;
}

// Adds the channel to the ids that were made from paths, where two would be the same without it.
void Collector::TellChannelsApart() {
  const auto may_change = [&](size_t i) {
    return !rows_[i].states_id && !utterances_[i].excerpt.channels.empty();
  };
  std::unordered_map<std::string, int> uses;
  for (size_t i = 0; i < utterances_.size(); ++i) {
    if (may_change(i)) uses[utterances_[i].id] = 0;
  }
  for (const Utterance& utterance : utterances_) {
    if (const auto found = uses.find(utterance.id); found != uses.end()) ++found->second;
  }
  for (size_t i = 0; i < utterances_.size(); ++i) {
    Utterance& utterance = utterances_[i];
    if (may_change(i) && uses[utterance.id] > 1)
      absl::StrAppend(&utterance.id, "#", absl::StrJoin(utterance.excerpt.channels, "+"));
  }
}

// A segment's recording is named as its file, or if two files have that name, as the list has it.
void Collector::NameRecordings() {
  const auto lacks_origin = [](const Utterance& it) {
    return it.origin.recording.empty() && it.member.empty() &&
           (it.excerpt.start || it.excerpt.end || !it.excerpt.channels.empty());
  };
  std::unordered_map<std::string, std::set<std::string_view>> files_by_name;
  for (const Utterance& utterance : utterances_) {
    if (lacks_origin(utterance))
      files_by_name[utterance.audio.stem()].insert(utterance.audio.native());
  }
  for (size_t i = 0; i < utterances_.size(); ++i) {
    Utterance& utterance = utterances_[i];
    if (!lacks_origin(utterance)) continue;
    const std::string name = utterance.audio.stem();
    utterance.origin = {files_by_name[name].size() == 1 ? name : rows_[i].audio,
                        NistChannel(utterance.excerpt.channels),
                        utterance.excerpt.start.value_or(Excerpt::Time()).seconds};
  }
}

}  // namespace cairn::formats
