// The `train` job: epochs, evaluation, saving and resuming.
#include <chrono>
#include <csignal>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "storage/formats/model_dir.h"
#include "worker/job/late_epochs.h"
#include "worker/job/progress_meter.h"
#include "worker/train/jobs.h"
#include "worker/train/learner.h"
#include "worker/train/run_folder.h"
#include "worker/train/runtime.h"
#include "worker/train/schedule.h"
#include "worker/train/train_data.h"

namespace cairn::train {
namespace {

using Clock = std::chrono::steady_clock;
using formats::PyValue;

constexpr char kPositionKey[] = "cairn_position";
constexpr int kPositionFormat = 1;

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
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Position, format, step, step_in_epoch, learning_rate, loss,
                                   units, too_short, skipped)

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

class Trainer {
 public:
  Trainer(job::Job& job, const TrainData& data, Gang& gang, at::Device device)
      : job_(job),
        params_(job.params()),
        data_(data),
        gang_(gang),
        model_(*data.description, data.network, device),
        learner_(params_, model_, gang),
        folder_(job, RetentionFrom(params_)),
        num_epochs_(params_.at("num_epochs")),
        seed_(params_.at("seed")) {}

  absl::Status Run() {
    CAIRN_ASSIGN_OR_RETURN(schedule_, Schedule::Create(params_, ScoreKeys()));
    if (gang_.leads()) CAIRN_RETURN_IF_ERROR(Start());
    CAIRN_RETURN_IF_ERROR(FollowLeader());
    CatchTermination();
    if (gang_.leads()) job::WarnOfLateEpochs(params_);
    while (epoch() <= num_epochs_) CAIRN_RETURN_IF_ERROR(RunEpoch());
    if (gang_.leads()) CAIRN_RETURN_IF_ERROR(folder_.Finish(scores_));
    gang_.Barrier();
    return absl::OkStatus();
  }

 private:
  int64_t epoch() const { return std::ssize(scores_) + 1; }  // The one that is not complete yet.

  std::string Key(std::string_view prefix) const {
    return absl::StrCat(prefix, learner_.criterion().name());
  }

  std::vector<std::string> ScoreKeys() const {
    if (!data_.dev.dataset) return {Key("train_loss_")};
    if (!learner_.criterion().counts_errors()) return {Key("dev_loss_"), Key("train_loss_")};
    return {Key("dev_loss_"), Key("dev_error_"), Key("train_loss_")};
  }

  absl::Status Start() {
    int64_t weights = 0;
    for (const Model::Parameter& parameter : model_.trainable())
      weights += parameter.tensor.numel();
    absl::PrintF("%d weights, %d labels, %d training sequences, on %d x %s\n", weights,
                 data_.description->vocabulary.size(), data_.train.dataset->size(), gang_.size(),
                 model_.device().is_cuda() ? "GPU" : absl::StrCat(job_.cpus(), " CPU threads"));
    CAIRN_ASSIGN_OR_RETURN(const std::optional<Snapshot> snapshot, folder_.Restore());
    if (snapshot)
      return WithContext(Resume(*snapshot), "cannot resume from " + snapshot->weights.native());
    CAIRN_RETURN_IF_ERROR(model_.Initialize(seed_, *data_.train.dataset));
    const Json& start = params_.at("start_from");
    if (start.is_null()) return absl::OkStatus();
    return WithContext(StartFrom(start.at("checkpoint").get<std::string>(), start.at("except")),
                       "start_from");
  }

