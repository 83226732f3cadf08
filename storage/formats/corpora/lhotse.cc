#include "storage/formats/corpora/lhotse.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <span>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "storage/formats/corpora/audio_command.h"
#include "storage/formats/corpora/json_items.h"
#include "storage/formats/corpora/manifest_rows.h"
#include "storage/formats/text/text_file.h"
#include "storage/formats/utterances/origin.h"

namespace cairn::formats {
namespace {

// One entry of a manifest: a recording, a supervision or a cut.
using LhotseItem = nlohmann::json;

enum class LhotseKind { kNone, kRecordings, kSupervisions, kCuts };

// What the two files of a corpus have in their names, the longer spellings first.
constexpr std::array<std::string_view, 3> kRecordingWords = {"recordings", "recording", "audio"};
constexpr std::array<std::string_view, 3> kSupervisionWords = {"supervisions", "supervision",
                                                               "sups"};

LhotseKind KindOfItem(const LhotseItem& item) {
  if (!item.is_object()) return LhotseKind::kNone;
  // A row that names its audio is one of a plain list, whatever else it has.
  std::vector<std::string> names;
  for (const auto& field : item.items()) names.push_back(field.key());
  if (Columns(names).places[kAudio] || !item.contains("id")) return LhotseKind::kNone;
  if (item.contains("sources") && item.contains("sampling_rate")) return LhotseKind::kRecordings;
  if (item.contains("type") && item["type"].is_string() &&
      item["type"].get<std::string>().ends_with("Cut")) {
    return LhotseKind::kCuts;
  }
  const bool is_supervision =
      item.contains("recording_id") && item.contains("start") && item.contains("duration");
  // NeMo's predictions and the like may keep these fields, and are read as plain lists.
  const auto is_lhotses = [](const std::string& name) {
    return absl::StrContains(
        " id recording_id start duration channel text language speaker gender custom alignment ",
        absl::StrCat(" ", name, " "));
  };
  return is_supervision && std::ranges::all_of(names, is_lhotses) ? LhotseKind::kSupervisions
                                                                  : LhotseKind::kNone;
}

LhotseKind KindOfManifest(std::string_view text) {
  LhotseKind kind = LhotseKind::kNone;
  ForEachJsonItem("", text, [&](const LhotseItem& item, int64_t) {
    kind = KindOfItem(item);
    return absl::CancelledError();
  }).IgnoreError();
  return kind;
}

// The file beside `file` that has one of `others` in its name where that has one of `own`.
fs::path Counterpart(const fs::path& file, std::span<const std::string_view> own,
                     std::span<const std::string_view> others) {
  const std::string stem = UnpackedName(file).stem();
  const auto word = std::ranges::find_if(own, [&](auto it) { return absl::StrContains(stem, it); });
  if (word == own.end()) return {};
  const std::string own_ending = file.filename().native().substr(stem.size());
  for (const std::string_view other : others) {
    const std::string name = std::string(stem).replace(stem.rfind(*word), word->size(), other);
    for (const char* ending : {own_ending.c_str(), ".jsonl.gz", ".jsonl", ".json.gz", ".json"}) {
      const fs::path path = file.parent_path() / (name + ending);
      if (std::error_code ignored; fs::is_regular_file(path, ignored)) return path;
    }
  }
  return {};
}

// Lhotse does not check that a speaker or an id is text.
std::string NameIn(const LhotseItem& value) {
  return value.is_number() ? value.dump() : value.get<std::string>();
}

bool Has(const LhotseItem& item, const char* field) {
  return item.contains(field) && !item[field].is_null();
}

std::vector<int> ChannelsIn(const LhotseItem& value) {
  std::vector<int> channels;
  const auto add = [&](const LhotseItem& one) {
    channels.push_back(static_cast<int>(std::clamp(one.get<double>(), -1.0, 65536.0)));
  };
  if (value.is_array()) {
    std::for_each(value.begin(), value.end(), add);
  } else {
    add(value);
  }
  return channels;
}

struct LhotseSource {
  std::vector<int> channels;  // The recording's numbers for the channels of this file.
  fs::path audio;
  AudioCommand command;  // Changes nothing if the source is a file.
  absl::Status refusal;
};

struct LhotseRecording {
  std::string id;
  double sample_rate = 0;  // 0 if only the id is known.
  std::vector<LhotseSource> sources;
  absl::Status refusal;

