// The `train` job: epochs, evaluation, saving and resuming.
#include <chrono>
#include <csignal>
#include <future>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "worker/job/late_epochs.h"
#include "worker/job/progress_meter.h"
#include "worker/train/jobs.h"
#include "worker/train/learner.h"
#include "worker/train/races.h"
#include "worker/train/run_folder.h"
#include "worker/train/runtime.h"
#include "worker/train/schedule.h"
#include "worker/train/start_from.h"
#include "worker/train/train_data.h"
#include "worker/train/usage_meter.h"

namespace cairn::train {
namespace {

using Clock = std::chrono::steady_clock;
using formats::PyValue;

constexpr char kPositionKey[] = "cairn_position";
constexpr int kPositionFormat = 1;
// Which kernels won their races, for each rank. Only a training that has been on a GPU has it.
constexpr char kRacesKey[] = "cairn_races";

// Held while files are written, so that the death of another rank does not cut a save short.
std::mutex saving;

// With the weights, the moments and the scores, this is all the state there is: everything random
// is drawn afresh from the seed and these counters.
struct Position {
  int format = kPositionFormat;
  int64_t step = 0;           // Updates so far.
  int64_t step_in_epoch = 0;  // Those of them in the epoch that is not complete yet.
  double learning_rate = 0;   // Of the last one.
  double loss = 0;            // This epoch's Totals.
  double units = 0;
  double too_short = 0;
  double skipped = 0;
  double in_skipped = 0;
  std::map<std::string, LossSum> losses;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Position, format, step, step_in_epoch,
                                                learning_rate, loss, units, too_short, skipped,
                                                in_skipped, losses)

Retention RetentionFrom(const Json& params) {
  return {.num_epochs = params.at("num_epochs"),
          .save_interval = params.at("save_interval"),
          .keep_epochs = Optional<std::set<int64_t>>(params.at("keep_epochs")),
          .keep_last = params.at("keep_last"),
          .keep_best = params.at("keep_best")};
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
  Trainer(job::Job& job, const TrainData& data, Gang& gang, at::Device device)
      : job_(job),
        params_(job.params()),
        data_(data),
        gang_(gang),
        model_(*data.description, data.network, device),
        learner_(params_, model_, gang, job.cpus()),
        usage_(UsageMeterFor(data.description->input, device)),
        folder_(job, RetentionFrom(params_)),
        num_epochs_(params_.at("num_epochs")),
        seed_(params_.at("seed")) {}

  absl::Status Run() {
    // At once, so that the other ranks need not wait for this one's last save.
    const absl::Cleanup on_failure = [&] { gang_.Abandon(); };
    CAIRN_ASSIGN_OR_RETURN(schedule_, Schedule::Create(params_, ScoreKeys()));
    if (gang_.leads()) CAIRN_RETURN_IF_ERROR(Start());
    CAIRN_RETURN_IF_ERROR(FollowLeader());
    CatchTermination();
    if (gang_.leads()) job::WarnOfLateEpochs(params_);
    while (epoch() <= num_epochs_) CAIRN_RETURN_IF_ERROR(RunEpoch());
    CAIRN_RETURN_IF_ERROR(FinishSaving());
    if (gang_.leads()) CAIRN_RETURN_IF_ERROR(folder_.Finish(scores_));
    gang_.Leave();
    return absl::OkStatus();
  }

 private:
  int64_t epoch() const { return std::ssize(scores_) + 1; }  // The one that is not complete yet.

  std::vector<std::string> ScoreKeys() {
    const Objective& objective = learner_.objective();
    std::vector<std::string> keys;
    if (data_.dev.dataset) {
      for (const std::string& name : objective.LossNames()) keys.push_back("dev_loss_" + name);
      if (!objective.ErrorName().empty()) keys.push_back("dev_error_" + objective.ErrorName());
    }
    for (const std::string& name : objective.LossNames()) keys.push_back("train_loss_" + name);
    return keys;
  }

  bool on_gpu() const { return !model_.device().is_cpu(); }

  void DescribeGpuSteps() const {
    const std::string_view reason = learner_.why_no_replays();
    absl::PrintF("%s; steps are %sreplayed as graphs%s%s\n",
                 params_.at("precision") == "bfloat16" ? "bfloat16, and TF32 for float32 products"
                                                       : "float32, without TF32",
                 reason.empty() ? "" : "not ", reason.empty() ? "" : ": ", reason);
  }

  absl::Status Start() {
    int64_t weights = 0;
    for (const Model::Parameter& parameter : model_.trainable())
      weights += parameter.tensor.numel();
    absl::PrintF("%d weights, %d labels, %d training sequences, on %d x %s\n", weights,
                 data_.description->vocabulary.size(), data_.train.dataset->size(), gang_.size(),
                 on_gpu() ? CurrentGpu().card.name : absl::StrCat(job_.cpus(), " CPU threads"));
    if (on_gpu()) DescribeGpuSteps();
    CAIRN_ASSIGN_OR_RETURN(const std::optional<Snapshot> snapshot, folder_.Restore());
    if (snapshot)
      return WithContext(Resume(*snapshot), "cannot resume from " + snapshot->weights.native());
    CAIRN_RETURN_IF_ERROR(model_.Initialize(seed_, *data_.train.dataset));
    const Json& start = params_.at("start_from");
    if (start.is_null()) return absl::OkStatus();
    return WithContext(
        StartFrom(start.at("checkpoint").get<std::string>(), start.at("except"), model_),
        "start_from");
  }

  absl::Status Resume(const Snapshot& snapshot) {
    CAIRN_ASSIGN_OR_RETURN(const auto weights, formats::TorchCheckpoint::Open(snapshot.weights));
    CAIRN_ASSIGN_OR_RETURN(const Description saved, Description::Of(*weights));
    if (saved.OutputNames() != data_.description->OutputNames())
      return Invalid("it has other labels");
    CAIRN_RETURN_IF_ERROR(saved.input.CheckSame(data_.description->input));
    CAIRN_RETURN_IF_ERROR(model_.LoadWeights(*weights));
    CAIRN_ASSIGN_OR_RETURN(const auto optimizer,
                           formats::TorchCheckpoint::Open(snapshot.optimizer));
    CAIRN_RETURN_IF_ERROR(learner_.optimizer().LoadState(*optimizer));
    const PyValue* position = optimizer->root().Find(kPositionKey);
    if (position == nullptr || Json::parse(position->text).at("format") != kPositionFormat) {
      return Invalid("it was saved by another trainer, or by a later version of cairn");
    }
    position_ = Json::parse(position->text);
    // Release 0.1 had one loss, and did not store its name.
    position_.losses.try_emplace(learner_.objective().LossNames().at(0), position_.loss,
                                 position_.units);
    if (const PyValue* races = optimizer->root().Find(kRacesKey)) races_ = Json::parse(races->text);
    scores_ = snapshot.scores;
    absl::PrintF("resuming after %d epochs and %d more steps\n", scores_.size(),
                 position_.step_in_epoch);
    for (int64_t done = 1; done < epoch() && done <= num_epochs_; ++done) {
      CAIRN_RETURN_IF_ERROR(ReportScores(done));
    }
    return absl::OkStatus();
  }

  // Only the leader has files, so the others get their start from it.
  absl::Status FollowLeader() {
    std::string position = Json(position_).dump();
    std::string scores = formats::FormatLearningRates(scores_);
    std::string races = races_.dump();
    gang_.Broadcast(position);
    gang_.Broadcast(races);
    gang_.Broadcast(scores);
    gang_.Broadcast(model_.parameters());
    gang_.Broadcast(model_.buffers());
    gang_.Broadcast(learner_.optimizer().moments());
    position_ = Json::parse(position);
    races_ = Json::parse(races);
    if (gang_.rank() < std::ssize(races_)) races_[gang_.rank()].get_to(RaceResults());
    CAIRN_ASSIGN_OR_RETURN(scores_, formats::ParseLearningRates(scores));
    return absl::OkStatus();
  }

  data::BatchPlan OwnShare(std::span<const std::vector<data::Piece>> plan) const {
    data::BatchPlan share;
    for (const auto& batch : plan)
      share.push_back(data::ShareOf(batch, gang_.rank(), gang_.size()));
    return share;
  }

  absl::Status RunEpoch() {
    const Clock::time_point start = Clock::now();
    CAIRN_RETURN_IF_ERROR(Learn());
    const double train_seconds = SecondsSince(start);
    const job::Usage usage = usage_.Measure();
    if (position_.units == 0) {
      return Invalid("epoch ", epoch(), " learnt nothing: ",
                     position_.skipped > 0
                         ? "no step had a finite loss and gradient"
                         : "every sequence is too short for its labels; subsample less");
    }
    formats::EpochScores result{
        .learning_rate = position_.learning_rate,
        .scores = {{formats::kTrainLeftOut, position_.too_short + position_.in_skipped +
                                                static_cast<double>(data_.train.unaligned.size())}},
        .meta = {{"epoch_num_train_steps", absl::StrCat(position_.step_in_epoch)},
                 {"global_train_step", absl::StrCat(position_.step - position_.step_in_epoch)},
                 {"global_train_step_end", absl::StrCat(position_.step)}}};
    for (const auto& [name, sum] : position_.losses)
      result.scores["train_loss_" + name] = sum.total / sum.count;
    if (position_.too_short > 0)
      result.meta["sequences_too_short"] = absl::StrFormat("%.0f", position_.too_short);
    if (position_.skipped > 0)
      result.meta["steps_skipped"] = absl::StrFormat("%.0f", position_.skipped);
    if (data_.dev.dataset) {
      CAIRN_ASSIGN_OR_RETURN(const Totals dev, Evaluate());
      for (const auto& [name, sum] : dev.losses)
        result.scores["dev_loss_" + name] = sum.total / sum.count;
      if (const std::string name = learner_.objective().ErrorName(); !name.empty())
        result.scores["dev_error_" + name] = dev.errors / dev.error_units;
      result.scores[formats::kDevLeftOut] =
          dev.too_short + dev.skipped + static_cast<double>(data_.dev.unaligned.size());
    }
    const int64_t done = epoch();
    scores_[done] = result;
    position_ = {.step = position_.step, .learning_rate = position_.learning_rate};
    GatherRaces();
    if (!gang_.leads()) return absl::OkStatus();

    CAIRN_RETURN_IF_ERROR(FinishSaving());
    CAIRN_RETURN_IF_ERROR(ReportScores(done));
    save_ = std::async(std::launch::async, [this, scores = scores_, write = TakeSnapshot()] {
      const std::scoped_lock lock(saving);
      return folder_.SaveEpoch(scores, write);
    });
    std::string line = absl::StrFormat("epoch %d/%d:", done, num_epochs_);
    for (const auto& [key, score] : result.scores) {
      const bool is_count = key == formats::kTrainLeftOut || key == formats::kDevLeftOut;
      if (!is_count || score > 0)
        absl::StrAppendFormat(&line, " %s %.*f,", key, is_count ? 0 : 4, score);
    }
    absl::PrintF("%s learning rate %.3g; %.3f s training, %.3f s in all; %s\n", line,
                 *result.learning_rate, train_seconds, SecondsSince(start), UsageText(usage));
    return absl::OkStatus();
  }

  absl::Status Learn() {
    const data::BatchPlan plan = data_.PlanEpoch(seed_, epoch());
    const int64_t accumulate = params_.at("accumulate_batches");
    const int64_t steps = (std::ssize(plan) + accumulate - 1) / accumulate;
    const int64_t average_every =
        gang_.size() == 1 ? 0 : Optional<int64_t>(params_.at("average_every")).value_or(0);
    std::span rest =
        std::span(plan).subspan(std::min(position_.step_in_epoch * accumulate, std::ssize(plan)));
    std::optional<data::Masking> masking;
    if (data_.spec_augment) masking = {*data_.spec_augment, seed_, epoch()};
    const auto feeder = learner_.Feed({data_.train.dataset.get(), &*data_.train.targets, masking},
                                      OwnShare(rest), /*training=*/true);
    schedule_->StartEpoch(epoch(), scores_);
    const auto fraction = [&] { return static_cast<double>(position_.step_in_epoch) / steps; };
    if (!meter_) meter_.emplace(job_, "epoch", epoch() - 1 + fraction(), num_epochs_, "frames/s");
    usage_.Restart();

    Totals totals{.skipped = position_.skipped,
                  .in_skipped = position_.in_skipped,
                  .too_short = position_.too_short,
                  .minimised = {position_.loss, position_.units},
                  .losses = position_.losses};
    Position shared = position_;  // Where the ranks last had the same weights.
    Update update;
    while (!rest.empty() && totals.stopping == 0) {
      if (average_every > 0 && update.sharing != Update::Sharing::kNothing) {
        shared = position_;
        learner_.Remember();
      }
      const auto batches = rest.first(std::min(accumulate, std::ssize(rest)));
      rest = rest.subspan(batches.size());
      position_.learning_rate = schedule_->Rate(fraction(), ++position_.step);
      ++position_.step_in_epoch;
      int64_t sequences = 0;
      for (const auto& share : OwnShare(batches)) sequences += std::ssize(share);
      update = {position_.step, position_.learning_rate, std::ssize(batches), sequences,
                absl::StrCat("epoch ", epoch(), ", step ", position_.step_in_epoch, " of ", steps)};
      if (average_every > 0) {
        const bool averages = position_.step_in_epoch % average_every == 0 || rest.empty();
        update.sharing = averages ? Update::Sharing::kWeights : Update::Sharing::kNothing;
      }
      learner_.objective().SetPosition(position_.step, epoch());
      CAIRN_RETURN_IF_ERROR(learner_.Start(update, *feeder));
      CAIRN_RETURN_IF_ERROR(learner_.Collect(/*all=*/rest.empty(), totals));
      int64_t frames = 0;
      for (const auto& batch : batches) frames += data::CountFrames(batch);
      usage_.AddStep(frames, feeder->TakeSecondsWaited());
      if (gang_.leads()) CAIRN_RETURN_IF_ERROR(ReportProgress(epoch() - 1 + fraction(), frames));
    }
    CAIRN_RETURN_IF_ERROR(learner_.Collect(/*all=*/true, totals));
    if (update.sharing == Update::Sharing::kNothing) {
      position_ = shared;
      learner_.Recall();
    }
    position_.loss = totals.minimised.total;
    position_.units = totals.minimised.count;
    position_.losses = totals.losses;
    position_.too_short = totals.too_short;
    position_.skipped = totals.skipped;
    position_.in_skipped = totals.in_skipped;
    return totals.stopping > 0 ? Stop() : absl::OkStatus();
  }

  // A save that has failed is noticed here too, so that no further epoch is trained in vain.
  absl::Status ReportProgress(double epochs, int64_t frames) {
    if (save_.valid() && save_.wait_for(Clock::duration()) == std::future_status::ready)
      CAIRN_RETURN_IF_ERROR(FinishSaving());
    return meter_->Advance(epochs, frames, [&] { return usage_.Measure(); });
  }

  absl::StatusOr<Totals> Evaluate() {
    gang_.Broadcast(model_.buffers());  // The running statistics that will be saved.
    const auto feeder = learner_.Feed(
        {data_.dev.dataset.get(), &*data_.dev.targets},
        OwnShare(data::PlanByLength(data_.dev.pieces, data_.batching)), /*training=*/false);
    learner_.objective().SetPosition(position_.step, epoch());
    Totals totals;
    const int64_t subsampling = data_.network.subsampling;
    for (const data::Piece& piece : data_.dev.unaligned) {
      const int64_t outputs = (piece.frames + subsampling - 1) / subsampling;
      totals.errors = totals.error_units += static_cast<double>(outputs);
    }
    while (!feeder->done()) {
      const absl::StatusOr<Totals> batch = learner_.Evaluate(*feeder);
      CAIRN_RETURN_IF_ERROR(WithContext(batch.status(), absl::StrCat("epoch ", epoch(), ", dev")));
      if (batch->stopping > 0) return Stop();
      totals += *batch;
    }
    if (totals.minimised.count > 0 || totals.skipped > 0) return totals;
    return Invalid("dev: every sequence is too short for its labels; subsample less");
  }

  // Returns only if saving fails.
  absl::Status Stop() {
    GatherRaces();
    if (gang_.leads()) {
      CAIRN_RETURN_IF_ERROR(FinishSaving());
      const std::scoped_lock lock(saving);
      CAIRN_RETURN_IF_ERROR(folder_.SaveInterruption(scores_, TakeSnapshot()));
      absl::PrintF("stopped by SIGTERM; saved epoch %d after step %d\n", epoch(),
                   position_.step_in_epoch);
    }
    gang_.Leave();  // A rank that left early could get the leader killed while it saves.
    std::signal(SIGTERM, SIG_DFL);
    std::raise(SIGTERM);
    return absl::AbortedError("stopped by SIGTERM");
  }

  absl::Status ReportScores(int64_t done) {
    std::map<std::string, double> values = scores_.at(done).scores;
    values["learning_rate"] = scores_.at(done).learning_rate.value_or(0);
    return job_.ReportMetrics(done, values);
  }

  void GatherRaces() {
    if (!on_gpu()) return;
    races_ = Json::array();
    for (const std::string& text : gang_.Gather(Json(RaceResults()).dump()))
      races_.push_back(Json::parse(text));
  }

  absl::Status FinishSaving() { return save_.valid() ? save_.get() : absl::OkStatus(); }

  // What it returns has copies of the weights and moments, and needs nothing else of the trainer.
  RunFolder::Writer TakeSnapshot() {
    TensorTable weights, moments;
    PyValue model = PyValue::Dict(
        {{"model", model_.StateDict(weights)},
         {formats::kModelDescriptionKey, PyValue::String(data_.description->ToText())}});
    PyValue state = learner_.optimizer().State(position_.step, position_.learning_rate, moments);
    state.Set(kPositionKey, PyValue::String(Json(position_).dump()));
    if (!races_.empty()) state.Set(kRacesKey, PyValue::String(races_.dump()));
    for (PyValue* root : {&model, &state}) {
      root->Set("epoch", PyValue::Int(std::ssize(scores_)));
      root->Set("step", PyValue::Int(position_.step));
      root->Set("effective_learning_rate", PyValue::Float(position_.learning_rate));
    }
    return [=](const fs::path& weights_file, const fs::path& optimizer_file) {
      CAIRN_RETURN_IF_ERROR(weights.Write(weights_file, model));
      return moments.Write(optimizer_file, state);
    };
  }

  job::Job& job_;
  const Json& params_;
  const TrainData& data_;
  Gang& gang_;
  Model model_;
  Learner learner_;
  UsageMeter usage_;
  RunFolder folder_;  // Not to be touched while save_ runs.
  const int64_t num_epochs_;
  const int64_t seed_;
  std::optional<Schedule> schedule_;
  std::optional<job::ProgressMeter> meter_;
  Position position_;
  formats::LearningRates scores_;
  Json races_ = Json::array();
  std::future<absl::Status> save_;  // Last, since destroying it waits for the save.
};

}  // namespace

absl::Status RunTrain(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const Rendezvous rendezvous, Rendezvous::FromEnvironment());
  CAIRN_ASSIGN_OR_RETURN(const at::Device device, StartRuntime(job.cpus(), job.gpus(), rendezvous));
  const auto end_at_once = [&job](const std::string& message) {
    saving.lock();
    std::_Exit(job.Fail(message));
  };
  // First, so that a rank that cannot read its data takes the others down instead of keeping them
  // waiting.
  CAIRN_ASSIGN_OR_RETURN(const auto gang, Gang::Join(rendezvous, device, end_at_once));
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::Train>());
  CAIRN_ASSIGN_OR_RETURN(const auto data, TrainData::Open(params, job.cpus()));
  return Trainer(job, *data, *gang, device).Run();
}

}  // namespace cairn::train
