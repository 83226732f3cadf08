// The `train` job's loop: epochs, updates and evaluation. It knows no loss, model or optimiser by
// name.
#include <chrono>
#include <csignal>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "worker/toolkit/job/late_epochs.h"
#include "worker/toolkit/job/progress_meter.h"
#include "worker/toolkit/train/bookkeeping/early_stopping.h"
#include "worker/toolkit/train/bookkeeping/schedule.h"
#include "worker/toolkit/train/bookkeeping/usage_meter.h"
#include "worker/toolkit/train/device/runtime.h"
#include "worker/toolkit/train/jobs/jobs.h"
#include "worker/toolkit/train/learning/evaluator.h"
#include "worker/toolkit/train/learning/learner.h"
#include "worker/toolkit/train/learning/saver.h"
#include "worker/toolkit/train/learning/start_from.h"
#include "worker/toolkit/train/learning/train_data.h"
#include "worker/toolkit/train/model/capture_folder.h"
#include "worker/toolkit/train/user_code/trust.h"

namespace cairn::train {
namespace {

using Clock = std::chrono::steady_clock;

Retention RetentionFrom(const params::Train& params) {
  Retention retention{.num_epochs = params.num_epochs,
                      .save_interval = params.save_interval,
                      .keep_last = params.keep_last,
                      .keep_best = params.keep_best};
  if (params.keep_epochs)
    retention.keep_epochs.emplace(params.keep_epochs->begin(), params.keep_epochs->end());
  return retention;
}

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

UsageMeter UsageMeterFor(const data::InputType& input, at::Device device) {
  std::optional<GpuProbes> gpu;
  if (!device.is_cpu())
    gpu = {CurrentGpu().card.uuid, [] { return CurrentGpu().accelerator.Memory().reserved; }};
  return {gpu, input.frame_seconds()};
}

class Trainer {
 public:
  Trainer(job::Job& job, const params::Train& params, const TrainData& data, Gang& gang,
          at::Device device)
      : job_(job),
        params_(params),
        data_(data),
        gang_(gang),
        model_(*data.description, data.network, device),
        learner_(params, model_, gang, job.cpus()),
        evaluator_(data, model_, learner_, gang, params,
                   [this] { return gang_.leads() ? meter_->Repeat() : absl::OkStatus(); }),
        usage_(UsageMeterFor(data.description->input, device)),
        curves_(job),
        saver_(job, model_, learner_.optimizer(), gang, RetentionFrom(params)) {}

  absl::Status Run() {
    // After a failure the gang is left at once, so that the other ranks need not wait for this
    // one's last save.
    const absl::Cleanup on_failure = [&] { gang_.Abandon(); };
    CAIRN_RETURN_IF_ERROR(evaluator_.Prepare());
    const std::vector<std::string> keys = evaluator_.Keys();
    CAIRN_ASSIGN_OR_RETURN(schedule_, Schedule::Create(params_, keys));
    std::optional<EarlyStopping> stopping;
    if (params_.early_stopping) {
      CAIRN_ASSIGN_OR_RETURN(stopping, EarlyStopping::Create(*params_.early_stopping, keys));
    }
    if (gang_.leads()) CAIRN_RETURN_IF_ERROR(Start());
    CAIRN_RETURN_IF_ERROR(saver_.FollowLeader(at_));
    CatchTermination();
    if (gang_.leads()) job::WarnOfLateEpochs(params_.keep_epochs, params_.num_epochs);
    std::string why_stopped;
    while (at_.epoch() <= params_.num_epochs) {
      if (stopping) why_stopped = stopping->Reason(at_.scores);
      if (!why_stopped.empty()) break;
      CAIRN_RETURN_IF_ERROR(RunEpoch());
    }
    if (gang_.leads() && !why_stopped.empty())
      absl::PrintF("stopped early after epoch %d: %s\n", at_.scores.size(), why_stopped);
    CAIRN_RETURN_IF_ERROR(saver_.Finish(at_, !why_stopped.empty()));
    gang_.Leave();
    return absl::OkStatus();
  }

 private:
  void IntroduceSets() const {
    double all_frames = 0;
    const auto frames_of = [](const DataSplit& set) {
      return set.weight * static_cast<double>(data::CountFrames(set.pieces));
    };
    for (const DataSplit& set : data_.train_sets) all_frames += frames_of(set);
    for (const DataSplit& set : data_.train_sets) {
      if (!params_.train_sets) break;
      absl::PrintF("%s: %d sequences of weight %g, which make %.1f%% of the frames\n", set.name,
                   set.dataset->size(), set.weight, 100 * frames_of(set) / all_frames);
    }
    if (params_.dev_sets.empty()) return;
    absl::PrintF("without a `key`, a schedule and early stopping watch %s\n", evaluator_.Keys()[0]);
  }