  absl::Status StartFrom(const fs::path& checkpoint, const std::vector<std::string>& except) {
    CAIRN_ASSIGN_OR_RETURN(const fs::path path, formats::LocateCheckpoint(checkpoint));
    CAIRN_ASSIGN_OR_RETURN(const auto file, formats::TorchCheckpoint::Open(path));
    const bool is_captured = !data_.description->captured.empty();
    if (const absl::StatusOr<Description> other = Description::Of(*file);
        other.ok() && other->OutputNames() != data_.description->OutputNames() &&
        (is_captured ? except.empty() : std::ranges::count(except, "output") == 0)) {
      return Invalid("its outputs stand for other labels; add `except: [",
                     is_captured ? "the last layer's name" : "output", "]`");
    }
    const absl::Status status = model_.LoadWeights(*file, except);
    if (status.ok()) return absl::OkStatus();
    return Invalid(status.message(), "; `except` lists the layers that start afresh");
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
    gang_.Broadcast(position);
    gang_.Broadcast(scores);
    gang_.Broadcast(model_.parameters());
    gang_.Broadcast(model_.buffers());
    gang_.Broadcast(learner_.optimizer().moments());
    position_ = Json::parse(position);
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
    if (position_.units == 0) {
      return Invalid("epoch ", epoch(), " learnt nothing: ",
                     position_.skipped > 0
                         ? "no step had a finite loss and gradient"
                         : "every sequence is too short for its labels; subsample less");
    }
    formats::EpochScores result{
        .learning_rate = position_.learning_rate,
        .scores = {{Key("train_loss_"), position_.loss / position_.units}},
        .meta = {{"epoch_num_train_steps", absl::StrCat(position_.step_in_epoch)},
                 {"global_train_step", absl::StrCat(position_.step - position_.step_in_epoch)},
                 {"global_train_step_end", absl::StrCat(position_.step)}}};
    if (position_.too_short > 0)
      result.meta["sequences_too_short"] = absl::StrFormat("%.0f", position_.too_short);
    if (position_.skipped > 0)
      result.meta["steps_skipped"] = absl::StrFormat("%.0f", position_.skipped);
    if (data_.dev.dataset) {
      CAIRN_ASSIGN_OR_RETURN(const Totals dev, Evaluate());
      result.scores[Key("dev_loss_")] = dev.loss / dev.units;
      if (learner_.criterion().counts_errors())
        result.scores[Key("dev_error_")] = dev.errors / dev.units;
    }
    const int64_t done = epoch();
    scores_[done] = result;
    position_ = {.step = position_.step, .learning_rate = position_.learning_rate};
    if (!gang_.leads()) return absl::OkStatus();

    CAIRN_RETURN_IF_ERROR(ReportScores(done));
    CAIRN_RETURN_IF_ERROR(folder_.SaveEpoch(scores_, std::bind_front(&Trainer::Write, this)));
    std::string line = absl::StrFormat("epoch %d/%d:", done, num_epochs_);
    for (const auto& [key, score] : result.scores)
      absl::StrAppendFormat(&line, " %s %.4f,", key, score);
    absl::PrintF("%s learning rate %.3g; %.3f s training, %.3f s in all\n", line,
                 *result.learning_rate, train_seconds, SecondsSince(start));
    return absl::OkStatus();
  }

