#include "worker/toolkit/scoring/timed_words.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "storage/formats/text/text_file.h"
#include "storage/formats/utterances/origin.h"

namespace cairn::scoring {
namespace {

// A word, or a group of alternatives, which goes to one utterance as a whole.
struct TimedItem {
  double start = 0;
  double middle = 0;  // In a group, the latest of any word.
  Tokens tokens;
};

struct TimedChannel {
  const formats::CtmLine* first = nullptr;
  // One entry for each line or ALT block, since rules may make several words of one.
  std::vector<std::vector<TimedItem>> entries;
  const formats::CtmLine* open_block = nullptr;
};

using ChannelName = std::pair<std::string, std::string>;

// The words that the rules make of one share its time equally, in milliseconds.
double MiddleOfPart(const formats::CtmLine& line, size_t part, size_t parts) {
  if (parts == 1) return line.start + line.duration / 2;
  const auto rounded = [](double seconds) { return std::round(seconds * 1000) / 1000; };
  const double duration = line.duration / static_cast<double>(parts);
  return rounded(line.start + duration * static_cast<double>(part)) + rounded(duration) / 2;
}

absl::StatusOr<std::vector<TimedItem>> ItemsOf(const formats::CtmLine& line,
                                               const Reading& reading) {
  const std::string text = reading.filter ? reading.filter->Apply(line.word) : line.word;
  std::vector<TimedItem> items;
  if (reading.filter && absl::StrContains(text, '{') && !absl::StrContains(line.word, '{')) {
    CAIRN_ASSIGN_OR_RETURN(Tokens tokens, ParseNotation(text));
    size_t most = 1;
    for (const std::string_view alternative : absl::StrSplit(text, '/')) {
      const auto is_word = [](std::string_view word) { return word != "{" && word != "}"; };
      most =
          std::max<size_t>(most, std::ranges::count_if(formats::SplitWords(alternative), is_word));
    }
    items.push_back({line.start, MiddleOfPart(line, most - 1, most), std::move(tokens)});
    return items;
  }
  const std::vector<std::string_view> words = formats::SplitWords(text);
  for (size_t i = 0; i < words.size(); ++i) {
    Token token = reading.has_notation ? NistWord(words[i]) : Token{.word = std::string(words[i])};
    items.push_back({line.start, MiddleOfPart(line, i, words.size()), {std::move(token)}});
  }
  return items;
}

absl::Status AddLine(const formats::CtmLine& line, const Reading& reading, TimedChannel& channel) {
  using enum Token::Kind;
  const auto is = [&](std::string_view mark) { return absl::EqualsIgnoreCase(line.word, mark); };
  if (is("<ALT_BEGIN>")) {
    if (channel.open_block) return Invalid("<ALT_BEGIN> comes before the last one's <ALT_END>");
    channel.open_block = &line;
    const double latest = channel.entries.empty() ? 0 : channel.entries.back()[0].start;
    channel.entries.push_back({{.start = latest, .tokens = {{kOpen}}}});
  } else if (is("<ALT>") || is("<ALT_END>")) {
    if (!channel.open_block) return Invalid(line.word, " has no <ALT_BEGIN> before it");
    Tokens& tokens = channel.entries.back()[0].tokens;
    if (tokens.back().kind == kOpen || tokens.back().kind == kOr) tokens.push_back({kNothing});
    tokens.push_back({is("<ALT>") ? kOr : kClose});
    if (is("<ALT_END>")) channel.open_block = nullptr;
  } else {
    CAIRN_ASSIGN_OR_RETURN(std::vector<TimedItem> items, ItemsOf(line, reading));
    if (!channel.open_block) {
      if (!items.empty()) channel.entries.push_back(std::move(items));
      return absl::OkStatus();
    }
    TimedItem& block = channel.entries.back()[0];
    for (const TimedItem& item : items) {
      block.start = block.middle == 0 ? item.start : std::min(block.start, item.start);
      block.middle = std::max(block.middle, item.middle);
      block.tokens.insert(block.tokens.end(), item.tokens.begin(), item.tokens.end());
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::map<ChannelName, TimedChannel>> ChannelsOf(const Transcripts& ctm,
                                                               const Reading& reading) {
  std::map<ChannelName, TimedChannel> channels;
  for (const formats::CtmLine& line : ctm.timed_words) {
    TimedChannel& channel = channels[{reading.Name(line.recording), reading.Name(line.channel)}];
    if (channel.first == nullptr) channel.first = &line;
    if (const absl::Status added = AddLine(line, reading, channel); !added.ok())
      return WithContext(added, absl::StrCat(ctm.path, ":", line.line));
  }
  for (const auto& [name, channel] : channels) {
    if (channel.open_block)
      return Invalid(ctm.path, ":", channel.open_block->line, ": <ALT_BEGIN> has no <ALT_END>");
  }
  return channels;
}

// `places` are those of the channel's utterances in the reference, by time.
void AssignWordsOfChannel(const Transcripts& reference, const std::vector<size_t>& places,
                          const TimedChannel& channel, HeardWords& heard) {
  const auto end_of = [&](size_t i) -> double {
    const Transcript& utterance = reference.utterances[places[i]];
    // sclite reads an stm file's times in single precision, which decides for a word on the border.
    if (reference.form == formats::NistForm::kStm) return static_cast<float>(*utterance.end);
    return utterance.end.value_or(reference.utterances[places[i + 1]].origin.start);
  };
  for (const size_t place : places) heard[place].emplace();
  size_t at = 0;
  for (const std::vector<TimedItem>& entry : channel.entries) {
    for (const TimedItem& item : entry) {
      while (at + 1 < places.size() && item.middle >= end_of(at)) ++at;
      Tokens& tokens = *heard[places[at]];
      tokens.insert(tokens.end(), item.tokens.begin(), item.tokens.end());
    }
  }
}

// Counts the utterances that overlap an earlier one. An overlap of less than a word's length, as
// when segments are padded, does no harm.
int64_t CountOverlaps(const Transcripts& reference, const std::vector<size_t>& places) {
  constexpr double kHarmlessSeconds = 0.2;
  int64_t count = 0;
  double latest = 0;
  for (const size_t place : places) {
    const Transcript& utterance = reference.utterances[place];
    count += utterance.origin.start + kHarmlessSeconds < latest;
    latest = std::max(latest, utterance.end.value_or(0));
  }
  return count;
}

}  // namespace

absl::StatusOr<Tokens> Reading::Words(std::string_view text) const {
  if (filter) return ParseNotation(filter->Apply(text));
  return has_notation ? ParseNotation(text) : PlainWords(text);
}

std::string Reading::Name(std::string_view name) const {
  return names_have_case ? std::string(name) : absl::AsciiStrToLower(name);
}

absl::StatusOr<HeardWords> AssignWordsByTime(const Transcripts& reference, const Transcripts& ctm,
                                             const Reading& reading,
                                             std::vector<std::string>& notes) {
  std::map<ChannelName, std::vector<size_t>> by_channel;
  std::map<std::string, size_t> by_id;
  std::map<std::string, std::string_view> spellings;
  for (size_t place = 0; place < reference.utterances.size(); ++place) {
    const Transcript& utterance = reference.utterances[place];
    const formats::Origin& origin = utterance.origin;
    const std::string& written = origin.recording.empty() ? utterance.id : origin.recording;
    const std::string_view earlier =
        spellings.try_emplace(reading.Name(formats::AsOneWord(written)), written).first->second;
    if (earlier != written && reference.form != formats::NistForm::kStm) {
      return Invalid("a ctm file cannot tell the recordings '", earlier, "' and '", written,
                     "' apart; score the hypotheses by their ids, or set `case_sensitive: true` if "
                     "they differ in case");
    }
    by_channel[{reading.Name(origin.recording), reading.Name(origin.channel)}].push_back(place);
    by_id.emplace(reading.Name(formats::AsOneWord(utterance.id)), place);
  }
  CAIRN_ASSIGN_OR_RETURN(auto channels, ChannelsOf(ctm, reading));
  HeardWords heard(reference.utterances.size());
  int64_t overlaps = 0;
  bool was_unsorted = false;
  const auto sort = [&](auto& items, const auto& start_of) {
    if (!std::ranges::is_sorted(items, {}, start_of)) was_unsorted = true;
    std::ranges::stable_sort(items, {}, start_of);
  };
  for (auto& [name, channel] : channels) {
    const auto fault = [&, &line = *channel.first](const auto&... why) {
      return Invalid(ctm.path, ":", line.line, ": channel '", line.channel, "' of '",
                     line.recording, "' ", why...);
    };
    std::vector<size_t> places;
    const auto near = by_channel.lower_bound({name.first, ""});
    if (const auto found = by_channel.find(name); found != by_channel.end()) {
      places = found->second;
    } else if (const auto own = by_id.find(name.first); own != by_id.end()) {
      places = {own->second};
    } else if (near != by_channel.end() && near->first.first == name.first) {
      return fault("is not in the reference, which has channel '",
                   reference.utterances[near->second[0]].origin.channel, "'; name them alike");
    } else {
      return fault("is not in the reference; score against the corpus that was recognised");
    }
    if (std::ranges::any_of(places, [&](size_t place) { return heard[place].has_value(); }))
      return fault("has words for an utterance that another channel has words for too");
    sort(places, [&](size_t place) { return reference.utterances[place].origin.start; });
    sort(channel.entries, [](const std::vector<TimedItem>& entry) { return entry[0].start; });
    AssignWordsOfChannel(reference, places, channel, heard);
    overlaps += CountOverlaps(reference, places);
  }
  if (overlaps > 0) {
    notes.push_back(absl::StrCat(
        "utterances that overlap an earlier one, which gets their words in that time: ", overlaps,
        "; hypotheses with ids keep them apart"));
  }
  if (was_unsorted && reference.form == formats::NistForm::kStm)
    notes.emplace_back("the lines were put in the order of their times, which sclite does not do");
  return heard;
}

}  // namespace cairn::scoring
