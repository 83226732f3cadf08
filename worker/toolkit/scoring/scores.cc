#include "worker/toolkit/scoring/scores.h"

#include "base/status.h"
#include "storage/formats/text/text_file.h"
#include "worker/toolkit/scoring/aligner.h"

namespace cairn::scoring {
namespace {

ScoredUtterance ScorePair(const Pair& pair, const Rules& rules) {
  Numbering numbering;
  const Network reference(pair.reference, rules.leniency, numbering);
  const Network hypothesis(pair.hypothesis, rules.leniency, numbering);
  const Costs costs = rules.as_sclite ? Costs::kSclite : Costs::kFewestErrors;
  ScoredUtterance scored = {pair.utterance, pair.speaker};
  Counts& counts = scored.words;
  for (const AlignedArcs step : Align(reference, hypothesis, costs)) {
    using enum AlignedWord::Mark;
    const Network::Arc &right = reference[step.reference], &heard = hypothesis[step.hypothesis];
    const auto mark = !heard.is_word()      ? (right.optional ? kCorrect : kDeleted)
                      : !right.is_word()    ? (heard.optional ? kCorrect : kInserted)
                      : Match(right, heard) ? kCorrect
                                            : kSubstituted;
    counts.correct += mark == kCorrect;
    counts.substitutions += mark == kSubstituted;
    counts.deletions += mark == kDeleted;
    counts.insertions += mark == kInserted;
    scored.alignment.push_back({mark, std::string(right.written), std::string(heard.written)});
  }
  counts.sentences = 1;
  counts.wrong_sentences = counts.errors() > 0;
  return scored;
}

}  // namespace

Counts& Counts::operator+=(const Counts& more) {
  correct += more.correct;
  substitutions += more.substitutions;
  deletions += more.deletions;
  insertions += more.insertions;
  sentences += more.sentences;
  wrong_sentences += more.wrong_sentences;
  return *this;
}

absl::StatusOr<Scores> Score(const Transcripts& reference, const Transcripts& hypotheses,
                             const Rules& rules) {
  Scores scores;
  CAIRN_ASSIGN_OR_RETURN(std::vector<Pair> pairs,
                         PairUp(reference, hypotheses, rules, scores.notes));
  for (Pair& pair : pairs) {
    const ScoredUtterance& scored = scores.utterances.emplace_back(ScorePair(pair, rules));
    scores.words += scored.words;
    scores.speakers[scored.speaker] += scored.words;
    pair = {};
  }
  if (scores.words.errors() == 0 && !hypotheses.maybe_prediction.empty()) {
    return Invalid("the hypotheses' `text` is the reference itself; if `",
                   hypotheses.maybe_prediction,
                   "` is what was recognised, name it `hypothesis`, and otherwise remove it");
  }
  if (scores.words.length() == 0)
    return Invalid("the reference has no words, so there is no error rate");
  return scores;
}

Counts CountCharacterErrors(const Scores& scores) {
  Counts counts;
  for (const ScoredUtterance& scored : scores.utterances) {
    Numbering numbering;
    std::vector<int32_t> right, heard;
    const auto append = [&](std::string_view word, std::vector<int32_t>& text) {
      if (!word.empty() && !text.empty()) text.push_back(numbering[" "]);
      for (const std::string_view character : formats::SplitCharacters(word))
        text.push_back(numbering[character]);
    };
    for (const AlignedWord& word : scored.alignment) {
      if (word.mark == AlignedWord::kCorrect) {
        const std::string& said = word.hypothesis.empty() ? word.reference : word.hypothesis;
        append(said, right);
        append(said, heard);
      } else {
        append(word.reference, right);
        append(word.hypothesis, heard);
      }
    }
    const ops::EditCounts edits = CountFewestEdits(right, heard);
    counts += {.correct = std::ssize(right) - edits.substitutions - edits.deletions,
               .substitutions = edits.substitutions,
               .deletions = edits.deletions,
               .insertions = edits.insertions};
  }
  return counts;
}

}  // namespace cairn::scoring