  absl::Status Learn() {
    const data::BatchPlan plan =
        data::PlanEpoch(data_.train.pieces, data_.batching, seed_, epoch());
    const int64_t accumulate = params_.at("accumulate_batches");
    const int64_t steps = (std::ssize(plan) + accumulate - 1) / accumulate;
    const int64_t average_every =
        gang_.size() == 1 ? 0 : Optional<int64_t>(params_.at("average_every")).value_or(0);
    std::span rest =
        std::span(plan).subspan(std::min(position_.step_in_epoch * accumulate, std::ssize(plan)));
    std::optional<data::Masking> masking;
    if (data_.spec_augment) masking = {*data_.spec_augment, seed_, epoch()};
    data::Loader loader(*data_.train.dataset, &*data_.train.targets, OwnShare(rest), masking);
    schedule_->StartEpoch(epoch(), scores_);
    const auto fraction = [&] { return static_cast<double>(position_.step_in_epoch) / steps; };
    if (!meter_) meter_.emplace(job_, "epoch", epoch() - 1 + fraction(), num_epochs_, "frames/s");

    Totals totals;
    Position shared = position_;  // Where the ranks last had the same weights.
    while (!rest.empty()) {
      if (average_every > 0 && position_.step_in_epoch % average_every == 0) {
        shared = position_;
        learner_.Remember();
      }
      const auto batches = rest.first(std::min(accumulate, std::ssize(rest)));
      rest = rest.subspan(batches.size());
      position_.learning_rate = schedule_->Rate(fraction(), ++position_.step);
      ++position_.step_in_epoch;
      const absl::StatusOr<Totals> step = learner_.Update(
          loader, std::ssize(batches), position_.step, position_.learning_rate, average_every == 0);
      if (!step.ok()) {
        return WithContext(step.status(), absl::StrCat("epoch ", epoch(), ", step ",
                                                       position_.step_in_epoch, " of ", steps));
      }
      totals += *step;
      int64_t frames = 0;
      for (const auto& batch : batches) frames += data::CountFrames(batch);
      if (gang_.leads()) CAIRN_RETURN_IF_ERROR(meter_->Advance(epoch() - 1 + fraction(), frames));
      if (average_every > 0) {
        if (position_.step_in_epoch % average_every != 0 && !rest.empty()) {
          if (!learner_.AnyRankStops()) continue;
          position_ = shared;
          learner_.Recall();
          return Stop();
        }
        totals = learner_.Reconcile(totals);
      }
      position_.loss += totals.loss;
      position_.units += totals.units;
      position_.too_short += totals.too_short;
      position_.skipped += totals.skipped;
      if (std::exchange(totals, {}).stopping > 0) return Stop();
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Totals> Evaluate() {
    gang_.Broadcast(model_.buffers());  // The running statistics that will be saved.
    data::Loader loader(*data_.dev.dataset, &*data_.dev.targets,
                        OwnShare(data::PlanByLength(data_.dev.pieces, data_.batching)));
    Totals totals;
    while (!loader.done()) {
      const absl::StatusOr<Totals> batch = learner_.Evaluate(loader);
      CAIRN_RETURN_IF_ERROR(WithContext(batch.status(), absl::StrCat("epoch ", epoch(), ", dev")));
      if (batch->stopping > 0) return Stop();
      totals += *batch;
    }
    if (totals.units > 0 || totals.skipped > 0) return totals;
    return Invalid("dev: every sequence is too short for its labels; subsample less");
  }

  // Returns only if saving fails.
  absl::Status Stop() {
    if (gang_.leads()) {
      CAIRN_RETURN_IF_ERROR(
          folder_.SaveInterruption(scores_, std::bind_front(&Trainer::Write, this)));
      absl::PrintF("stopped by SIGTERM; saved epoch %d after step %d\n", epoch(),
                   position_.step_in_epoch);
    }
    gang_.Barrier();  // A rank that left early could get the leader killed while it saves.
    std::signal(SIGTERM, SIG_DFL);
    std::raise(SIGTERM);
    return absl::AbortedError("stopped by SIGTERM");
  }

  absl::Status ReportScores(int64_t done) {
    std::map<std::string, double> values = scores_.at(done).scores;
    values["learning_rate"] = scores_.at(done).learning_rate.value_or(0);
    return job_.ReportMetrics(done, values);
  }

  absl::Status Write(const fs::path& weights_file, const fs::path& optimizer_file) {
    const auto write = [&](const fs::path& path, PyValue root, const TensorTable& table) {
      root.Set("epoch", PyValue::Int(std::ssize(scores_)));
      root.Set("step", PyValue::Int(position_.step));
      root.Set("effective_learning_rate", PyValue::Float(position_.learning_rate));
      return table.Write(path, root);
    };
    TensorTable weights, moments;
    CAIRN_RETURN_IF_ERROR(write(weights_file,
                                PyValue::Dict({{"model", model_.StateDict(weights)},
                                               {formats::kModelDescriptionKey,
                                                PyValue::String(data_.description->ToText())}}),
                                weights));
    PyValue state = learner_.optimizer().State(position_.step, position_.learning_rate, moments);
    state.Set(kPositionKey, PyValue::String(Json(position_).dump()));
    return write(optimizer_file, std::move(state), moments);
  }

  job::Job& job_;
  const Json& params_;
  const TrainData& data_;
  Gang& gang_;
  Model model_;
  Learner learner_;
  RunFolder folder_;
  const int64_t num_epochs_;
  const int64_t seed_;
  std::optional<Schedule> schedule_;
  std::optional<job::ProgressMeter> meter_;
  Position position_;
  formats::LearningRates scores_;
};

}  // namespace

absl::Status RunTrain(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const Rendezvous rendezvous, Rendezvous::FromEnvironment());
  CAIRN_ASSIGN_OR_RETURN(const at::Device device, StartRuntime(job.cpus(), job.gpus(), rendezvous));
  // First, so that a rank that cannot read its data takes the others down instead of keeping them
  // waiting.
  CAIRN_ASSIGN_OR_RETURN(const auto gang, Gang::Join(rendezvous, device));
  CAIRN_ASSIGN_OR_RETURN(const auto data, TrainData::Open(job.params()));
  return Trainer(job, *data, *gang, device).Run();
}

}  // namespace cairn::train