  void Introduce() const {
    int64_t weights = 0;
    for (const Model::Parameter& parameter : model_.trainable())
      weights += parameter.tensor.numel();
    const bool on_gpu = !model_.device().is_cpu();
    absl::PrintF("%d weights, %d labels, %d training sequences, on %d x %s\n", weights,
                 data_.description->vocabulary.size(), data_.train.dataset->size(), gang_.size(),
                 on_gpu ? CurrentGpu().card.name : absl::StrCat(job_.cpus(), " CPU threads"));
    if (data_.description->has_live_module()) {
      absl::PrintF("%s runs live in Python, not as a graph: %s\n", model_.Name(),
                   data_.description->live.at("reason").get<std::string>());
    }
    if (!on_gpu) return;
    const std::string_view reason = learner_.why_no_replays();
    absl::PrintF("%s; steps are %sreplayed as graphs%s%s\n",
                 params_.precision == params::Train::Precision::kBfloat16
                     ? "bfloat16, and TF32 for float32 products"
                     : "float32, without TF32",
                 reason.empty() ? "" : "not ", reason.empty() ? "" : ": ", reason);
  }

  absl::Status Start() {
    Introduce();
    IntroduceSets();
    if (data_.description->has_live_module()) NoteAsTrusted(data_.description->live);
    CAIRN_ASSIGN_OR_RETURN(const std::optional<Position> saved,
                           saver_.Resume(learner_.objective().LossNames().at(0)));
    if (!saved) {
      CAIRN_RETURN_IF_ERROR(model_.Initialize(params_.seed, *data_.train.dataset));
      if (!params_.start_from) return absl::OkStatus();
      return WithContext(
          StartFrom(params_.start_from->checkpoint, params_.start_from->except, model_),
          "start_from");
    }
    at_ = *saved;
    absl::PrintF("resuming after %d epochs and %d more steps\n", at_.scores.size(),
                 at_.step_in_epoch);
    for (int64_t done = 1; done < at_.epoch() && done <= params_.num_epochs; ++done)
      CAIRN_RETURN_IF_ERROR(ReportScores(done));
    return absl::OkStatus();
  }

  data::BatchPlan OwnShare(std::span<const std::vector<data::Piece>> plan) const {
    data::BatchPlan share;
    for (const auto& batch : plan)
      share.push_back(data::ShareOf(batch, gang_.rank(), gang_.size()));
    return share;
  }

  formats::EpochScores TrainingScores() {
    const Totals& totals = at_.totals;
    double left_out = totals.too_short + totals.in_skipped;
    for (const DataSplit& set : data_.train_sets)
      left_out += set.weight > 0 ? static_cast<double>(set.unaligned.size()) : 0;
    formats::EpochScores result{
        .learning_rate = at_.learning_rate,
        .scores = {{formats::kTrainLeftOut, left_out}},
        .meta = {{"epoch_num_train_steps", absl::StrCat(at_.step_in_epoch)},
                 {"global_train_step", absl::StrCat(at_.step - at_.step_in_epoch)},
                 {"global_train_step_end", absl::StrCat(at_.step)}}};
    AddLosses(learner_.objective(), "train_", totals, result.scores);
    if (totals.too_short > 0)
      result.meta["sequences_too_short"] = absl::StrFormat("%.0f", totals.too_short);
    if (totals.skipped > 0) result.meta["steps_skipped"] = absl::StrFormat("%.0f", totals.skipped);
    return result;
  }