  // Lhotse rounds a start and a duration to samples, each by itself.
  double Rounded(double seconds) const {
    return sample_rate > 0 ? std::round(seconds * sample_rate) / sample_rate : seconds;
  }

  absl::Status GiveAudio(const std::vector<int>& channels, Utterance& utterance) const {
    CAIRN_RETURN_IF_ERROR(refusal);
    for (const LhotseSource& source : sources) {
      std::vector<int> places;
      for (const int channel : channels) {
        const auto found = std::ranges::find(source.channels, channel);
        if (found != source.channels.end())
          places.push_back(static_cast<int>(found - source.channels.begin()));
      }
      if (places.empty() || places.size() < channels.size()) continue;
      CAIRN_RETURN_IF_ERROR(source.refusal);
      utterance.excerpt.channels = places;
      CAIRN_RETURN_IF_ERROR(source.command.Apply(utterance.excerpt));
      utterance.audio = source.audio;
      return absl::OkStatus();
    }
    return Invalid("no one file of the recording '", id, "' has the channels [",
                   absl::StrJoin(channels, ", "),
                   "]; choose channels of one file, as Lhotse's to_mono() does");
  }
};

class LhotseReader {
 public:
  explicit LhotseReader(const fs::path& folder) : locator_(folder) {}

  absl::StatusOr<UtteranceList> Read(const fs::path& file, std::string_view text) && {
    const LhotseKind kind = KindOfManifest(text);
    if (kind == LhotseKind::kCuts) {
      CAIRN_RETURN_IF_ERROR(ForEach(file, text, &LhotseReader::AddCut));
      DropCutsWithoutSupervisions();
      return std::move(list_);
    }
    const bool is_recordings = kind == LhotseKind::kRecordings;
    const fs::path other = is_recordings ? Counterpart(file, kRecordingWords, kSupervisionWords)
                                         : Counterpart(file, kSupervisionWords, kRecordingWords);
    if (other.empty()) {
      CAIRN_RETURN_IF_ERROR(ForEach(
          file, text, is_recordings ? &LhotseReader::AddWhole : &LhotseReader::AddSupervision));
      return std::move(list_);
    }
    list_.parts.push_back(other);
    list_.parts_have_text = is_recordings;
    CAIRN_ASSIGN_OR_RETURN(const std::string other_text, ReadTextFile(other));
    recordings_file_ = is_recordings ? file : other;
    CAIRN_RETURN_IF_ERROR(
        ForEach(recordings_file_, is_recordings ? text : other_text, &LhotseReader::AddRecording));
    CAIRN_RETURN_IF_ERROR(ForEach(is_recordings ? other : file, is_recordings ? other_text : text,
                                  &LhotseReader::AddSupervision));
    return std::move(list_);
  }

 private:
  using Step = absl::Status (LhotseReader::*)(const LhotseItem&);

  absl::Status ForEach(const fs::path& file, std::string_view text, Step step) {
    return ForEachJsonItem(file, text, [&](const LhotseItem& item, int64_t line) {
      place_ = PlaceIn(file, line);
      if (!item.is_object()) return Invalid(place_, ": expected one JSON object for each item");
      try {
        return WithContext((this->*step)(item), place_);
      } catch (const LhotseItem::exception& error) {
        const std::string_view why = error.what();
        return Invalid(place_, ": this is not as Lhotse writes it:", why.substr(why.find(']') + 1));
      }
    });
  }

  LhotseSource ReadSource(const LhotseItem& item) {
    LhotseSource source{ChannelsIn(item.at("channels"))};
    const std::string type = item.at("type");
    if (type == "file") {
      source.audio = locator_.Locate(item.at("source").get<std::string>());
    } else if (type != "command") {
      source.refusal = Invalid("its audio is of the type `", type,
                               "`; store it in files, as Lhotse's save_audios() does");
    } else if (const auto command = ParseAudioCommand(item.at("source").get<std::string>());
               command.ok()) {
      source.command = *command;
      source.audio = locator_.Locate(command->file);
    } else {
      source.refusal = command.status();
    }
    return source;
  }

