// The job recognize, where it needs a network.
#include "proto/params/speech/recognize.h"

#include "base/status.h"
#include "worker/toolkit/recognition/recognizer.h"
#include "worker/toolkit/recognition/stored_scores.h"
#include "worker/toolkit/train/device/runtime.h"
#include "worker/toolkit/train/inference/neural_lm.h"
#include "worker/toolkit/train/inference/scorer.h"
#include "worker/toolkit/train/jobs/jobs.h"
#include "worker/toolkit/train/losses/loss_type.h"

namespace cairn::train {
namespace {

recognition::NeuralLmLoader NeuralLmLoaderFor(at::Device device, bool trust_code) {
  return [=](const fs::path& path) -> absl::StatusOr<recognition::NeuralLm> {
    CAIRN_ASSIGN_OR_RETURN(const auto lm, NeuralLm::Load(path, device, trust_code));
    return recognition::NeuralLm{&lm->vocabulary(), std::bind_front(&NeuralLm::ScoreSentences, lm),
                                 std::bind_front(&NeuralLm::NewSession, lm), lm->allows_threads()};
  };
}

}  // namespace

absl::Status RunRecognize(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::Recognize>());
  if (params.scores) {
    // LibTorch gets one thread, since each of the job's threads searches an utterance of its own.
    CAIRN_ASSIGN_OR_RETURN(const at::Device device, StartRuntime(/*cpus=*/1, job.gpus()));
    return recognition::RecognizeStoredScores(job, params,
                                              NeuralLmLoaderFor(device, params.trust_code));
  }
  CAIRN_ASSIGN_OR_RETURN(Scorer scorer,
                         Scorer::Open(job, params.checkpoint, params.model,
                                      {params.features, params.corpus}, params.trust_code));
  const Description& description = scorer.description();
  const LossType& loss = LossTypeOf(description);
  if (loss.search == nullptr) return recognition::CannotRecognize(description.loss_name());
  CAIRN_ASSIGN_OR_RETURN(
      const std::optional<double> frame_seconds,
      recognition::FrameSeconds(scorer.dataset().type().frame_seconds(), params.frame_seconds));
  const at::Device device = scorer.model() != nullptr ? scorer.model()->device() : at::kCPU;
  CAIRN_ASSIGN_OR_RETURN(const auto recognizer, recognition::Recognizer::Open(
                                                    params.search, description.vocabulary,
                                                    loss.search_abilities(description),
                                                    NeuralLmLoaderFor(device, params.trust_code)));
  CAIRN_RETURN_IF_ERROR(scorer.UsePrior(
      {params.prior_features, params.prior_corpus, params.prior_scores}, params.prior_scale));
  if (params.shard) scorer.KeepShard(params.shard->index, params.shard->count);
  std::vector<recognition::Found> found;
  CAIRN_RETURN_IF_ERROR(scorer.ForEachBatch(
      nullptr,
      [&](const auto& pieces, const data::Batch& batch, const ModelOutput& output) -> absl::Status {
        std::vector<double> seconds(pieces.size());
        std::ranges::transform(pieces, seconds.begin(), [&](const data::Piece& it) {
          return frame_seconds.value_or(kUsualFrameSeconds) * it.frames;
        });
        const std::vector<recognition::Heard> heard =
            loss.search({description, scorer.model(), scorer.exported(), output, *recognizer,
                         job.cpus(), seconds, batch.ids});
        for (int64_t row = 0; row < batch.size(); ++row) {
          const int64_t index = pieces[row].sequence;
          CAIRN_ASSIGN_OR_RETURN(const auto utterance, scorer.dataset().ReadUtterance(index));
          std::optional<double> own_seconds;
          if (frame_seconds) own_seconds = seconds[row] / static_cast<double>(output.lengths[row]);
          found.push_back(recognition::Found::Of(index, utterance, own_seconds, heard[row]));
        }
        return absl::OkStatus();
      }));
  return recognition::WriteResults(std::move(found), params.shard.has_value());
}

}  // namespace cairn::train
