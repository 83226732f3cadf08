#include "storage/formats/utterances/excerpt_columns.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/text/text_file.h"

namespace cairn::formats {
namespace {

using Role = ExcerptReader::Role;
using Meaning = ExcerptReader::Meaning;
using Time = Excerpt::Time;

constexpr std::string_view kStartWords =
    "start starts begin beginning beg offset onset tmin xmin t0 tstart tbeg tbegin stime";
constexpr std::string_view kEndWords = "end ends ending stop tmax xmax tend tstop etime";
constexpr std::string_view kDurationWords = "duration dur tdur";
constexpr std::string_view kChannelWords = "channel channels chan chn chnl ch";
constexpr std::string_view kSecondWords = "s sec secs second seconds";
constexpr std::string_view kMillisecondWords = "ms msec msecs millis millisecond milliseconds";
constexpr std::string_view kMomentWords = "time times timestamp timestamps ts t pos position at";
// These add nothing to a name's meaning.
constexpr std::string_view kFillerWords = "segment seg utterance utt audio wav clip in";

bool IsAmong(std::string_view word, std::string_view words) {
  const auto all = absl::StrSplit(words, ' ');
  return std::find(all.begin(), all.end(), word) != all.end();
}

// "segStartTime (ms)" and "seg_starttime_ms" both give seg, start, time, ms.
std::vector<std::string> WordsOfName(std::string_view name) {
  std::string spaced;
  for (size_t i = 0; i < name.size(); ++i) {
    if (i > 0 && absl::ascii_isupper(name[i]) && absl::ascii_islower(name[i - 1])) spaced += ' ';
    const bool separates = absl::ascii_isascii(name[i]) && !absl::ascii_isalnum(name[i]);
    spaced += separates ? ' ' : absl::ascii_tolower(name[i]);
  }
  std::vector<std::string> words;
  for (std::string_view word : SplitWords(spaced)) {
    for (const std::string_view first :
         {"start", "begin", "end", "stop", "offset", "duration", "channel"}) {
      if (!word.starts_with(first)) continue;
      const std::string_view rest = word.substr(first.size());
      if (!IsAmong(rest, "time ms sec secs sample frame pos point id idx index no")) continue;
      words.emplace_back(first);
      word = rest;
    }
    words.emplace_back(word);
  }
  return words;
}

Meaning MeaningOfName(std::string_view name) {
  std::vector<std::string> words = WordsOfName(name);
  const auto has = [&](std::string_view among) {
    return std::ranges::any_of(words, [&](const auto& word) { return IsAmong(word, among); });
  };
  const auto take = [&](std::string_view among) {
    return std::erase_if(words, [&](const auto& word) { return IsAmong(word, among); }) > 0;
  };
  const auto is = [&](std::string_view among) { return words.size() == 1 && has(among); };

  const bool names_segment = take(kFillerWords);
  if (is("sr samplerate fs") || (words.size() == 2 && has("rate") && has("sample sampling")))
    return {Role::kSampleRate};
  if (has(kChannelWords)) {
    if (has("num n count nb layout")) return {Role::kNone};
    take("id ids index idx no nr number selector");
    return is(kChannelWords) ? Meaning{Role::kChannel, words[0]} : Meaning{Role::kMaybeChannel};
  }
  if (is("side")) return {.role = Role::kChannel, .has_other_senses = true};
  if (has("side track mic microphone stream leg kanal canal")) return {Role::kMaybeChannel};

  // Places in the transcript or the calendar, and flags.
  if (has("word words token tokens char chars phone phones phoneme phonemes text transcript line "
          "page date year is has")) {
    return {Role::kNone};
  }

  Meaning meaning;
  const bool in_seconds = take(kSecondWords);
  if (take(kMillisecondWords)) meaning.seconds_per_unit = 1e-3;
  if (take("sample samples")) meaning.seconds_per_unit = 0;
  const bool has_unit = in_seconds || meaning.seconds_per_unit != 1;
  const bool names_moment = take(kMomentWords);
  if (words.size() == 1) meaning.word = words[0];
  meaning.has_other_senses = is("from to until till finish");
  if (is(kStartWords) || is("from")) {
    meaning.role = Role::kStart;
  } else if (is(kEndWords) || meaning.has_other_senses) {
    meaning.role = Role::kEnd;
  } else if (is(kDurationWords) || (has_unit && is("length len"))) {
    meaning.role = Role::kDuration;
  } else if (has(kStartWords) || has(kEndWords) || has("seek trim crop") ||
             is("t1 t2 st et bt out") ||
             (has("from to first last") && (has_unit || has("frame")))) {
    meaning.role = Role::kMaybeBound;
  } else if (has(kDurationWords)) {
    meaning.role = has("frames") ? Role::kMaybeLength : Role::kMaybeDuration;
  } else if (has("id size filesize bytes rate")) {
    meaning.role = Role::kNone;
  } else if (words.empty() && names_moment) {
    meaning.role = Role::kMaybeMoment;
  } else if (const bool counts = take("num n nb count");
             is("length len frames nframes nsamples") ||
             (words.empty() && has_unit && (counts || !absl::EndsWithIgnoreCase(name, "sample")))) {
    meaning.role = Role::kMaybeLength;
  } else if (is("span interval range window region bounds boundaries slice cut segments") ||
             (words.empty() && names_segment)) {
    meaning.role = Role::kMaybeRange;
  }
  return meaning;
}

std::optional<double> NumberIn(std::string_view text) {
  // Spreadsheets in many countries write a decimal comma.
  return ParseFloat(absl::StrReplaceAll(text, {{",", "."}}));
}

// Whether the point may separate thousands, as in German, where 2.000 is two thousand.
bool MayHaveThousands(std::string_view number) {
  const size_t point = number.find('.');
  return point >= 1 && point <= 3 && number.size() == point + 4 && !number.starts_with('0');
}

// Whether the text is a number, a time as a clock shows it, a time with a unit, or a list of those.
bool LooksLikeTime(std::string_view text) {
  return NumberIn(text) || (text.find_first_not_of("0123456789.,:[] ms") == text.npos &&
                            text.find_first_of("0123456789") != text.npos);
}

bool LooksLikeRange(std::string_view text) {
  const std::vector<std::string_view> parts =
      absl::StrSplit(text, absl::ByAnyChar("[](),;:- "), absl::SkipEmpty());
  return parts.size() == 2 && ParseFloat(parts[0]) && ParseFloat(parts[1]);
}

// Works out the excerpt that one row means.
class RowOfTimes {
 public:
  struct Entry {
    const Cell* cell;
    const Meaning* meaning;
    Role role;
  };

