// What `recognize`, `align` and `forward` share: a model's outputs for some data, batch by batch.
#pragma once

#include <functional>

#include "worker/toolkit/job/job.h"
#include "worker/toolkit/train/model/onnx_model.h"

namespace cairn::train {

// The data to run a model on. One of the fields is set.
struct ScoredData {
  std::optional<std::string> features;
  std::optional<std::string> corpus;
  std::optional<std::string> scores;  // A `forward` job's, for a prior.
};

// The batches in which a model is applied. They are fixed, since a batch's size changes results by
// rounding.
data::BatchPlan PlanScoring(const data::Dataset& dataset);

// Brings an output onto the CPU, contiguous, as the searches read it. With `normalizes`, its logits
// become log probabilities first.
ModelOutput ScoresOnHost(ModelOutput output, bool normalizes);

class Scorer {
 public:
  // Gets a batch with its place in the dataset, and scores [sequence, time, output] on the CPU.
  using Visitor = std::function<absl::Status(const std::vector<data::Piece>&, const data::Batch&,
                                             const ModelOutput&)>;

  // Messages name the data's parameters with `prefix` ahead, as in "dev_features".
  static absl::StatusOr<Scorer> Open(job::Job& job, const std::optional<std::string>& checkpoint,
                                     const std::optional<std::string>& onnx_model,
                                     const ScoredData& scored, bool trust_code,
                                     const std::string& prefix = "");
  // From now on, a model that is only an encoder is scored by its output layer for CTC.
  absl::Status UseCtcOutput();
  // From now on, scores are divided by the outputs' mean on `data`, to the power `scale`.
  absl::Status UsePrior(const ScoredData& data, double scale);

  // From now on, only every `count`th batch is scored. Batches stay as they are, since their
  // make-up changes results by rounding.
  void KeepShard(int64_t index, int64_t count) { shard_ = {index, count}; }

  const Description& description() const;
  const Model* model() const { return model_.get(); }  // Null unless there is a checkpoint.
  const OnnxModel* exported() const { return onnx_.get(); }
  const data::Dataset& dataset() const { return *dataset_; }

  // The scores are log probabilities, less the scaled log prior. A model that is only an encoder
  // gives its frames as they are.
  absl::Status ForEachBatch(const data::Targets* targets, const Visitor& visit) const {
    return ForEachBatch(*dataset_, shard_, targets, visit);
  }

 private:
  struct Shard {
    int64_t index = 0;
    int64_t count = 1;
  };

  explicit Scorer(job::Job& job) : job_(job) {}

  // `prefix` is as for Open.
  absl::StatusOr<std::unique_ptr<data::Dataset>> OpenData(const ScoredData& data,
                                                          const std::string& prefix) const;
  absl::StatusOr<std::unique_ptr<data::Dataset>> OpenFeatures(const fs::path& path) const;
  absl::StatusOr<std::unique_ptr<data::Dataset>> OpenCorpus(const fs::path& path) const;
  bool gives_scores() const;
  ModelOutput Score(const data::Batch& batch) const;
  absl::Status ForEachBatch(const data::Dataset& dataset, Shard shard, const data::Targets* targets,
                            const Visitor& visit) const;

  job::Job& job_;
  std::unique_ptr<Model> model_;  // One of these two.
  std::unique_ptr<OnnxModel> onnx_;
  Shard shard_;
  std::unique_ptr<data::Dataset> dataset_;
  bool uses_ctc_output_ = false;
  at::Tensor scaled_prior_;
};

}  // namespace cairn::train
