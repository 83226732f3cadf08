// The errors of one system on one reference.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "worker/toolkit/scoring/pairing.h"

namespace cairn::scoring {

struct Counts {
  int64_t correct = 0;  // As in sclite, this includes optional words that one side lacks.
  int64_t substitutions = 0;
  int64_t deletions = 0;
  int64_t insertions = 0;
  int64_t sentences = 0;
  int64_t wrong_sentences = 0;

  int64_t length() const { return correct + substitutions + deletions; }
  int64_t errors() const { return substitutions + deletions + insertions; }
  double percent() const { return 100.0 * errors() / length(); }
  Counts& operator+=(const Counts& more);
};

struct AlignedWord {
  enum Mark : char { kCorrect = 'C', kSubstituted = 'S', kDeleted = 'D', kInserted = 'I' };

  Mark mark;
  std::string reference;  // Empty if that side has none.
  std::string hypothesis;
};

struct ScoredUtterance {
  const Transcript* utterance;  // In the reference.
  std::string speaker;
  std::vector<AlignedWord> alignment;
  Counts words;
};

struct Scores {
  std::vector<ScoredUtterance> utterances;
  Counts words;
  std::map<std::string, Counts> speakers;
  std::vector<std::string> notes;
};

// Fails if there is no error rate. The result refers to `reference`.
absl::StatusOr<Scores> Score(const Transcripts& reference, const Transcripts& hypotheses,
                             const Rules& rules);

// The fewest edits between the words that were aligned, with the spaces between them. What the
// rules forgive in a word is forgiven here too.
Counts CountCharacterErrors(const Scores& scores);

}  // namespace cairn::scoring
