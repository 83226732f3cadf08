// The `score` and `compare` jobs.
#include "proto/params/scoring/score.h"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "base/display.h"
#include "base/status.h"
#include "proto/params/scoring/compare.h"
#include "worker/toolkit/scoring/report.h"
#include "worker/toolkit/scoring/statistics.h"
#include "worker/toolkit/tasks/tasks.h"

namespace cairn::tasks {
namespace {

using scoring::Counts;
using scoring::ScoredUtterance;
using scoring::Scores;
using scoring::Transcripts;
using scoring::Unit;

// Below this, a bootstrap's interval is too narrow.
constexpr size_t kFewUnits = 20;

template <typename Params>
scoring::Rules RulesOf(const Params& params, std::initializer_list<const Transcripts*> sides) {
  scoring::Rules rules = {.case_sensitive = params.case_sensitive,
                          .leniency = {params.optional_words, params.fragments},
                          .glm = params.glm,
                          .split_hyphens = params.split_hyphens.value_or(params.glm.has_value()),
                          .speaker_from_id = params.speaker_from_id};
  const auto is_nist = [](const Transcripts* side) {
    // A corpus that was made of an stm file keeps its alternatives.
    static const RE2 alternatives(R"((^| )\{ .* / .* \}( |$))");
    return side->form != formats::NistForm::kNone ||
           std::ranges::any_of(side->utterances, [](const auto& it) {
             return RE2::PartialMatch(it.text, alternatives);
           });
  };
  rules.as_sclite = params.rules == Params::Rules::kAuto
                        ? std::ranges::any_of(sides, is_nist) || params.optional_words ||
                              params.fragments || params.glm || rules.split_hyphens
                        : params.rules == Params::Rules::kSclite;
  if (params.missing) {
    using enum scoring::Rules::Missing;
    rules.missing = *params.missing == Params::Missing::kFail    ? kFail
                    : *params.missing == Params::Missing::kEmpty ? kEmpty
                                                                 : kSkip;
  }
  return rules;
}

// The units that the bootstrap draws: utterances or speakers. `others`, if there are any, are a
// second system's results on the same utterances.
absl::StatusOr<std::vector<Unit>> UnitsOf(Scores& scores, std::span<const ScoredUtterance> others,
                                          bool by_speaker) {
  if (by_speaker && scores.speakers.size() < 2) {
    return Invalid("`resample: speakers` needs several speakers; name them in the reference, or ",
                   "set `speaker_from_id`");
  }
  std::vector<Unit> units;
  std::map<std::string_view, size_t> places;
  for (size_t i = 0; i < scores.utterances.size(); ++i) {
    const ScoredUtterance& own = scores.utterances[i];
    const size_t place = by_speaker ? places.emplace(own.speaker, places.size()).first->second : i;
    Unit& unit = place < units.size() ? units[place] : units.emplace_back();
    unit.errors += own.words.errors();
    unit.length += own.words.length();
    if (others.empty()) continue;
    unit.other_errors += others[i].words.errors();
    unit.other_length += others[i].words.length();
  }
  if (units.size() < kFewUnits) {
    scores.notes.push_back(absl::StrCat("the statistics are rough, as the ",
                                        by_speaker ? "speakers" : "utterances", " number only ",
                                        units.size()));
  }
  return units;
}

// Cuts the only utterance into stretches for the bootstrap. As a single unit it would be drawn
// every time, and the interval would have no width.
std::vector<Unit> StretchesOf(const ScoredUtterance& scored) {
  using enum scoring::AlignedWord::Mark;
  const size_t steps = scored.alignment.size();
  std::vector<Unit> units(static_cast<size_t>(std::ceil(std::sqrt(steps))));
  for (size_t i = 0; i < steps; ++i) {
    Unit& unit = units[i * units.size() / steps];
    unit.errors += scored.alignment[i].mark != kCorrect;
    unit.length += scored.alignment[i].mark != kInserted;
  }
  return units;
}

job::Json ErrorsJson(const Counts& counts) {
  return {{"substitutions", counts.substitutions},
          {"insertions", counts.insertions},
          {"deletions", counts.deletions},
          {"length", counts.length()}};
}

// A job's values have a limit in size, which a crowd-sourced corpus could pass.
job::Json SpeakersJson(Scores& scores) {
  constexpr size_t kMost = 20'000;
  std::vector<std::pair<std::string, Counts>> speakers(scores.speakers.begin(),
                                                       scores.speakers.end());
  if (speakers.size() > kMost) {
    std::ranges::stable_sort(speakers, {}, [](const auto& one) { return -one.second.length(); });
    speakers.resize(kMost);
    scores.notes.push_back(absl::StrCat("the value `speakers` has only the ", kMost,
                                        " with the most words; the report has all"));
  }
  job::Json json;
  for (const auto& [name, counts] : speakers) json[name] = scoring::CountsJson(counts);
  return json;
}

absl::Status ReportValues(job::Job& job,
                          const std::vector<std::pair<const char*, job::Json>>& values) {
  for (const auto& [name, value] : values) CAIRN_RETURN_IF_ERROR(job.ReportValue(name, value));
  return absl::OkStatus();
}

// With `missing: skip`, the two may lack different utterances.
void KeepShared(Scores& scores, const Scores& other) {
  std::erase_if(scores.utterances, [&](const ScoredUtterance& own) {
    return !std::ranges::binary_search(other.utterances, own.utterance, {},
                                       &ScoredUtterance::utterance);
  });
  scores.words = {};
  for (const ScoredUtterance& scored : scores.utterances) scores.words += scored.words;
}

std::string LargestDifferences(const Scores& first, const Scores& second) {
  constexpr size_t kMost = 30;
  const auto errors = [](const Scores& scores, size_t i) {
    return scores.utterances[i].words.errors();
  };
  const auto lead = [&](size_t i) { return errors(second, i) - errors(first, i); };
  std::vector<size_t> places;
  for (size_t i = 0; i < first.utterances.size(); ++i)
    if (lead(i) != 0) places.push_back(i);
  const int64_t better = std::ranges::count_if(places, [&](size_t i) { return lead(i) > 0; });
  std::string text =
      absl::StrFormat("\nof %d utterances, the first system is better on %d and the second on %d\n",
                      first.utterances.size(), better, std::ssize(places) - better);
  std::ranges::stable_sort(places, {}, [&](size_t i) { return -std::abs(lead(i)); });
  places.resize(std::min(places.size(), kMost));
  if (!places.empty()) text += "\n first  second  errors in\n";
  for (const size_t i : places) {
    absl::StrAppendFormat(&text, "%6d  %6d  %s\n", errors(first, i), errors(second, i),
                          Printable(first.utterances[i].utterance->id));
  }
  return text;
}

}  // namespace

absl::Status RunScore(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::Score>());
  CAIRN_ASSIGN_OR_RETURN(const Transcripts reference, scoring::ReadReference(params.reference));
  CAIRN_ASSIGN_OR_RETURN(const Transcripts hypotheses, scoring::ReadHypotheses(params.hypotheses));
  CAIRN_ASSIGN_OR_RETURN(Scores scores, scoring::Score(reference, hypotheses,
                                                       RulesOf(params, {&reference, &hypotheses})));
  const Counts characters = scoring::CountCharacterErrors(scores);
  CAIRN_ASSIGN_OR_RETURN(
      std::vector<Unit> units,
      UnitsOf(scores, {}, params.resample == params::Score::Resample::kSpeakers));
  if (units.size() == 1) {
    units = StretchesOf(scores.utterances[0]);
    scores.notes.back() = "the interval is from stretches of the only utterance";
  }
  const std::array<double, 2> interval = scoring::BootstrapInterval(std::move(units));
  const job::Json speakers = SpeakersJson(scores);

