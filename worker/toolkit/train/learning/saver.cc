#include "worker/toolkit/train/learning/saver.h"

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "worker/toolkit/train/interpreter/races.h"

namespace cairn::train {
namespace {

using formats::PyValue;

constexpr char kPositionKey[] = "cairn_position";
constexpr int kPositionFormat = 1;
// Which kernels won their races, for each rank. Only a training that has been on a GPU has it.
constexpr char kRacesKey[] = "cairn_races";
// A live module's state, for each rank.
constexpr char kPythonStatesKey[] = "cairn_python_states";

// The position as a checkpoint stores it. That leaves out the scores, which have a file of their
// own.
Json StoredForm(const Position& position) {
  const Totals& totals = position.totals;
  return {{"format", kPositionFormat},
          {"step", position.step},
          {"step_in_epoch", position.step_in_epoch},
          {"learning_rate", position.learning_rate},
          {"loss", totals.minimised.total},
          {"units", totals.minimised.count},
          {"too_short", totals.too_short},
          {"skipped", totals.skipped},
          {"in_skipped", totals.in_skipped},
          {"losses", totals.losses}};
}

Position PositionFrom(const Json& stored, formats::LearningRates scores) {
  return {std::move(scores),
          stored.at("step"),
          stored.at("step_in_epoch"),
          stored.at("learning_rate"),
          {.skipped = stored.at("skipped"),
           .in_skipped = stored.value("in_skipped", 0.0),
           .too_short = stored.at("too_short"),
           .minimised = {stored.at("loss"), stored.at("units")},
           .losses = stored.at("losses")}};
}

}  // namespace

std::mutex& SavingMutex() {
  static std::mutex saving;
  return saving;
}

Saver::Saver(job::Job& job, Model& model, Optimizer& optimizer, Gang& gang, Retention retention)
    : model_(model), optimizer_(optimizer), gang_(gang), folder_(job, std::move(retention)) {}

absl::StatusOr<std::optional<Position>> Saver::Resume(const std::string& first_loss) {
  CAIRN_ASSIGN_OR_RETURN(const std::optional<Snapshot> snapshot, folder_.Restore());
  if (!snapshot) return std::nullopt;
  const absl::StatusOr<Position> position = Load(*snapshot, first_loss);
  CAIRN_RETURN_IF_ERROR(
      WithContext(position.status(), "cannot resume from " + snapshot->weights.native()));
  return *position;
}

absl::StatusOr<Position> Saver::Load(const Snapshot& snapshot, const std::string& first_loss) {
  CAIRN_ASSIGN_OR_RETURN(const auto weights, formats::TorchCheckpoint::Open(snapshot.weights));
  CAIRN_ASSIGN_OR_RETURN(const Description saved, Description::Of(*weights));
  if (saved.OutputNames() != model_.description().OutputNames())
    return Invalid("it has other labels");
  CAIRN_RETURN_IF_ERROR(saved.input.CheckSame(model_.description().input));
  CAIRN_RETURN_IF_ERROR(model_.LoadWeights(*weights));
  CAIRN_ASSIGN_OR_RETURN(const auto file, formats::TorchCheckpoint::Open(snapshot.optimizer));
  CAIRN_RETURN_IF_ERROR(optimizer_.LoadState(*file));
  const PyValue* text = file->root().Find(kPositionKey);
  Json position = text == nullptr ? Json::object() : Json::parse(text->text);
  if (position["format"] != kPositionFormat)
    return Invalid("it was saved by another trainer, or by a later version of cairn");
  if (!position.contains("losses"))
    position["losses"][first_loss] = LossSum{position.at("loss"), position.at("units")};
  if (const PyValue* races = file->root().Find(kRacesKey)) races_ = Json::parse(races->text);
  if (const PyValue* states = file->root().Find(kPythonStatesKey))
    python_states_ = Json::parse(states->text);
  return PositionFrom(position, snapshot.scores);
}

absl::Status Saver::FollowLeader(Position& position) {
  std::string text = Json{StoredForm(position), formats::FormatLearningRates(position.scores),
                          races_, python_states_}
                         .dump();
  gang_.Broadcast(text);
  gang_.Broadcast(model_.parameters());
  gang_.Broadcast(model_.buffers());
  optimizer_.FollowLeader(gang_);
  const Json leaders = Json::parse(text);
  CAIRN_ASSIGN_OR_RETURN(auto scores, formats::ParseLearningRates(leaders[1].get<std::string>()));
  position = PositionFrom(leaders[0], std::move(scores));
  races_ = leaders[2];
  if (gang_.rank() < std::ssize(races_)) races_[gang_.rank()].get_to(RaceResults());
  // The training may have more ranks now.
  if (const Json& states = leaders[3]; !states.empty() && model_.live() != nullptr)
    model_.live()->RestoreState(states[gang_.rank() % states.size()]);
  return absl::OkStatus();
}

std::string Saver::PythonState() const {
  return model_.live() == nullptr ? "" : model_.live()->SaveState();
}

absl::Status Saver::SaveEpoch(const Position& position, const std::string& state_before_dev) {
  return Save(position, PythonState(), state_before_dev, &RunFolder::SaveEpoch);
}

absl::Status Saver::SaveWithinEpoch(const Position& position, const std::string& python_state) {
  return Save(position, python_state, python_state, &RunFolder::SaveInterruption);
}

absl::Status Saver::Save(const Position& position, const std::string& python_state,
                         const std::string& for_checkpoint, Method method) {
  if (model_.live() != nullptr) python_states_ = gang_.Gather(python_state);
  if (!model_.device().is_cpu()) {
    races_ = Json::array();
    for (const std::string& text : gang_.Gather(Json(RaceResults()).dump()))
      races_.push_back(Json::parse(text));
  }
  if (!gang_.leads()) return absl::OkStatus();
  CAIRN_RETURN_IF_ERROR(Check(/*wait=*/true));
  save_ = std::async(std::launch::async, [this, method, scores = position.scores,
                                          write = TakeSnapshot(position, for_checkpoint)] {
    const std::scoped_lock lock(SavingMutex());
    return (folder_.*method)(scores, write);
  });
  return absl::OkStatus();
}

absl::Status Saver::Check(bool wait) {
  if (!save_.valid()) return absl::OkStatus();
  const bool has_ended = save_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  return wait || has_ended ? save_.get() : absl::OkStatus();
}

absl::Status Saver::Finish(const Position& position, bool has_stopped_early) {
  CAIRN_RETURN_IF_ERROR(Check(/*wait=*/true));
  return gang_.leads() ? folder_.Finish(position.scores, has_stopped_early) : absl::OkStatus();
}

// What it returns has copies of the weights and moments, and needs nothing else of the trainer.
RunFolder::Writer Saver::TakeSnapshot(const Position& position, const std::string& python_state) {
  TensorTable weights, moments;
  PyValue model = PyValue::Dict();
  optimizer_.WithAveragedWeights([&] { model.Set("model", model_.StateDict(weights)); });
  model.Set(formats::kModelDescriptionKey, PyValue::String(model_.description().ToText()));
  if (model_.description().has_live_module())
    model.Set(formats::kPythonStateKey, PyValue::String(python_state));
  PyValue state = optimizer_.State(position.step, position.learning_rate, moments);
  state.Set(kPositionKey, PyValue::String(StoredForm(position).dump()));
  if (!races_.empty()) state.Set(kRacesKey, PyValue::String(races_.dump()));
  if (!python_states_.empty()) state.Set(kPythonStatesKey, PyValue::String(python_states_.dump()));
  for (PyValue* root : {&model, &state}) {
    root->Set("epoch", PyValue::Int(std::ssize(position.scores)));
    root->Set("step", PyValue::Int(position.step));
    root->Set("effective_learning_rate", PyValue::Float(position.learning_rate));
  }
  return [=](const fs::path& weights_file, const fs::path& optimizer_file) {
    CAIRN_RETURN_IF_ERROR(weights.Write(weights_file, model));
    return moments.Write(optimizer_file, state);
  };
}

}  // namespace cairn::train
