#include "worker/toolkit/scoring/pairing.h"

#include <re2/re2.h>

#include <algorithm>
#include <unordered_map>

#include "base/status.h"
#include "storage/formats/text/text_file.h"
#include "worker/toolkit/scoring/spelling.h"
#include "worker/toolkit/scoring/timed_words.h"

namespace cairn::scoring {
namespace {

using formats::NistForm;

absl::StatusOr<Reading> ReadingOf(const Transcripts& side, std::string_view role,
                                  const Rules& rules) {
  const bool keeps_case = rules.case_sensitive.value_or(false);
  Reading reading = {.has_notation = rules.as_sclite,
                     .names_have_case = !rules.as_sclite || keeps_case};
  if (!rules.glm && !rules.split_hyphens) return reading;
  reading.filter = {.in_capitals = !keeps_case, .split_hyphens = rules.split_hyphens};
  if (!rules.glm) return reading;
  const std::string_view form = side.form == NistForm::kCtm   ? "ctm"
                                : side.form == NistForm::kStm ? "stm"
                                                              : "trn";
  CAIRN_ASSIGN_OR_RETURN(const std::string text, formats::ReadTextFile(*rules.glm));
  CAIRN_ASSIGN_OR_RETURN(reading.filter->glm, Glm::Parse(text, *rules.glm, {form, role}));
  return reading;
}

bool IsIgnored(const Transcripts& side, const Transcript& utterance, const Rules& rules) {
  const bool may_be =
      side.form == NistForm::kStm || (side.form == NistForm::kNone && rules.as_sclite);
  return may_be && formats::IsIgnoredSegment(utterance.text);
}

absl::StatusOr<Tokens> WordsOf(const Transcripts& side, const Transcript& utterance,
                               const Reading& reading) {
  absl::StatusOr<Tokens> words = reading.Words(utterance.text);
  return words.ok() ? std::move(words) : WithContext(words.status(), side.Place(utterance));
}

absl::StatusOr<HeardWords> MatchIds(const Transcripts& reference, const Transcripts& hypotheses,
                                    const Reading& reading) {
  const auto twice = [](const Transcripts& side, const Transcript& utterance) {
    return Invalid(side.Place(utterance), ": an earlier utterance has the id '", utterance.id,
                   "' too; remove one, or set `case_sensitive: true` if they differ in case");
  };
  std::unordered_map<std::string, size_t> places;
  for (const Transcript& utterance : reference.utterances) {
    if (!places.emplace(reading.Name(utterance.id), places.size()).second)
      return twice(reference, utterance);
  }
  HeardWords heard(reference.utterances.size());
  std::vector<std::string_view> extra;
  for (const Transcript& hypothesis : hypotheses.utterances) {
    const auto found = places.find(reading.Name(hypothesis.id));
    if (found == places.end()) {
      extra.push_back(hypothesis.id);
    } else if (heard[found->second]) {
      return twice(hypotheses, hypothesis);
    } else {
      CAIRN_ASSIGN_OR_RETURN(heard[found->second], WordsOf(hypotheses, hypothesis, reading));
    }
  }
  if (extra.empty()) return heard;
  const size_t unheard =
      std::ranges::find_if(heard, [](const auto& it) { return !it; }) - heard.begin();
  return Invalid("the reference lacks ", extra.size(), " of the hypotheses, such as '", extra[0],
                 "'",
                 unheard < heard.size() ? absl::StrCat(", and there is no hypothesis for '",
                                                       reference.utterances[unheard].id, "'")
                                        : "",
                 "; score against the corpus that was recognised",
                 reference.form == NistForm::kStm ? ", or give the hypotheses as a ctm file" : "");
}

// The speaker that sclite finds in an id with `-i spu_id`, or else with `-i wsj`.
std::string_view SpeakerInId(std::string_view id) {
  static const RE2 wsj("[0-9][[:alnum:]]{7}");
  for (const char separator : {'-', '_'}) {
    if (const size_t end = id.find(separator); end != std::string::npos) return id.substr(0, end);
  }
  return RE2::FullMatch(id, wsj) ? id.substr(0, 3) : "";
}

absl::Status NameSpeakers(const Transcripts& reference, const Rules& rules, const Reading& reading,
                          std::vector<Pair>& pairs) {
  const RE2 pattern(rules.speaker_from_id.value_or("()"), RE2::Quiet);
  if (!pattern.ok())
    return Invalid("speaker_from_id is not a regular expression: ", pattern.error());
  if (pattern.NumberOfCapturingGroups() == 0)
    return Invalid("speaker_from_id needs a group in parentheses around the speaker");
  for (Pair& pair : pairs) {
    const std::string& id = pair.utterance->id;
    if (!rules.speaker_from_id) {
      pair.speaker = reference.form == NistForm::kTrn ? SpeakerInId(id) : pair.utterance->speaker;
    } else if (!RE2::PartialMatch(id, pattern, &pair.speaker)) {
      return Invalid("speaker_from_id finds nothing in '", id, "'");
    }
    if (reference.form != NistForm::kNone) pair.speaker = reading.Name(pair.speaker);
    if (pair.speaker.empty()) pair.speaker = "unknown";
  }
  return absl::OkStatus();
}

// `unheard` are the utterances without a hypothesis.
absl::Status AccountForMissing(const std::vector<const Transcript*>& unheard,
                               Rules::Missing missing, std::vector<std::string>& notes) {
  if (unheard.empty()) return absl::OkStatus();
  const std::string fact =
      absl::StrCat("there is no hypothesis for '", unheard[0]->id, "'",
                   unheard.size() > 1 ? absl::StrCat(" and ", unheard.size() - 1, " more") : "");
  if (missing == Rules::Missing::kFail) {
    return Invalid(fact, "; score against the corpus that was recognised, or set `missing` to ",
                   "`empty`, which counts the words as deleted, or to `skip`");
  }
  notes.push_back(fact + (missing == Rules::Missing::kEmpty ? ", whose words count as deleted"
                                                            : ", whose words are not counted"));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<Pair>> PairUp(const Transcripts& reference,
                                         const Transcripts& hypotheses, const Rules& rules,
                                         std::vector<std::string>& notes) {
  CAIRN_ASSIGN_OR_RETURN(const Reading of_reference, ReadingOf(reference, "ref", rules));
  CAIRN_ASSIGN_OR_RETURN(const Reading of_hypotheses, ReadingOf(hypotheses, "hyp", rules));
  if (const auto& filter = of_hypotheses.filter; filter && filter->in_capitals) {
    if (const int idle = filter->glm.CountRulesForSmallLetters(); idle > 0) {
      notes.push_back(absl::StrCat(idle, " of the GLM's rules ask for small letters, but see text ",
                                   "in capitals; add `* case_sensitive = 'F'` to that file"));
    }
  }
  const bool is_ctm = hypotheses.form == NistForm::kCtm;
  CAIRN_ASSIGN_OR_RETURN(HeardWords heard,
                         is_ctm ? AssignWordsByTime(reference, hypotheses, of_hypotheses, notes)
                                : MatchIds(reference, hypotheses, of_hypotheses));
  // A ctm file has no way to say that nothing was heard.
  const auto missing =
      rules.missing.value_or(is_ctm ? Rules::Missing::kEmpty : Rules::Missing::kFail);
  std::vector<Pair> pairs;
  std::vector<const Transcript*> unheard;
  int64_t ignored = 0;
  for (size_t place = 0; place < heard.size(); ++place) {
    const Transcript& utterance = reference.utterances[place];
    if (IsIgnored(reference, utterance, rules)) {
      ++ignored;
      continue;
    }
    // A corpus leaves out a segment with neither time nor words.
    if (!heard[place] && utterance.text.empty() && utterance.end == utterance.origin.start)
      heard[place].emplace();
    if (!heard[place]) unheard.push_back(&utterance);
    if (!heard[place] && missing == Rules::Missing::kSkip) continue;
    CAIRN_ASSIGN_OR_RETURN(Tokens words, WordsOf(reference, utterance, of_reference));
    pairs.push_back({&utterance, "", std::move(words), std::move(heard[place]).value_or(Tokens())});
  }
  CAIRN_RETURN_IF_ERROR(AccountForMissing(unheard, missing, notes));
  if (ignored > 0)
    notes.push_back(absl::StrCat("segments that the reference says to ignore: ", ignored));
  CAIRN_RETURN_IF_ERROR(NameSpeakers(reference, rules, of_reference, pairs));
  FoldCase(rules, pairs, notes);
  CAIRN_RETURN_IF_ERROR(CheckSameAccents(pairs));
  return pairs;
}

}  // namespace cairn::scoring
