// The `score` job.
#include "proto/params/score.h"

#include <algorithm>
#include <unordered_map>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "ops/kernels/edit_distance.h"
#include "storage/formats/ogg_zip.h"
#include "storage/formats/text_file.h"
#include "worker/tasks/spelling.h"
#include "worker/tasks/tasks.h"

namespace cairn::tasks {
namespace {

using formats::Utterance;
using Tokens = std::vector<std::string_view>;

// Errors over a corpus, in words or in characters.
class Tally {
 public:
  ops::EditCounts Add(const Tokens& reference, const Tokens& hypothesis) {
    const ops::EditCounts edits = ops::CountEdits(Number(reference), Number(hypothesis));
    edits_.substitutions += edits.substitutions;
    edits_.insertions += edits.insertions;
    edits_.deletions += edits.deletions;
    length_ += std::ssize(reference);
    return edits;
  }

  int64_t length() const { return length_; }
  double percent() const { return 100.0 * edits_.errors() / length_; }

  job::Json ToJson() const {
    return {{"substitutions", edits_.substitutions},
            {"insertions", edits_.insertions},
            {"deletions", edits_.deletions},
            {"length", length_}};
  }

  std::string Summary(std::string_view rate, std::string_view unit) const {
    return absl::StrFormat("%s %.2f%% of %d %s: %s\n", rate, percent(), length_, unit,
                           Describe(edits_));
  }

  static std::string Describe(const ops::EditCounts& edits) {
    return absl::StrFormat("%d substituted, %d inserted, %d deleted", edits.substitutions,
                           edits.insertions, edits.deletions);
  }

 private:
  std::vector<int32_t> Number(const Tokens& tokens) {
    std::vector<int32_t> numbers;
    numbers.reserve(tokens.size());
    for (const std::string_view token : tokens) {
      numbers.push_back(numbers_.emplace(token, numbers_.size()).first->second);
    }
    return numbers;
  }

  std::unordered_map<std::string_view, int32_t> numbers_;  // Views of the transcripts.
  ops::EditCounts edits_;
  int64_t length_ = 0;
};

absl::StatusOr<std::vector<Utterance>> ReadTranscripts(const std::string& path,
                                                       bool are_hypotheses) {
  CAIRN_ASSIGN_OR_RETURN(std::vector<Utterance> utterances, formats::ReadUtterances(path));
  const bool has_predictions =
      are_hypotheses && std::ranges::any_of(utterances, [](const Utterance& one) {
        return one.prediction.has_value();
      });
  for (Utterance& utterance : utterances) {
    if (has_predictions) utterance.text = utterance.prediction.value_or("");
    if (!utterance.text) return Invalid("'", utterance.id, "' in ", path, " has no `text`");
  }
  return utterances;
}

}  // namespace

absl::Status RunScore(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::Score>());
  CAIRN_ASSIGN_OR_RETURN(auto references,
                         ReadTranscripts(params.reference, /*are_hypotheses=*/false));
  CAIRN_ASSIGN_OR_RETURN(auto hypotheses,
                         ReadTranscripts(params.hypotheses, /*are_hypotheses=*/true));
  CAIRN_ASSIGN_OR_RETURN(const bool folded, FoldOppositeCases(references, hypotheses));
  CAIRN_RETURN_IF_ERROR(CheckSameAccents(references, hypotheses));
  std::map<std::string_view, std::string_view> unscored;
  for (const Utterance& hypothesis : hypotheses) unscored[hypothesis.id] = *hypothesis.text;

  Tally words;
  Tally characters;
  std::string mistakes;
  for (const Utterance& reference : references) {
    const auto found = unscored.extract(reference.id);
    if (found.empty()) {
      return Invalid("there is no hypothesis for '", reference.id,
                     "'; score against the corpus that was recognised");
    }
    const std::string_view right = *reference.text;
    const std::string_view heard = found.mapped();
    const ops::EditCounts edits = words.Add(formats::SplitWords(right), formats::SplitWords(heard));
    characters.Add(formats::SplitCharacters(right), formats::SplitCharacters(heard));
    if (edits.errors() == 0) continue;
    absl::StrAppendFormat(&mistakes, "\n%s: %s\n  reference:  %s\n  hypothesis: %s\n", reference.id,
                          Tally::Describe(edits), right, heard);
  }
  if (!unscored.empty()) {
    return Invalid("the reference lacks ", unscored.size(), " of the hypotheses, such as '",
                   unscored.begin()->first, "'; score against the corpus that was recognised");
  }
  if (mistakes.empty() && !hypotheses.empty() && !hypotheses[0].prediction &&
      !hypotheses[0].maybe_prediction.empty()) {
    return Invalid("the hypotheses' `text` is the reference itself; if `",
                   hypotheses[0].maybe_prediction,
                   "` is what was recognised, name it `hypothesis`, and otherwise remove it");
  }
  if (words.length() == 0) return Invalid("the reference has no words, so there is no error rate");

  std::string summary = words.Summary("WER", "words") + characters.Summary("CER", "characters");
  if (folded) summary += "only one side is in capitals, so both were compared in capitals\n";
  absl::PrintF("%s", summary);
  CAIRN_RETURN_IF_ERROR(WriteFileAtomically("report.txt", summary + mistakes));
  CAIRN_RETURN_IF_ERROR(job.ReportValue("wer", words.percent()));
  CAIRN_RETURN_IF_ERROR(job.ReportValue("cer", characters.percent()));
  CAIRN_RETURN_IF_ERROR(job.ReportValue("word_errors", words.ToJson()));
  return job.ReportValue("character_errors", characters.ToJson());
}

}  // namespace cairn::tasks