  explicit RowOfTimes(std::vector<Entry> entries) : entries_(std::move(entries)) {
    const bool has_onset = std::ranges::any_of(
        entries_, [](const Entry& entry) { return entry.meaning->word == "onset"; });
    for (Entry& entry : entries_) {
      const std::string& value = entry.cell->value;
      // Lists of sound events have the pair `onset` and `offset`.
      if (has_onset && entry.meaning->word == "offset") entry.role = Role::kEnd;
      if (entry.role == Role::kSampleRate) stated_rate_ = ParseFloat(value).value_or(0);
      if (entry.meaning->has_other_senses && entry.role != Role::kChannel && !LooksLikeTime(value))
        entry.role = Role::kNone;
    }
  }

  absl::StatusOr<Excerpt> Read(std::string_view transcript) {
    CAIRN_RETURN_IF_ERROR(ReadTime(Role::kStart, excerpt_.start));
    CAIRN_RETURN_IF_ERROR(ReadTime(Role::kEnd, excerpt_.end));
    CAIRN_RETURN_IF_ERROR(ReadTime(Role::kDuration, excerpt_.duration));
    // To NeMo, a duration of 0 is that of the whole file.
    const bool lasts = !excerpt_.duration || excerpt_.duration->InSeconds(1) > 0;
    if (!lasts && !excerpt_.start) excerpt_.duration.reset();
    if ((excerpt_.duration && !lasts) ||
        (excerpt_.end && excerpt_.end->samples == 0 &&
         excerpt_.end->seconds <= excerpt_.start.value_or(Time()).seconds)) {
      return Invalid("the end is not after the start");
    }
    CAIRN_RETURN_IF_ERROR(ReadChannels());
    for (const Entry& entry : entries_) {
      if (!entry.cell->value.empty()) CAIRN_RETURN_IF_ERROR(CheckHarmless(entry, transcript));
    }
    return std::move(excerpt_);
  }