  absl::Status RunEpoch() {
    const Clock::time_point start = Clock::now();
    const int64_t epoch = at_.epoch();
    CAIRN_RETURN_IF_ERROR(Learn());
    const double train_seconds = SecondsSince(start);
    const job::Usage usage = usage_.Measure();
    if (at_.totals.minimised.count == 0) {
      return Invalid("epoch ", epoch, " learnt nothing: ",
                     at_.totals.skipped > 0 ? "no step had a finite loss and gradient"
                     : learner_.objective().has_one_count()
                         ? "every sequence is too short for its labels; subsample less"
                         : "the step gave every loss a count of zero");
    }
    formats::EpochScores result = TrainingScores();
    const std::string state_before_dev = saver_.PythonState();
    if (!data_.dev_sets.empty()) CAIRN_RETURN_IF_ERROR(Evaluate(state_before_dev, result));
    at_.scores[epoch] = result;
    at_.step_in_epoch = 0;
    at_.totals = {};
    CAIRN_RETURN_IF_ERROR(saver_.Check(/*wait=*/true));
    if (gang_.leads()) CAIRN_RETURN_IF_ERROR(ReportScores(epoch));
    CAIRN_RETURN_IF_ERROR(saver_.SaveEpoch(at_, state_before_dev));
    last_save_ = Clock::now();
    if (!gang_.leads()) return absl::OkStatus();
    std::string line = absl::StrFormat("epoch %d/%d:", epoch, params_.num_epochs);
    for (const auto& [key, score] : result.scores) {
      const bool is_count = formats::CountsLeftOut(key);
      if (!is_count || score > 0)
        absl::StrAppendFormat(&line, " %s %.*f,", key, is_count ? 0 : 4, score);
    }
    absl::PrintF("%s learning rate %.3g; %.3f s training, %.3f s in all; %s\n", line,
                 *result.learning_rate, train_seconds, SecondsSince(start), UsageText(usage));
    return absl::OkStatus();
  }

  // Moves the position on to the update of these batches.
  Update NextUpdate(std::span<const std::vector<data::Piece>> batches, int64_t steps) {
    at_.learning_rate = schedule_->Rate(static_cast<double>(at_.step_in_epoch) / steps, ++at_.step);
    ++at_.step_in_epoch;
    int64_t sequences = 0;
    for (const auto& share : OwnShare(batches)) sequences += std::ssize(share);
    Update update{at_.step, at_.learning_rate, std::ssize(batches), sequences,
                  absl::StrCat("epoch ", at_.epoch(), ", step ", at_.step_in_epoch, " of ", steps)};
    if (averages_weights()) {
      const bool is_due =
          at_.step_in_epoch % *params_.average_every == 0 || at_.step_in_epoch == steps;
      update.sharing = is_due ? Update::Sharing::kWeights : Update::Sharing::kNothing;
    }
    return update;
  }

  bool averages_weights() const { return params_.average_every && gang_.size() > 1; }

  absl::Status Learn() {
    const int64_t epoch = at_.epoch(), accumulate = params_.accumulate_batches;
    const data::BatchPlan plan = data_.PlanEpoch(params_.seed, epoch);
    const int64_t steps = (std::ssize(plan) + accumulate - 1) / accumulate;
    std::span rest =
        std::span(plan).subspan(std::min(at_.step_in_epoch * accumulate, std::ssize(plan)));
    std::optional<data::Masking> masking;
    if (data_.spec_augment) masking = {*data_.spec_augment, params_.seed, epoch};
    const auto feeder =
        learner_.Feed(data_.TrainingLoader(masking), OwnShare(rest), /*training=*/true);
    schedule_->StartEpoch(epoch, at_.scores);
    curves_.StartEpoch(steps);
    const auto progress = [&] {
      return epoch - 1 + static_cast<double>(at_.step_in_epoch) / steps;
    };
    if (!meter_) meter_.emplace(job_, "epoch", progress(), params_.num_epochs, "frames/s");
    usage_.Restart();

    Position shared;  // Where the ranks last had the same weights.
    std::string shared_state;
    bool is_shared = true;
    while (!rest.empty() && at_.totals.stopping == 0) {
      if (is_shared && at_.totals.saving > 0) CAIRN_RETURN_IF_ERROR(SaveByTheClock());
      if (is_shared && averages_weights()) {
        shared = {{}, at_.step, at_.step_in_epoch, at_.learning_rate};
        shared_state = saver_.PythonState();
        learner_.Remember();
      }
      const auto batches = rest.first(std::min(accumulate, std::ssize(rest)));
      rest = rest.subspan(batches.size());
      const Update update = NextUpdate(batches, steps);
      is_shared = update.sharing != Update::Sharing::kNothing;
      learner_.objective().SetPosition(at_.step, epoch);
      CAIRN_RETURN_IF_ERROR(learner_.Start(update, *feeder));
      CAIRN_RETURN_IF_ERROR(Collect(/*all=*/rest.empty()));
      int64_t frames = 0;
      for (const auto& batch : batches) frames += data::CountFrames(batch);
      usage_.AddStep(frames, feeder->TakeSecondsWaited());
      if (gang_.leads()) CAIRN_RETURN_IF_ERROR(ReportProgress(progress(), frames));
    }
    CAIRN_RETURN_IF_ERROR(Collect(/*all=*/true));
    if (at_.totals.stopping == 0) return absl::OkStatus();
    if (is_shared) return Stop(saver_.PythonState());
    at_ = {at_.scores, shared.step, shared.step_in_epoch, shared.learning_rate, at_.totals};
    learner_.Recall();
    return Stop(shared_state);
  }

