#include "worker/toolkit/train/inference/scorer.h"

#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include "base/status.h"
#include "worker/graph/functions.h"
#include "worker/toolkit/data/sets/waveforms.h"
#include "worker/toolkit/job/progress_meter.h"
#include "worker/toolkit/recognition/stored_scores.h"
#include "worker/toolkit/train/device/runtime.h"
#include "worker/toolkit/train/inference/windows.h"

namespace cairn::train {

data::BatchPlan PlanScoring(const data::Dataset& dataset) {
  constexpr int64_t kFrames = 20'000, kSamples = 160 * kFrames;
  return data::PlanByLength(
      data::WholeSequences(dataset),
      {.max_sequences = 64, .max_frames = dataset.type().is_waveform() ? kSamples : kFrames});
}

ModelOutput ScoresOnHost(ModelOutput output, bool normalizes) {
  if (normalizes) output.logits = output.logits.log_softmax(2);
  output.logits = output.logits.cpu().contiguous();
  return output;
}

absl::StatusOr<Scorer> Scorer::Open(job::Job& job, const std::optional<std::string>& checkpoint,
                                    const std::optional<std::string>& onnx_model,
                                    const ScoredData& scored, bool trust_code,
                                    const std::string& prefix) {
  if (onnx_model && job.gpus() > 0)
    return Invalid("model: an ONNX model is run on the CPU; set needs.gpu to 0");
  CAIRN_ASSIGN_OR_RETURN(const at::Device device, StartRuntime(job.cpus(), job.gpus()));
  Scorer scorer(job);
  if (onnx_model) {
    CAIRN_ASSIGN_OR_RETURN(scorer.onnx_, OnnxModel::Open(*onnx_model, job.cpus()));
  } else if (checkpoint.value().ends_with(".onnx")) {
    return Invalid("checkpoint: this is an ONNX model; give it as `model`");
  } else {
    CAIRN_ASSIGN_OR_RETURN(scorer.model_,
                           Model::Load(*checkpoint, device, {.trust_code = trust_code}));
  }
  CAIRN_ASSIGN_OR_RETURN(scorer.dataset_, scorer.OpenData(scored, prefix));
  return scorer;
}

const Description& Scorer::description() const {
  return model_ ? model_->description() : onnx_->description();
}

absl::StatusOr<std::unique_ptr<data::Dataset>> Scorer::OpenData(const ScoredData& data,
                                                                const std::string& prefix) const {
  auto dataset = data.features ? OpenFeatures(*data.features) : OpenCorpus(data.corpus.value());
  const char* name = data.features ? "features" : "corpus";
  CAIRN_RETURN_IF_ERROR(WithContext(dataset.status(), prefix + name));
  return dataset;
}

absl::StatusOr<std::unique_ptr<data::Dataset>> Scorer::OpenFeatures(const fs::path& path) const {
  const data::InputType& input = description().input;
  // A checkpoint's front end is a step of its own, which features of its settings can replace.
  if (!input.front_end.empty() && (onnx_ || input.is_waveform() || !data::HoldsFrames(path)))
    return Invalid("this model has a front end, and reads audio; give it a `corpus` instead");
  CAIRN_ASSIGN_OR_RETURN(auto features, data::Dataset::Open(path));
  CAIRN_RETURN_IF_ERROR(input.CheckSame(features->type()));
  return features;
}

absl::StatusOr<std::unique_ptr<data::Dataset>> Scorer::OpenCorpus(const fs::path& path) const {
  CAIRN_ASSIGN_OR_RETURN(auto front_end, data::FrontEnd::ThatMakes(description().input));
  return data::Waveforms::Open(path, std::move(front_end), job_.cpus());
}

bool Scorer::gives_scores() const {
  return uses_ctc_output_ || description().loss_layout().adds_output_layer;
}

absl::Status Scorer::UseCtcOutput() {
  if (gives_scores()) return absl::OkStatus();
  uses_ctc_output_ = model_ ? model_->network().functions.contains(graph::kCtcOutput)
                            : onnx_->Has(graph::kCtcOutput);
  if (uses_ctc_output_) return absl::OkStatus();
  return Invalid(
      "this model was trained without CTC, so it has no scores for each frame; train on with CTC "
      "through `start_from`");
}

absl::Status Scorer::UsePrior(const ScoredData& data, double scale) {
  if (!data.features && !data.corpus && !data.scores) return absl::OkStatus();
  if (!gives_scores()) {
    return Invalid(
        "a prior is the mean of each frame's scores, but those of a model with the loss `",
        description().loss_name(),
        "` depend on the labels before; leave out the prior's parameters");
  }
  if (data.scores) {
    CAIRN_ASSIGN_OR_RETURN(const std::vector<float> prior,
                           recognition::ScaledPrior(*data.scores, scale, description().vocabulary,
                                                    std::ssize(description().OutputNames())));
    if (!prior.empty()) scaled_prior_ = at::tensor(prior);
    return absl::OkStatus();
  }
  CAIRN_ASSIGN_OR_RETURN(const auto dataset, OpenData(data, "prior_"));
  if (scale == 0) return absl::OkStatus();
  const at::Tensor sums = at::zeros({std::ssize(description().OutputNames())}, at::kDouble);
  CAIRN_RETURN_IF_ERROR(ForEachBatch(
      *dataset, /*shard=*/{}, nullptr, [&](const auto&, const auto&, const ModelOutput& output) {
        for (int64_t row = 0; row < std::ssize(output.lengths); ++row) {
          sums.add_(output.logits[row].narrow(0, 0, output.lengths[row]).exp().sum(0));
        }
        return absl::OkStatus();
      }));
  scaled_prior_ = sums.div(sums.sum()).clamp_min(1e-30).log().to(at::kFloat).mul(scale);
  return absl::OkStatus();
}

ModelOutput Scorer::Score(const data::Batch& batch) const {
  ModelOutput output = model_ ? model_->Apply(batch) : onnx_->Forward(batch);
  if (uses_ctc_output_) {
    output.logits = model_ ? model_->Call(graph::kCtcOutput, {output.logits})[0]
                           : onnx_->Call(graph::kCtcOutput, {output.logits})[0];
  }
  return ScoresOnHost(std::move(output), gives_scores());
}

absl::Status Scorer::ForEachBatch(const data::Dataset& dataset, Shard shard,
                                  const data::Targets* targets, const Visitor& visit) const {
  data::BatchPlan all = PlanScoring(dataset);
  data::BatchPlan plan;
  int64_t sequences = 0;
  for (int64_t i = shard.index; i < std::ssize(all); i += shard.count)
    sequences += std::ssize(plan.emplace_back(std::move(all[i])));
  data::Prefetcher<absl::StatusOr<data::Batch>> batches(
      plan.size(), /*threads=*/job_.gpus() > 0 ? std::clamp(dataset.reading_threads(), 2, 8) : 1,
      [&](size_t index) { return data::Loader(&dataset, targets).Load(plan[index]); });
  job::ProgressMeter meter(job_, "utterance", 0, sequences, "frames/s");
  Windows windows(description(), /*is_exported=*/onnx_ != nullptr,
                  [this](const data::Batch& batch) { return Score(batch); });
  int64_t done = 0;
  for (const std::vector<data::Piece>& pieces : plan) {
    CAIRN_ASSIGN_OR_RETURN(const data::Batch batch, batches.Next());
    const ModelOutput output = windows.Score(batch);
    for (int64_t row = 0; row < batch.size(); ++row) {
      if (!output.logits[row].narrow(0, 0, output.lengths[row]).isnan().any().item<bool>())
        continue;
      return Invalid("the model's output for '", batch.ids[row],
                     "' is NaN; the features or the checkpoint hold values that are not finite");
    }
    if (scaled_prior_.defined()) output.logits.sub_(scaled_prior_);
    CAIRN_RETURN_IF_ERROR(visit(pieces, batch, output));
    CAIRN_RETURN_IF_ERROR(meter.Advance(done += batch.size(), data::CountFrames(pieces)));
  }
  return absl::OkStatus();
}

}  // namespace cairn::train
