// Kinds that count errors.
#include "proto/spec/kinds.h"

namespace cairn::spec {
namespace {

Kind ScoreKind() {
  return {
      .name = "score",
      .help = "Count word and character errors",
      .program = "cairn-task",
      .revision = 2,
      .params =
          {
              Path("reference", "A corpus, features or a manifest with the right transcripts"),
              Path("hypotheses", "From `recognize`, or any manifest with the same ids"),
          },
      .outputs =
          {
              ValueOutput("wer", "The word error rate in percent"),
              ValueOutput("cer", "The character error rate in percent, spaces included"),
              ValueOutput("word_errors", "substitutions, insertions, deletions and length"),
              ValueOutput("character_errors", "The same for characters"),
              FileOutput("report", "report.txt", "The totals and every utterance with an error"),
          },
  };
}

}  // namespace

std::vector<Kind> ScoringKinds() { return {ScoreKind()}; }

}  // namespace cairn::spec
