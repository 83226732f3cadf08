#include "worker/toolkit/train/jobs/small_model.h"

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "proto/params/export/onnx_export.h"
#include "worker/toolkit/recognition/recognizer.h"
#include "worker/toolkit/scoring/scores.h"
#include "worker/toolkit/train/export/files.h"
#include "worker/toolkit/train/inference/scorer.h"
#include "worker/toolkit/train/learning/word_error_rate.h"
#include "worker/toolkit/train/losses/loss_type.h"

namespace cairn::train {
namespace {

constexpr double kUsualWerIncrease = 0.5;
// A model with such a rate has almost no words to lose, so any damage would pass.
constexpr double kUselessWer = 90;

absl::StatusOr<exporter::ShrinkOptions> ShrinkOptionsOf(const ExportInputs& in) {
  const bool is_int8 = in.params.weights == params::OnnxExport::Weights::kInt8;
  exporter::ShrinkOptions options{is_int8 ? formats::DType::kInt8 : formats::DType::kFloat16};
  for (const std::string& name : in.params.keep_weights.value_or(std::vector<std::string>())) {
    const size_t before = options.kept.size();
    const auto is_meant = [&](const std::string& it) { return exporter::IsNamedBy(it, name); };
    for (const graph::Weight& weight : in.model.declared()) {
      if (is_meant(weight.name) || std::ranges::any_of(weight.tied_names, is_meant))
        options.kept.push_back(weight.name);
    }
    if (options.kept.size() > before) continue;
    return Invalid("keep_weights: the model has no weight or layer '", name,
                   "'; give names as in its state dict, such as '", in.model.declared().back().name,
                   "'");
  }
  return options;
}

struct DevResult {
  scoring::Transcripts hypotheses;
  scoring::Counts words;
};

// Finds the words and errors that a greedy `recognize` of that file, and then `score`, would find.
absl::StatusOr<DevResult> RecognizeDev(job::Job& job, const params::OnnxExport& params,
                                       const std::string& model_file) {
  CAIRN_ASSIGN_OR_RETURN(const Scorer scorer,
                         Scorer::Open(job, std::nullopt, model_file,
                                      {params.dev_features, params.dev_corpus}, false, "dev_"));
  const Description& description = scorer.description();
  if (LossTypeOf(description).search == nullptr) {
    return Invalid("weights: a model with the loss `", description.loss_name(),
                   "` has no word error rate; give `weights_tolerance` in place of the dev data");
  }
  CAIRN_ASSIGN_OR_RETURN(const auto recognizer, GreedyRecognizer(description));
  CAIRN_ASSIGN_OR_RETURN(const scoring::Transcripts references,
                         ReadReferences(scorer.dataset(), "give other dev data"));
  DevResult result{references};
  const double frame_seconds = scorer.dataset().type().frame_seconds().value_or(kUsualFrameSeconds);
  const auto search = [&](const std::vector<data::Piece>& pieces, const data::Batch& batch,
                          const ModelOutput& output) {
    std::vector<double> seconds;
    seconds.reserve(pieces.size());
    for (const data::Piece& it : pieces) seconds.push_back(frame_seconds * it.frames);
    const std::vector<recognition::Heard> heard =
        LossTypeOf(description)
            .search({description, nullptr, scorer.exported(), output, *recognizer, job.cpus(),
                     seconds, batch.ids});
    for (size_t row = 0; row < pieces.size(); ++row)
      result.hypotheses.utterances[pieces[row].sequence].text = heard[row].texts[0].text;
    return absl::OkStatus();
  };
  CAIRN_RETURN_IF_ERROR(scorer.ForEachBatch(nullptr, search));
  CAIRN_ASSIGN_OR_RETURN(const auto scores, scoring::Score(references, result.hypotheses, {}));
  result.words = scores.words;
  return result;
}

int64_t CountChanged(const scoring::Transcripts& before, const scoring::Transcripts& after) {
  int64_t changed = 0;
  for (size_t i = 0; i < before.utterances.size(); ++i)
    changed += before.utterances[i].text != after.utterances[i].text;
  return changed;
}

}  // namespace

absl::StatusOr<Json> ShrinkExport(job::Job& job, const ExportInputs& inputs,
                                  const std::string& model_file) {
  const params::OnnxExport& params = inputs.params;
  CAIRN_ASSIGN_OR_RETURN(const exporter::ShrinkOptions options, ShrinkOptionsOf(inputs));
  if (!params.dev_features && !params.dev_corpus) {
    return inputs.files.Shrink(
        options, params.weights_tolerance.value_or(exporter::UsualTolerance(options.type)));
  }
  CAIRN_ASSIGN_OR_RETURN(const DevResult full, RecognizeDev(job, params, model_file));
  if (full.words.percent() >= kUselessWer && !params.weights_tolerance) {
    return Invalid(absl::StrFormat(
        "weights: even the full model has a word error rate of %.2f%% on the dev data, which "
        "therefore cannot show a loss; see that its transcripts fit the labels, or give "
        "`weights_tolerance`",
        full.words.percent()));
  }
  CAIRN_ASSIGN_OR_RETURN(Json report, inputs.files.Shrink(options, params.weights_tolerance));
  CAIRN_ASSIGN_OR_RETURN(const DevResult small, RecognizeDev(job, params, model_file));
  const std::string rates =
      absl::StrFormat("the dev word error rate is %.2f%% with full weights, and %.2f%% with %s",
                      full.words.percent(), small.words.percent(), NameOf(*params.weights));
  const double allowed = params.max_wer_increase.value_or(kUsualWerIncrease);
  const auto more_errors = static_cast<double>(small.words.errors() - full.words.errors());
  if (100 * more_errors / static_cast<double>(full.words.length()) > allowed) {
    return Invalid("weights: ", rates, ", but `max_wer_increase` is ", allowed,
                   "; raise that, name sensitive layers in `keep_weights`, or take a larger type");
  }
  absl::PrintF("%s\n", rates);
  report.update({{"full_wer", full.words.percent()},
                 {"wer", small.words.percent()},
                 {"changed_utterances", CountChanged(full.hypotheses, small.hypotheses)}});
  return report;
}

}  // namespace cairn::train
