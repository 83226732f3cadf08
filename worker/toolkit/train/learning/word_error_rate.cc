#include "worker/toolkit/train/learning/word_error_rate.h"

#include "base/status.h"
#include "storage/formats/text/text_file.h"
#include "worker/toolkit/scoring/scores.h"
#include "worker/toolkit/train/inference/scorer.h"
#include "worker/toolkit/train/inference/windows.h"
#include "worker/toolkit/train/learning/learner.h"
#include "worker/toolkit/train/losses/loss_type.h"

namespace cairn::train {
namespace {

// A sequence whose output is NaN gets no words, so all of its reference's are errors.
std::vector<std::string> Transcribe(const Model& model, const recognition::Recognizer& recognizer,
                                    const data::Batch& batch, double frame_seconds) {
  const Description& description = model.description();
  const auto score = [&](const data::Batch& part) {
    return ScoresOnHost(model.Apply(part), description.loss_layout().adds_output_layer);
  };
  const ModelOutput output = Windows(description, /*is_exported=*/false, score).Score(batch);
  std::vector<bool> has_nan;
  std::vector<double> seconds;
  for (int64_t row = 0; row < batch.size(); ++row) {
    const at::Tensor own = output.logits[row];
    has_nan.push_back(own.narrow(0, 0, output.lengths[row]).isnan().any().item<bool>());
    if (has_nan.back()) own.zero_();
    seconds.push_back(frame_seconds * static_cast<double>(batch.lengths[row]));
  }
  std::vector<std::string> texts;
  for (const recognition::Heard& heard : LossTypeOf(description)
                                             .search({description, &model, nullptr, output,
                                                      recognizer, /*threads=*/1, seconds, batch.ids,
                                                      /*warns_of_limits=*/false})) {
    texts.push_back(has_nan[texts.size()] ? "" : heard.texts[0].text);
  }
  return texts;
}

}  // namespace

absl::StatusOr<scoring::Transcripts> ReadReferences(const data::Dataset& dataset,
                                                    std::string_view remedy) {
  scoring::Transcripts references = {.path = dataset.path()};
  bool has_words = false;
  for (int64_t i = 0; i < dataset.size(); ++i) {
    CAIRN_ASSIGN_OR_RETURN(const formats::Utterance utterance, dataset.ReadUtterance(i));
    if (!utterance.text) return data::NoTranscript(dataset, utterance.id);
    has_words = has_words || !formats::SplitWords(*utterance.text).empty();
    references.utterances.push_back({.id = utterance.id, .text = *utterance.text});
  }
  if (has_words) return references;
  return Invalid("its transcripts have no words, so there is no error rate; ", remedy);
}

absl::StatusOr<std::unique_ptr<const recognition::Recognizer>> GreedyRecognizer(
    const Description& description) {
  return recognition::Recognizer::Open(params::GreedySearch{}, description.vocabulary,
                                       LossTypeOf(description).search_abilities(description),
                                       nullptr);
}

absl::StatusOr<std::optional<double>> MeasureWordErrorRate(
    const Model& model, const data::Dataset& dataset, const scoring::Transcripts& references,
    Gang& gang, const std::function<absl::Status()>& after_batch) {
  CAIRN_ASSIGN_OR_RETURN(const auto recognizer, GreedyRecognizer(model.description()));
  const double frame_seconds = dataset.type().frame_seconds().value_or(kUsualFrameSeconds);
  const data::BatchPlan plan = PlanScoring(dataset);
  const size_t ranks = gang.size(), rounds = (plan.size() + ranks - 1) / ranks;
  data::Prefetcher<absl::StatusOr<data::Batch>> batches(
      rounds, model.device().is_cpu() ? 1 : 2, [&](size_t round) -> absl::StatusOr<data::Batch> {
        const size_t own = round * ranks + gang.rank();
        return own < plan.size() ? data::Loader(&dataset).Load(plan[own]) : data::Batch();
      });
  scoring::Transcripts hypotheses = references;
  for (size_t round = 0; round < rounds; ++round) {
    CAIRN_ASSIGN_OR_RETURN(const data::Batch batch, batches.Next());
    std::vector<std::string> texts;
    if (batch.size() > 0) {
      const absl::Status fits = WithinMemory(
          batch, 1, [&] { texts = Transcribe(model, *recognizer, batch, frame_seconds); });
      if (!fits.ok()) {
        return absl::ResourceExhaustedError(
            "dev_wer: the GPU ran out of memory on a batch as `recognize` makes them; use shorter "
            "dev sequences, or leave it out");
      }
    }
    const Json own = IsAskedToStop() ? Json() : Json(texts);
    size_t number = round * ranks;
    for (const std::string& text :
         gang.Gather(own.dump(-1, ' ', false, Json::error_handler_t::replace))) {
      const Json theirs = Json::parse(text);
      if (theirs.is_null()) return std::nullopt;
      for (size_t row = 0; row < theirs.size(); ++row)
        hypotheses.utterances[plan[number][row].sequence].text = theirs[row].get<std::string>();
      ++number;
    }
    CAIRN_RETURN_IF_ERROR(after_batch());
  }
  CAIRN_ASSIGN_OR_RETURN(const scoring::Scores scores, scoring::Score(references, hypotheses, {}));
  return scores.words.percent();
}

}  // namespace cairn::train