  LhotseRecording ReadRecording(const LhotseItem& item) {
    LhotseRecording recording{NameIn(item.at("id")),
                              std::clamp(item.at("sampling_rate").get<double>(), 0.0, 1e7)};
    for (const LhotseItem& source : item.at("sources"))
      recording.sources.push_back(ReadSource(source));
    if (!Has(item, "transforms")) return recording;
    for (const LhotseItem& transform : item["transforms"]) {
      // Features have a sample rate of their own.
      if (const std::string name = transform.at("name"); name != "Resample") {
        recording.refusal =
            Invalid("cairn does not reproduce the transform `", name,
                    "`; give the manifest from before it, or store its result with save_audios()");
      }
    }
    return recording;
  }

  absl::Status AddRecording(const LhotseItem& item) {
    LhotseRecording recording = ReadRecording(item);
    const std::string id = recording.id;
    if (recordings_.emplace(id, std::move(recording)).second) return absl::OkStatus();
    return Invalid("the recording '", id, "' is listed twice");
  }

  // A recording whose channels lie in several files gives an utterance for each file.
  absl::Status AddWhole(const LhotseItem& item) {
    const LhotseRecording recording = ReadRecording(item);
    if (recording.sources.empty()) return Invalid("the recording has no source");
    for (const LhotseSource& source : recording.sources) {
      Utterance utterance{.id = recording.id, .origin = {recording.id}};
      if (recording.sources.size() > 1)
        absl::StrAppend(&utterance.id, "#", absl::StrJoin(source.channels, "+"));
      CAIRN_RETURN_IF_ERROR(Add(std::move(utterance), recording, source.channels));
    }
    return absl::OkStatus();
  }

  absl::Status Add(Utterance utterance, const LhotseRecording& recording,
                   const std::vector<int>& channels) {
    utterance.origin.channel = NistChannel(channels);
    const bool has_audio = !recording.sources.empty() || !recording.refusal.ok();
    absl::Status given = has_audio ? recording.GiveAudio(channels, utterance) : absl::OkStatus();
    if (utterance.origin.start < 0) given = Invalid("it starts before its recording");
    if (!given.ok())
      list_.refusals[utterance.id] = WithContext(given, absl::StrCat(place_, ": ", utterance.id));
    return list_.Add(std::move(utterance), place_);
  }

  // A supervision or a cut, whose `start` counts from `offset`.
  static absl::StatusOr<Utterance> ReadSpan(const LhotseItem& item,
                                            const LhotseRecording& recording, double offset) {
    const double start = item.at("start"), duration = item.at("duration");
    if (std::abs(start) > 1e9 || duration < 0 || duration > 1e9)
      return Invalid("`start` is ", start, " and `duration` ", duration, ", which are no times");
    Utterance utterance{.id = NameIn(item.at("id"))};
    if (utterance.id.empty()) return Invalid("`id` is empty");
    utterance.origin = {.recording = recording.id,
                        .start = recording.Rounded(offset + recording.Rounded(start))};
    utterance.excerpt.start = {.seconds = utterance.origin.start};
    utterance.excerpt.end = {
        .seconds = recording.Rounded(utterance.origin.start + recording.Rounded(duration))};
    if (Has(item, "text")) utterance.text = CollapseSpaces(item["text"].get<std::string>());
    if (Has(item, "speaker")) utterance.speaker = NameIn(item["speaker"]);
    return utterance;
  }

  static std::vector<int> ChannelsOf(const LhotseItem& item) {
    return Has(item, "channel") ? ChannelsIn(item["channel"]) : std::vector{0};
  }

  absl::Status AddSupervision(const LhotseItem& item) {
    const LhotseRecording unknown{NameIn(item.at("recording_id"))};
    const auto found = recordings_.find(unknown.id);
    if (found == recordings_.end() && !recordings_file_.empty())
      return Invalid(recordings_file_.native(), " has no recording '", unknown.id, "'");
    const LhotseRecording& recording = found == recordings_.end() ? unknown : found->second;
    CAIRN_ASSIGN_OR_RETURN(Utterance utterance, ReadSpan(item, recording, 0));
    return Add(std::move(utterance), recording, ChannelsOf(item));
  }