  absl::Status Collect(bool all) {
    return learner_.Collect(all, at_.totals, gang_.leads() ? &curves_ : nullptr);
  }

  absl::Status SaveByTheClock() {
    CAIRN_RETURN_IF_ERROR(Collect(/*all=*/true));
    at_.totals.saving = 0;
    CAIRN_RETURN_IF_ERROR(saver_.SaveWithinEpoch(at_, saver_.PythonState()));
    last_save_ = Clock::now();
    return absl::OkStatus();
  }

  // A save that has failed is noticed here too, so that no further epoch is trained in vain.
  absl::Status ReportProgress(double epochs, int64_t frames) {
    CAIRN_RETURN_IF_ERROR(saver_.Check(/*wait=*/false));
    if (SecondsSince(last_save_) >= 60 * params_.save_minutes) {
      learner_.AskForSave();
      last_save_ = Clock::now();
    }
    return meter_->Advance(epochs, frames, [&] { return usage_.Measure(); });
  }

  absl::Status Evaluate(const std::string& earlier_state, formats::EpochScores& result) {
    gang_.Broadcast(model_.buffers());  // The running statistics that will be saved.
    // A live module may change its buffers in evaluation too. After a stop the evaluation is done
    // again from its start, so they are then put back.
    const at::Tensor earlier_buffers = model_.changing_buffers().clone();
    absl::StatusOr<bool> is_complete;
    learner_.optimizer().WithAveragedWeights(
        [&] { is_complete = evaluator_.Evaluate(at_.step, at_.epoch(), result.scores); });
    if (!is_complete.ok() || *is_complete) return is_complete.status();
    model_.changing_buffers().copy_(earlier_buffers);
    return Stop(earlier_state);
  }

  // Returns only if saving fails.
  absl::Status Stop(const std::string& python_state) {
    CAIRN_RETURN_IF_ERROR(saver_.SaveWithinEpoch(at_, python_state));
    CAIRN_RETURN_IF_ERROR(saver_.Check(/*wait=*/true));
    if (gang_.leads()) {
      absl::PrintF("stopped by SIGTERM; saved epoch %d after step %d\n", at_.epoch(),
                   at_.step_in_epoch);
    }
    gang_.Leave();  // A rank that left early could get the leader killed while it saves.
    std::signal(SIGTERM, SIG_DFL);
    std::raise(SIGTERM);
    return absl::AbortedError("stopped by SIGTERM");
  }

  absl::Status ReportScores(int64_t done) {
    std::map<std::string, double> values = at_.scores.at(done).scores;
    values["learning_rate"] = at_.scores.at(done).learning_rate.value_or(0);
    return job_.ReportMetrics(done, values);
  }

  job::Job& job_;
  const params::Train& params_;
  const TrainData& data_;
  Gang& gang_;
  Model model_;
  Learner learner_;
  Evaluator evaluator_;
  UsageMeter usage_;
  StepCurves curves_;
  std::optional<Schedule> schedule_;
  std::optional<job::ProgressMeter> meter_;
  Position at_;
  Clock::time_point last_save_ = Clock::now();
  Saver saver_;  // Last, since destroying it waits for the save.
};

}  // namespace

absl::Status RunTrain(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::Train>());
  if (std::holds_alternative<params::PythonOptimizer>(params.optimizer) ||
      (params.model.captured && RunsLive(*params.model.captured))) {
    CAIRN_RETURN_IF_ERROR(EnterPython());
  }
  CAIRN_ASSIGN_OR_RETURN(const Rendezvous rendezvous, Rendezvous::FromEnvironment());
  CAIRN_ASSIGN_OR_RETURN(const at::Device device, StartRuntime(job.cpus(), job.gpus(), rendezvous));
  const auto end_at_once = [&job](const std::string& message) {
    SavingMutex().lock();
    std::_Exit(job.Fail(message));
  };
  // The ranks connect before they open the data, so that a rank that cannot read its data takes the
  // others down instead of keeping them waiting.
  CAIRN_ASSIGN_OR_RETURN(const auto gang, Gang::Join(rendezvous, device, end_at_once));
  CAIRN_ASSIGN_OR_RETURN(const auto data, TrainData::Open(params, job.cpus()));
  return Trainer(job, params, *data, *gang, device).Run();
}

}  // namespace cairn::train
