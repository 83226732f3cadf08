// Kinds that count errors.
#include "base/status.h"
#include "proto/spec/kinds/families.h"

namespace cairn::spec {
namespace {

// The reference, the `systems` that are scored against it, and how errors are counted.
std::vector<Param> ScoringParams(const std::vector<Param>& systems) {
  std::vector<Param> params = {
      Path("reference",
           "The right transcripts: a corpus, features, a manifest, or a trn or stm file"),
      Choice("rules",
             "`plain` finds the fewest errors among the words as written; `auto` is `sclite` if a "
             "file is trn, stm or ctm, or if a parameter needs it",
             {"auto", "sclite", "plain"})
          .Default("auto"),
      Bool("case_sensitive", "Whether case matters; by default the `rules` decide").Optional(),
      Bool("optional_words", "A word in parentheses may be missing, as with sclite's -D")
          .Default(false),
      Bool("fragments", "`fi-` and `-ish` match `fish`, as with sclite's -F").Default(false),
      Path("glm", "NIST's rules that rewrite both sides first").Optional(),
      Bool("split_hyphens", "A hyphen within a word separates two; by default so with a `glm`")
          .Optional(),
      Choice("missing",
             "What to do about an utterance without a hypothesis; by default `fail`, and `empty` "
             "for a ctm file",
             {"fail", "empty", "skip"})
          .Optional(),
      String("speaker_from_id", "A regular expression whose group finds the speaker in an id")
          .Optional(),
      Choice("resample", "What the statistics take to be independent", {"utterances", "speakers"})
          .Default("utterances"),
  };
  params.insert(params.begin() + 1, systems.begin(), systems.end());
  return params;
}

absl::Status CheckScoringRules(const Json& params) {
  if (params["rules"] != "plain") return absl::OkStatus();
  for (const char* name : {"optional_words", "fragments", "glm", "split_hyphens"}) {
    if (!params[name].is_null() && params[name] != false)
      return Invalid(name, ": needs sclite's rules; remove it, or `rules: plain`");
  }
  return absl::OkStatus();
}

Kind ScoreKind() {
  return {
      .name = "score",
      .help = "Count word and character errors",
      .program = "cairn-task",
      .revision = 2,
      .params = ScoringParams(
          {Path("hypotheses",
                "From `recognize`, a manifest or trn file with the same ids, or a ctm file")}),
      .outputs =
          {
              ValueOutput("wer", "The word error rate in percent"),
              ValueOutput("cer", "The character error rate in percent, spaces included"),
              ValueOutput("word_errors", "substitutions, insertions, deletions and length"),
              ValueOutput("character_errors", "The same for characters"),
              ValueOutput("wer_interval", "The two ends of the rate's 95% interval, by bootstrap"),
              ValueOutput("sentence_errors", "Their rate in percent, errors and length"),
              ValueOutput("speakers", "Each speaker's `wer` and counts"),
              FileOutput("report", "report.txt",
                         "The totals, speakers, commonest errors and each utterance with an error"),
              FileOutput("word_alignments", "word_alignments.jsonl",
                         "The report as JSON Lines, with every utterance"),
          },
      .check = CheckScoringRules,
  };
}

Kind CompareKind() {
  return {
      .name = "compare",
      .help = "Test whether two systems' word error rates differ by more than chance",
      .program = "cairn-task",
      .params = ScoringParams({Path("first", "One system's hypotheses, as `score` takes them"),
                               Path("second", "The other's")}),
      .outputs =
          {
              ValueOutput("difference",
                          "The first's word error rate less the second's, in points; above 0 if "
                          "the second is better"),
              ValueOutput("p_value", "Of a two-sided, paired permutation test"),
              ValueOutput("difference_interval", "The two ends of its 95% interval, by bootstrap"),
              ValueOutput("first_wer", "In percent"),
              ValueOutput("second_wer", "In percent"),
              FileOutput("report", "report.txt", "These, and the utterances that differ most"),
          },
      .check = CheckScoringRules,
  };
}

}  // namespace

std::vector<Kind> ScoringKinds() { return {ScoreKind(), CompareKind()}; }

}  // namespace cairn::spec
