// One update of the weights, and one batch of evaluation, in step with the other ranks.
#pragma once

#include <c10/core/Event.h>

#include <array>
#include <deque>

#include "worker/toolkit/train/bookkeeping/step_curves.h"
#include "worker/toolkit/train/learning/gradients.h"
#include "worker/toolkit/train/learning/problems.h"
#include "worker/toolkit/train/learning/replays.h"
#include "worker/toolkit/train/learning/weighing.h"
#include "worker/toolkit/train/losses/objective.h"
#include "worker/toolkit/train/optimizers/optimizer.h"

namespace cairn::train {

// Makes SIGTERM a request to stop, which the ranks then agree on through Totals::stopping.
void CatchTermination();
// Whether this rank has had that request.
bool IsAskedToStop();

struct Update {
  int64_t step = 1;  // Counts from 1 over the whole training.
  double learning_rate = 0;
  int64_t batches = 1;
  int64_t sequences = 0;  // In this rank's share of them.
  std::string place;      // For messages, as in "epoch 2, step 3 of 9".

  enum class Sharing {
    kGradients,  // Summed over the ranks.
    kNothing,    // The update is this rank's alone, and its totals count with the next kWeights.
    kWeights,    // The same, and then the ranks average their weights and moments.
  };
  Sharing sharing = Sharing::kGradients;
};

// An update only queues work on the device, which decides by itself whether to clip or skip it.
// What came of it is read a few updates later, when the device has long finished it.
class Learner {
 public:
  // The parameters, the model and the gang must outlive it.
  Learner(const params::Train& params, const Model& model, Gang& gang, int cpus);

  Objective& objective() { return *objective_; }
  Optimizer& optimizer() { return optimizer_; }
  // Why steps on a GPU are not replayed as graphs, or empty if they are.
  std::string_view why_no_replays() const;

  // `plan` is this rank's share. The feeder refers to the learner.
  std::unique_ptr<Feeder> Feed(const data::Loader& loader, const data::BatchPlan& plan,
                               bool training);

  absl::Status Start(const Update& update, Feeder& feeder);
  // Adds the totals of the updates that are old enough, or of all. Every rank gets the same.
  absl::Status Collect(bool all, Totals& sum, StepCurves* curves = nullptr);
  // Sets Totals::saving of the next update, on all ranks.
  void AskForSave() { wants_save_ = true; }

  // Between two averagings the ranks' weights differ, so a stop goes back to what was remembered.
  void Remember();
  void Recall();

  void StartEvaluation(int64_t step, int64_t epoch);
  absl::StatusOr<Totals> Evaluate(Feeder& feeder);

 private:
  // What the host must learn of a batch comes back in one tensor, its table. That has a column for
  // each of the batch's rows, and these rows. From kIsTooShort on, they are in the order of the
  // totals that they add up to.
  enum TableRow { kLength, kTime, kIsTooShort, kLoss, kUnits, kFirstNamed };

  struct Started {
    Update update;
    std::vector<data::Batch> batches;
    std::vector<int64_t> rows;   // Of each batch's table, if the objective has one count.
    size_t loss_count = 0;       // The names that were known by then.
    bool has_own_fault = false;  // Without tables: whether this rank's loss is not finite.
    // On the host once `arrival` has passed: the totals to count, the update's own totals, the
    // gradient's norm, and the batches' tables.
    at::Tensor report;
    std::optional<c10::Event> arrival;
  };

  static at::Tensor TableOf(const Measurement& measured);
  int64_t table_rows() const { return kFirstNamed + 2 * std::ssize(loss_names_); }
  void Seed(int64_t position) const;
  at::Tensor AddGradient(const DeviceBatch& batch, bool start_sums);
  // These two leave this rank's gradient of the update, and give its totals, added to `own`.
  absl::StatusOr<at::Tensor> AddBatches(Totals own, Feeder& feeder, Started& started,
                                        std::vector<at::Tensor>& tables);
  absl::StatusOr<at::Tensor> WeighBatches(Totals own, Feeder& feeder, Started& started);
  at::Tensor Apply(const Update& update, const at::Tensor& totals, const at::Tensor& old_buffers);
  at::Tensor Share(const Update& update, const at::Tensor& counted);
  at::Tensor NewTotals(Totals own);
  absl::StatusOr<Totals> Read(const Started& started, StepCurves* curves);
  // For dev data. The `suspects` are the sequences whose loss is not finite.
  Totals SumRows(const BatchInputs& inputs, const Measurement& measured,
                 std::vector<std::string>& suspects);
  // Checks the lengths, and warns of what was left out. Gives the rows whose loss is not finite.
  std::vector<int64_t> Inspect(const data::Batch& batch, const double* table, int64_t rows);

  const params::Train& params_;
  const Model& model_;
  Gang& gang_;
  const int cpus_;
  const std::unique_ptr<Objective> objective_;
  std::vector<std::string> loss_names_;  // In the order of the totals on the device.
  Optimizer optimizer_;
  Gradients gradients_;
  std::optional<Weighing> weighing_;  // Unless the objective has one count.
  std::optional<Replays> replays_;
  const bool bfloat16_;
  const bool skip_non_finite_;
  bool wants_save_ = false;
  std::deque<Started> started_;
  at::Tensor unshared_totals_;  // Of the updates since the last averaging.
  at::Tensor stop_vote_;
  std::array<at::Tensor, 3> remembered_;
  std::vector<int64_t> remembered_missed_;
  Warnings warnings_;
};

}  // namespace cairn::train