  absl::Status AddCut(const LhotseItem& cut) {
    const std::string type = cut.at("type"), id = NameIn(cut.at("id"));
    if (type != "MonoCut" && type != "Cut" && type != "MultiCut") {
      return Add({.id = id},
                 {.refusal = Invalid("cairn does not reproduce a ", type,
                                     "; give the cuts from before they were mixed or padded, or "
                                     "store them with save_audios()")},
                 {});
    }
    const LhotseRecording recording =
        Has(cut, "recording")
            ? ReadRecording(cut["recording"])
            : LhotseRecording{.id = id,
                              .refusal = Invalid("the cut has no `recording`, and cairn does not "
                                                 "read Lhotse's features")};
    CAIRN_ASSIGN_OR_RETURN(Utterance whole, ReadSpan(cut, recording, 0));
    if (!Has(cut, "supervisions") || cut["supervisions"].empty()) {
      bare_cuts_.insert(id);
      return Add(std::move(whole), recording, ChannelsOf(cut));
    }
    for (const LhotseItem& supervision : cut["supervisions"]) {
      CAIRN_ASSIGN_OR_RETURN(Utterance utterance,
                             ReadSpan(supervision, recording, whole.origin.start));
      const std::vector<int> channels = ChannelsOf(type == "MultiCut" ? supervision : cut);
      // A supervision is in every cut that it overlaps, and its words belong to all of its span.
      const Span span = {recording.id, channels, utterance.origin.start};
      const auto [first, is_new] = spans_.try_emplace(utterance.id, span);
      constexpr double kRoundingSeconds = 0.001;
      if (!is_new && first->second.recording == span.recording &&
          first->second.channels == channels &&
          std::abs(first->second.start - span.start) < kRoundingSeconds) {
        continue;
      }
      if (!is_new) utterance.id = absl::StrCat(id, "/", utterance.id);
      CAIRN_RETURN_IF_ERROR(Add(std::move(utterance), recording, channels));
    }
    return absl::OkStatus();
  }

  void DropCutsWithoutSupervisions() {
    if (spans_.empty() || bare_cuts_.empty()) return;
    std::erase_if(list_.utterances, [&](const auto& it) { return bare_cuts_.contains(it.id); });
    list_.notes.push_back(absl::StrCat("passed over ", bare_cuts_.size(),
                                       " cuts without supervisions, such as ",
                                       *bare_cuts_.begin()));
  }

  struct Span {
    std::string recording;
    std::vector<int> channels;
    double start;
  };

  AudioLocator locator_;
  UtteranceList list_;
  std::string place_;  // Of the item that is being read.
  fs::path recordings_file_;
  std::unordered_map<std::string, LhotseRecording> recordings_;
  std::unordered_map<std::string, Span> spans_;  // Of the cuts' supervisions, by id.
  std::set<std::string> bare_cuts_;
};

}  // namespace

bool IsLhotseManifest(std::string_view text) { return KindOfManifest(text) != LhotseKind::kNone; }

absl::StatusOr<UtteranceList> ReadLhotseManifest(const fs::path& file, std::string_view text) {
  return LhotseReader(file.parent_path()).Read(file, text);
}

absl::StatusOr<fs::path> FindLhotseManifest(const fs::path& folder) {
  std::set<std::string> supervisions, cuts, recordings;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    const fs::path ending = UnpackedName(name).extension();
    if (name.starts_with('.') || (ending != ".json" && ending != ".jsonl")) continue;
    if (!Counterpart(entry->path(), kSupervisionWords, kRecordingWords).empty()) {
      supervisions.insert(name);
    } else if (absl::StrContains(name, "cuts")) {
      cuts.insert(name);
    } else if (absl::StrContains(name, "recordings")) {
      recordings.insert(name);
    }
  }
  if (error) return FileError(error.value(), "list", folder);
  for (const std::set<std::string>* names : {&supervisions, &cuts, &recordings}) {
    if (names->size() == 1) return folder / *names->begin();
    if (names->empty()) continue;
    return Invalid(folder.native(), " holds several of Lhotse's corpora, such as ", *names->begin(),
                   " and ", *names->rbegin(), "; give the file that is meant, or `join` several");
  }
  return fs::path();
}

}  // namespace cairn::formats