 private:
  bool HasColumn(Role role) const { return std::ranges::count(entries_, role, &Entry::role) > 0; }

  static absl::Status Disagree(const Cell& first, const Cell& second) {
    return Invalid("`", first.column, "` is ", first.value, " but `", second.column, "` is ",
                   second.value, "; keep only the column that is meant");
  }

  absl::Status ReadTime(Role role, std::optional<Time>& time) {
    const Cell* source = nullptr;
    for (const Entry& entry : entries_) {
      const Cell& cell = *entry.cell;
      if (entry.role != role || cell.value.empty()) continue;
      double unit = entry.meaning->seconds_per_unit;
      // In a count of milliseconds or samples, a comma may as well separate thousands.
      const std::optional<double> number =
          unit == 1 ? NumberIn(cell.value) : ParseFloat(cell.value);
      if (!number || *number < 0 || *number > (unit == 1 ? 1e9 : 1e12)) {
        return Invalid("'", cell.value, "' is not a time; give `", cell.column, "` as ",
                       unit == 1 ? "seconds, as in 1.25" : "a plain number");
      }
      if (unit != 1 && MayHaveThousands(cell.value)) {
        return Invalid("`", cell.column, "` is ", cell.value,
                       ", where the point may separate thousands; write a whole number");
      }
      if (unit == 0 && stated_rate_ >= 1000) unit = 1 / stated_rate_;
      const Time own = unit == 0 ? Time{.samples = *number} : Time{.seconds = *number * unit};
      if (time && !MayBeSame(*time, own)) return Disagree(*source, cell);
      if (time && time->samples == 0) continue;
      time = own;
      source = &cell;
      if (role != Role::kDuration) continue;
      const size_t point = std::min(cell.value.find_first_of(".,"), cell.value.size() - 1);
      excerpt_.duration_rounding = unit * std::pow(0.1, cell.value.size() - 1 - point);
    }
    return absl::OkStatus();
  }

  // Seconds beside samples are the same time if some usual sample rate makes them so.
  static bool MayBeSame(const Time& a, const Time& b) {
    return std::ranges::any_of(
        std::initializer_list<int>{8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000, 96000},
        [&](int rate) { return std::abs(a.InSeconds(rate) - b.InSeconds(rate)) <= 0.01; });
  }

  absl::Status ReadChannels() {
    using About = Excerpt::Doubt::About;
    const Cell* source = nullptr;
    std::vector<Excerpt::Doubt> doubts;
    for (const Entry& entry : entries_) {
      const Cell& cell = *entry.cell;
      if (cell.value.empty() || (entry.role != Role::kChannel && entry.role != Role::kMaybeChannel))
        continue;
      const std::optional<std::vector<int>> channels = ParseChannels(cell.value);
      if (entry.meaning->word == "channels" && ParseInteger(cell.value)) {
        doubts.push_back({About::kChannelCount, cell.column, cell.value});
      } else if (entry.role == Role::kMaybeChannel || !channels) {
        if (!channels || !channels->empty())
          doubts.push_back({About::kChannel, cell.column, cell.value});
      } else if (source != nullptr && *channels != excerpt_.channels) {
        return Disagree(*source, cell);
      } else {
        source = &cell;
        excerpt_.channels = *channels;
        excerpt_.mono_has_any_channel = entry.meaning->has_other_senses;
      }
    }
    if (source == nullptr) excerpt_.doubts = std::move(doubts);
    return absl::OkStatus();
  }