  const std::string summary = scoring::Summary(scores, characters, interval);
  absl::PrintF("%s", summary);
  CAIRN_RETURN_IF_ERROR(WriteFileAtomically("report.txt", summary + scoring::TextReport(scores)));
  CAIRN_RETURN_IF_ERROR(WriteFileAtomically("word_alignments.jsonl",
                                            scoring::AlignmentLines(scores, characters, interval)));
  const Counts& words = scores.words;
  const job::Json sentences = {{"rate", 100.0 * words.wrong_sentences / words.sentences},
                               {"errors", words.wrong_sentences},
                               {"length", words.sentences}};
  return ReportValues(job, {{"wer", words.percent()},
                            {"cer", characters.percent()},
                            {"word_errors", ErrorsJson(words)},
                            {"character_errors", ErrorsJson(characters)},
                            {"wer_interval", interval},
                            {"sentence_errors", sentences},
                            {"speakers", speakers}});
}

absl::Status RunCompare(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::Compare>());
  CAIRN_ASSIGN_OR_RETURN(const Transcripts reference, scoring::ReadReference(params.reference));
  CAIRN_ASSIGN_OR_RETURN(const Transcripts one, scoring::ReadHypotheses(params.first));
  CAIRN_ASSIGN_OR_RETURN(const Transcripts other, scoring::ReadHypotheses(params.second));
  const scoring::Rules rules = RulesOf(params, {&reference, &one, &other});
  std::string notes;
  const auto take_notes = [&](Scores& scores, std::string_view prefix) {
    for (const std::string& note : std::exchange(scores.notes, {}))
      absl::StrAppend(&notes, prefix, Printable(note), "\n");
  };
  const auto score = [&](const Transcripts& system, const char* name) -> absl::StatusOr<Scores> {
    absl::StatusOr<Scores> scores = scoring::Score(reference, system, rules);
    if (!scores.ok()) return WithContext(scores.status(), name);
    take_notes(*scores, absl::StrCat(name, ": "));
    return scores;
  };
  CAIRN_ASSIGN_OR_RETURN(Scores first, score(one, "first"));
  CAIRN_ASSIGN_OR_RETURN(Scores second, score(other, "second"));
  KeepShared(first, second);
  KeepShared(second, first);
  if (first.words.length() == 0 || second.words.length() == 0)
    return Invalid("the two systems share no utterance with words, so nothing can be compared");
  const bool by_speaker = params.resample == params::Compare::Resample::kSpeakers;
  CAIRN_ASSIGN_OR_RETURN(const std::vector<Unit> units,
                         UnitsOf(first, second.utterances, by_speaker));
  take_notes(first, "");

  const double difference = first.words.percent() - second.words.percent();
  const double p_value = scoring::PairedPValue(units);
  const std::array<double, 2> interval = scoring::BootstrapInterval(units);
  const std::string summary = absl::StrFormat(
      "WER %.2f%% for the first system, and %.2f%% for the second\n"
      "first less second: %+.2f points, with a 95%% interval of %+.2f to %+.2f\n"
      "p = %.3g, by a two-sided permutation test on %d paired %s\n%s",
      first.words.percent(), second.words.percent(), difference, interval[0], interval[1], p_value,
      units.size(), by_speaker ? "speakers" : "utterances", notes);
  absl::PrintF("%s", summary);
  CAIRN_RETURN_IF_ERROR(
      WriteFileAtomically("report.txt", summary + LargestDifferences(first, second)));
  return ReportValues(job, {{"difference", difference},
                            {"p_value", p_value},
                            {"difference_interval", interval},
                            {"first_wer", first.words.percent()},
                            {"second_wer", second.words.percent()}});
}

}  // namespace cairn::tasks
