// The jobs that apply a trained model to features.
#include <ATen/ops/zeros.h>

#include <functional>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "storage/formats/hdf.h"
#include "worker/job/progress_meter.h"
#include "worker/train/jobs.h"
#include "worker/train/losses/loss_type.h"
#include "worker/train/onnx_model.h"
#include "worker/train/paths.h"
#include "worker/train/runtime.h"

namespace cairn::train {
namespace {

// Fixed, since a batch's size changes results by rounding.
constexpr data::BatchOptions kBatching = {.max_sequences = 64, .max_frames = 20'000};

// A model, and the features that it is applied to.
class Scorer {
 public:
  // Gets a batch with its place in the dataset, and scores [sequence, time, output] on the CPU.
  using Visitor = std::function<absl::Status(const std::vector<data::Piece>&, const data::Batch&,
                                             const ModelOutput&)>;

  static absl::StatusOr<Scorer> Open(job::Job& job) {
    const Json& params = job.params();
    Scorer scorer(job);
    CAIRN_RETURN_IF_ERROR(scorer.OpenModel());
    CAIRN_ASSIGN_OR_RETURN(scorer.features_, scorer.OpenFeatures("features"));
    if (!params.at("prior_features").is_null()) {
      CAIRN_ASSIGN_OR_RETURN(const auto features, scorer.OpenFeatures("prior_features"));
      if (params.at("prior_scale") == 0) return scorer;
      CAIRN_ASSIGN_OR_RETURN(const at::Tensor prior, scorer.LogPrior(*features));
      scorer.scaled_prior_ = prior.mul(params.at("prior_scale").get<double>());
    }
    return scorer;
  }

  const Description& description() const {
    return model_ ? model_->description() : onnx_->description();
  }
  const Model* model() const { return model_.get(); }
  const data::Dataset& features() const { return *features_; }

  // The scores are log probabilities, less the scaled log prior.
  absl::Status ForEachBatch(const data::Targets* targets, const Visitor& visit) const {
    return ForEachBatch(*features_, targets, visit);
  }

 private:
  explicit Scorer(job::Job& job) : job_(job) {}

  absl::Status OpenModel() {
    const Json& checkpoint = job_.params().at("checkpoint");
    if (checkpoint.is_null() && job_.gpus() > 0) {
      return Invalid("model: an ONNX model is run on the CPU; set needs.gpu to 0");
    }
    CAIRN_ASSIGN_OR_RETURN(const at::Device device, StartRuntime(job_.cpus(), job_.gpus()));
    if (checkpoint.is_null()) {
      const std::string path = job_.params().at("model");
      CAIRN_ASSIGN_OR_RETURN(onnx_, OnnxModel::Open(path, job_.cpus()));
    } else if (checkpoint.get<std::string>().ends_with(".onnx")) {
      return Invalid("checkpoint: this is an ONNX model; give it as `model`");
    } else {
      CAIRN_ASSIGN_OR_RETURN(model_, Model::Load(checkpoint.get<std::string>(), device));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<data::Dataset>> OpenFeatures(const char* name) const {
    CAIRN_ASSIGN_OR_RETURN(auto features,
                           data::Dataset::Open(job_.params().at(name).get<std::string>()));
    CAIRN_RETURN_IF_ERROR(WithContext(description().input.CheckSame(features->type()), name));
    return features;
  }

  absl::Status ForEachBatch(const data::Dataset& features, const data::Targets* targets,
                            const Visitor& visit) const {
    const data::BatchPlan plan = data::PlanByLength(data::WholeSequences(features), kBatching);
    data::Prefetcher<absl::StatusOr<data::Batch>> batches(
        plan.size(), /*threads=*/job_.gpus() > 0 ? 2 : 1,
        [&](size_t index) { return data::Loader(&features, targets).Load(plan[index]); });
    job::ProgressMeter meter(job_, "utterance", 0, features.size(), "frames/s");
    int64_t done = 0;
    for (const std::vector<data::Piece>& pieces : plan) {
      CAIRN_ASSIGN_OR_RETURN(const data::Batch batch, batches.Next());
      ModelOutput output = model_ ? model_->Apply(batch) : onnx_->Forward(batch);
      output.logits = output.logits.log_softmax(2).cpu().contiguous();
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

  // Of each output's mean probability over all frames.
  absl::StatusOr<at::Tensor> LogPrior(const data::Dataset& features) const {
    const at::Tensor sums = at::zeros({std::ssize(description().OutputNames())}, at::kDouble);
    CAIRN_RETURN_IF_ERROR(
        ForEachBatch(features, nullptr, [&](const auto&, const auto&, const ModelOutput& output) {
          for (int64_t row = 0; row < std::ssize(output.lengths); ++row) {
            sums.add_(output.logits[row].narrow(0, 0, output.lengths[row]).exp().sum(0));
          }
          return absl::OkStatus();
        }));
    return sums.div(sums.sum()).clamp_min(1e-30).log().to(at::kFloat);
  }

  job::Job& job_;
  std::unique_ptr<Model> model_;  // One of these two.
  std::unique_ptr<OnnxModel> onnx_;
  std::unique_ptr<data::Dataset> features_;
  at::Tensor scaled_prior_;
};

}  // namespace

absl::Status RunRecognize(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const Scorer scorer, Scorer::Open(job));
  const Description& description = scorer.description();
  if (description.loss_type().search == nullptr) {
    return Invalid("recognition needs a model trained with the loss `ctc`, and this one's is `",
                   description.loss_name(), "`; train on with ctc through `start_from`");
  }
  const Json& search = job.params().at("search");
  std::vector<std::string> lines(scorer.features().size());
  CAIRN_RETURN_IF_ERROR(scorer.ForEachBatch(
      nullptr, [&](const auto& pieces, const data::Batch& batch, const ModelOutput& output) {
        const std::vector<std::vector<int32_t>> found =
            description.loss_type().search({description, scorer.model(), output, search});
        for (int64_t row = 0; row < batch.size(); ++row) {
          const Json line = {{"id", batch.ids[row]},
                             {"text", description.vocabulary.Decode(found[row])}};
          lines[pieces[row].sequence] =
              line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
        }
        return absl::OkStatus();
      }));
  absl::PrintF("recognised %d utterances\n", lines.size());
  return WriteFileAtomically("hypotheses.jsonl", absl::StrJoin(lines, ""));
}

absl::Status RunAlign(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const Scorer scorer, Scorer::Open(job));
  const Description& description = scorer.description();
  if (description.loss_type().topology == nullptr) {
    return Invalid(
        "aligning needs a model trained with the loss `ctc` or `full_sum`, which says how its "
        "outputs spell labels");
  }
  data::Targets targets(description.vocabulary);
  if (description.vocabulary.ToJson()["type"] == "classes") {
    CAIRN_ASSIGN_OR_RETURN(
        targets, data::Targets::FromClasses(scorer.features(), job.params().at("stream"), {}));
    if (targets.class_names() != description.vocabulary.labels())
      return Invalid("features: its classes are not the model's");
  } else if (job.params().at("stream") != "classes") {
    return Invalid("stream: this model's labels come from the transcripts; leave it out");
  }
  CAIRN_ASSIGN_OR_RETURN(const auto file, formats::HdfClassWriter::Create(
                                              "alignments.hdf", description.OutputNames()));
  const Topology topology = description.loss_type().topology(description);
  int64_t left_out = 0;
  CAIRN_RETURN_IF_ERROR(scorer.ForEachBatch(
      &targets, [&](const auto&, const data::Batch& batch, const ModelOutput& output) {
        if (!batch.unknown_labels.empty()) {
          return Invalid(
              "a transcript has '", batch.unknown_labels[0],
              "', for which the model has no output; exclude such utterances from the corpus");
        }
        const std::vector<std::vector<int32_t>> paths = BestPaths(topology, output, batch);
        for (int64_t row = 0; row < batch.size(); ++row) {
          if (!paths[row].empty()) {
            CAIRN_RETURN_IF_ERROR(file->Add(batch.ids[row], paths[row]));
            continue;
          }
          ++left_out;
          absl::PrintF("warning: '%s' is left out: no path of %d frames spells its %d labels\n",
                       batch.ids[row], output.lengths[row], batch.targets[row].size());
        }
        return absl::OkStatus();
      }));
  if (left_out == scorer.features().size())
    return Invalid("every utterance is too short for its labels");
  CAIRN_RETURN_IF_ERROR(file->Commit());
  return job.ReportValue("left_out", left_out);
}

}  // namespace cairn::train