  // Fails if a column that was not read may nonetheless say which part of the audio is meant.
  absl::Status CheckHarmless(const Entry& entry, std::string_view transcript) {
    const Cell& cell = *entry.cell;
    const std::optional<double> number = NumberIn(cell.value);
    const bool has_start = HasColumn(Role::kStart);
    const bool has_end = HasColumn(Role::kEnd) || HasColumn(Role::kDuration);
    // With one half of a pair, a number under any name may be the other half.
    const bool may_end = has_start && !has_end && number > 0;
    const bool may_start = !has_start && excerpt_.end && number > 0;
    bool suspect = false;
    switch (entry.role) {
      case Role::kMaybeBound:
        suspect = LooksLikeTime(cell.value) && number != 0;
        break;
      case Role::kMaybeDuration:
        suspect = may_end || may_start;
        break;
      case Role::kMaybeLength:
        suspect = may_end || (may_start && !excerpt_.duration);
        if (!suspect && !has_end && number > 0 && number != SplitWords(transcript).size() &&
            number != SplitCharacters(transcript).size()) {
          excerpt_.doubts.push_back(
              {Excerpt::Doubt::About::kLength, cell.column, ShortestText(*number)});
        }
        break;
      case Role::kMaybeMoment:
        // Larger numbers are dates, and a colon is the time of day's.
        suspect = may_end || (!has_start && number > 0 && number < 1e8) ||
                  (!has_start && LooksLikeRange(cell.value) && !absl::StrContains(cell.value, ':'));
        break;
      case Role::kMaybeRange:
        suspect = !has_start && LooksLikeRange(cell.value);
        break;
      case Role::kUnknown:
        suspect = may_end || (may_start && number < excerpt_.end->InSeconds(1));
        break;
      default:
        break;
    }
    if (!suspect) return absl::OkStatus();
    return Invalid("the column `", cell.column, "`, which is ", cell.value,
                   " here, may say which part of the audio is meant; if it does, give that as "
                   "`start` and `end` in seconds, and otherwise remove it");
  }

  std::vector<Entry> entries_;
  double stated_rate_ = 0;
  Excerpt excerpt_;
};

}  // namespace

std::optional<std::vector<int>> ParseChannels(std::string_view text) {
  const std::string lower = absl::AsciiStrToLower(text);
  std::vector<int> channels;
  if (IsAmong(lower, "average mean mix mixed both all mono stereo")) return channels;
  // Without brackets, "0,1" could be a number with a decimal comma.
  const bool is_list = lower.starts_with('[') && lower.ends_with(']');
  for (const std::string_view part :
       absl::StrSplit(lower, absl::ByAnyChar(is_list ? "[], '\"" : "\n"), absl::SkipEmpty())) {
    const int64_t channel = IsAmong(part, "a l left")    ? 0
                            : IsAmong(part, "b r right") ? 1
                                                         : ParseInteger(part).value_or(-1);
    if (channel < 0 || channel > 65535) return std::nullopt;
    channels.push_back(static_cast<int>(channel));
  }
  if (channels.empty()) return std::nullopt;
  return channels;
}

absl::StatusOr<Excerpt> ExcerptReader::Read(std::span<const Cell> row,
                                            std::string_view transcript) {
  std::vector<RowOfTimes::Entry> entries;
  for (const Cell& cell : row) {
    const auto [known, fresh] = meanings_.try_emplace(cell.column);
    if (fresh) known->second = MeaningOfName(cell.column);
    entries.push_back({&cell, &known->second, known->second.role});
  }
  return RowOfTimes(std::move(entries)).Read(transcript);
}

}  // namespace cairn::formats
