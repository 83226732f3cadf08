#include "worker/toolkit/train/optimizers/optimizer.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/zeros.h>

#include <cmath>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "base/status.h"

namespace cairn::train {
namespace {

using formats::PyValue;

// Each is in the saved state only if the training has such a thing.
constexpr char kMissedKey[] = "cairn_missed_updates";
constexpr char kTrainedKey[] = "cairn_trained_weights";  // The checkpoint then has their average.
constexpr char kOwnStateKey[] = "cairn_python_optimizer";

std::vector<WeightSettings> SettingsFor(const Model& model, const params::Optimizer& options) {
  const auto& groups = std::visit([](const auto& it) -> auto& { return it.groups; }, options);
  auto settings = SettingsOfWeights(groups, model.declared(), model.Name());
  if (!settings.ok()) throw std::runtime_error(std::string(settings.status().message()));
  return *std::move(settings);
}

// RETURNN compares these with those of its config.
PyValue ReturnnOptions(const UpdateRule& rule) {
  PyValue options =
      PyValue::Dict({{"class", PyValue::String(absl::AsciiStrToLower(rule.ClassName()))}});
  const std::vector<PyValue> items = rule.GroupOptions({}).items;
  for (size_t i = 0; i < items.size(); i += 2) {
    if (items[i].text == "decoupled_weight_decay" && rule.ClassName() != "RAdam") continue;
    options.Set(items[i].text == "eps" ? "epsilon" : items[i].text, items[i + 1]);
  }
  return options;
}

}  // namespace

std::vector<std::vector<size_t>> ParameterGroups(std::span<const WeightSettings> settings) {
  std::vector<std::vector<size_t>> groups;
  for (size_t i = 0; i < settings.size(); ++i) {
    const auto found = std::ranges::find_if(groups, [&](const std::vector<size_t>& group) {
      return settings[group[0]].learning_rate_factor == settings[i].learning_rate_factor &&
             settings[group[0]].weight_decay == settings[i].weight_decay;
    });
    (found == groups.end() ? groups.emplace_back() : *found).push_back(i);
  }
  return groups;
}

Optimizer::Optimizer(const Model& model, const params::Train& params)
    : model_(model),
      settings_(SettingsFor(model, params.optimizer)),
      averaging_(params.moving_average),
      gradients_(at::zeros({model.parameters().numel()}, model.parameters().options())),
      rule_(std::visit(
          [&](const auto& it) {
            return MakeRule(it, {model, settings_, gradients_, params.learning_rate});
          },
          params.optimizer)),
      moments_(
          at::zeros({std::ssize(rule_->MomentNames()) + averaging_.has_value(), gradients_.numel()},
                    gradients_.options())),
      missed_(settings_.size()) {}

bool Optimizer::Freeze(int64_t step) {
  const bool is_first = !std::exchange(has_frozen_, true);
  bool has_changed = false;
  // A weight's requires_grad is set only at the start and when it thaws, since a live module may
  // set it too.
  for (size_t i = 0; i < settings_.size(); ++i) {
    const int64_t until = settings_[i].frozen_until;
    const bool thaws = until > 0 && step - 1 == until;
    if (!thaws && !(is_first && step <= until)) continue;
    model_.trainable()[i].tensor.set_requires_grad(thaws);
    has_changed = true;
  }
  return has_changed;
}

void Optimizer::FormCohorts() {
  cohorts_.clear();
  const std::vector<Model::Parameter>& all = model_.trainable();
  for (size_t first = 0, end = 0; first < all.size(); first = end) {
    const auto is_like = [&](const WeightSettings& settings, int64_t missed) {
      return settings == settings_[first] && missed == cohorts_missed_[first];
    };
    while (end < all.size() && is_like(settings_[end], cohorts_missed_[end])) ++end;
    if (cohorts_missed_[first] < 0) continue;
    const auto found = std::ranges::find_if(
        cohorts_, [&](const Cohort& it) { return is_like(it.settings, it.missed); });
    Cohort& cohort = found != cohorts_.end()
                         ? *found
                         : cohorts_.emplace_back(settings_[first], cohorts_missed_[first]);
    const auto own = [&](const at::Tensor& flat) {
      return flat.slice(0, all[first].offset, end < all.size() ? all[end].offset : flat.numel());
    };
    for (size_t i = first; i < end; ++i) cohort.places.push_back(i);
    cohort.weights.push_back(own(model_.parameters()));
    cohort.gradients.push_back(own(gradients_));
    cohort.moments.resize(rule_->MomentNames().size());
    for (int64_t row = 0; auto& moments : cohort.moments) moments.push_back(own(moments_[row++]));
  }
}

void Optimizer::Update(const RuleInputs& inputs, const std::vector<bool>& has_gradient) {
  std::vector<int64_t> taking_part = missed_;
  for (size_t i = 0; i < settings_.size(); ++i) {
    if (has_gradient[i] && inputs.step > settings_[i].frozen_until) continue;
    ++missed_[i];
    taking_part[i] = -1;
  }
  if (std::exchange(cohorts_missed_, taking_part) != taking_part) FormCohorts();
  rule_->Apply(cohorts_, inputs);
  if (!averaging_) return;
  // The divisor makes the shares of all updates so far add up to 1, so the random first weights
  // have no share in the average.
  const double decay = averaging_->decay;
  moments_[-1].lerp_(model_.parameters(), (1 - decay) / (1 - std::pow(decay, inputs.step)));
}

void Optimizer::WithAveragedWeights(const std::function<void()>& work) const {
  if (!averaging_) return work();
  const absl::Cleanup put_back = [&, trained = model_.parameters().clone()] {
    model_.parameters().copy_(trained);
  };
  model_.parameters().copy_(moments_[-1]);
  work();
}

PyValue Optimizer::State(int64_t step, double learning_rate, TensorTable& table) const {
  PyValue state = PyValue::Dict(), names = PyValue::List(), groups = PyValue::List();
  const std::vector<std::string> moment_names = rule_->MomentNames();
  for (int64_t i = 0; const Model::Parameter& parameter : model_.trainable()) {
    PyValue own =
        PyValue::Dict({{"step", table.Add(at::scalar_tensor(step - missed_[i], at::kFloat))}});
    for (int64_t row = 0; const std::string& name : moment_names)
      own.Set(name, table.Add(parameter.In(moments_[row++])));
    state.Add(PyValue::Int(i++), own);
    names.items.push_back(PyValue::String(parameter.name));
  }
  for (const std::vector<size_t>& places : ParameterGroups(settings_)) {
    const WeightSettings& settings = settings_[places[0]];
    PyValue group = rule_->GroupOptions(settings), indices = PyValue::List();
    for (const size_t place : places) indices.items.push_back(PyValue::Int(place));
    group.Set("lr", PyValue::Float(learning_rate * settings.learning_rate_factor));
    group.Set("params", indices);
    groups.items.push_back(group);
  }
  PyValue root = PyValue::Dict({
      {"optimizer", PyValue::Dict({{"state", state}, {"param_groups", groups}})},
      {"optimizer_class_name", PyValue::String(rule_->ClassName())},
      {"optimizer_opts", ReturnnOptions(*rule_)},
      {"param_names", names},
  });
  if (std::ranges::max(missed_) > 0) root.Set(kMissedKey, PyValue::String(Json(missed_).dump()));
  if (averaging_) root.Set(kTrainedKey, table.Add(model_.parameters()));
  if (const at::Tensor own = rule_->SaveOwnState(); own.defined())
    root.Set(kOwnStateKey, table.Add(own));
  return root;
}

absl::Status Optimizer::LoadMoments(const formats::TorchCheckpoint& file) {
  const PyValue* optimizer = file.root().Find("optimizer");
  const PyValue* state = optimizer ? optimizer->Find("state", PyValue::Kind::kDict) : nullptr;
  if (state == nullptr || state->items.size() != 2 * model_.trainable().size()) {
    return Invalid("it does not hold ", rule_->ClassName(), "'s state for this model");
  }
  for (size_t i = 0; i < model_.trainable().size(); ++i) {
    const Model::Parameter& parameter = model_.trainable()[i];
    for (int64_t row = 0; const std::string& name : rule_->MomentNames()) {
      const PyValue* stored = state->items[2 * i + 1].Find(name, PyValue::Kind::kTensor);
      if (stored == nullptr) return Invalid("it has no ", name, " for ", parameter.name);
      CAIRN_RETURN_IF_ERROR(
          LoadTensor(file, stored->integer, parameter.name, parameter.In(moments_[row++])));
    }
  }
  return absl::OkStatus();
}

absl::Status Optimizer::LoadState(const formats::TorchCheckpoint& file) {
  CAIRN_RETURN_IF_ERROR(LoadMoments(file));
  if (const PyValue* missed = file.root().Find(kMissedKey))
    Json::parse(missed->text).get_to(missed_);
  const PyValue* trained = file.root().Find(kTrainedKey, PyValue::Kind::kTensor);
  if (averaging_.has_value() != (trained != nullptr))
    return Invalid("only one of the two trainings has a moving_average");
  if (averaging_) {
    moments_[-1].copy_(model_.parameters());
    CAIRN_RETURN_IF_ERROR(LoadTensor(file, trained->integer, kTrainedKey, model_.parameters()));
  }
  if (const PyValue* own = file.root().Find(kOwnStateKey, PyValue::Kind::kTensor)) {
    const at::Tensor bytes = at::empty(file.type(own->integer).shape, at::kByte);
    CAIRN_RETURN_IF_ERROR(LoadTensor(file, own->integer, kOwnStateKey, bytes));
    rule_->RestoreOwnState(bytes);
  }
  return absl::OkStatus();
}

void Optimizer::FollowLeader(Gang& gang) {
  if (gang.size() == 1) return;
  gang.Broadcast(moments_);
  const at::Tensor own = gang.leads() ? rule_->SaveOwnState() : at::Tensor();
  std::string text = Json{missed_, own.defined() ? own.numel() : 0}.dump();
  gang.Broadcast(text);
  const Json leaders = Json::parse(text);
  leaders[0].get_to(missed_);
  if (leaders[1] == 0) return;
  const at::Tensor bytes =
      (gang.leads() ? own : at::empty({leaders[1].get<int64_t>()}, at::kByte)).to(model_.device());
  gang.Broadcast(bytes);
  if (!gang.leads()) rule_->RestoreOwnState(bytes);
}

}  // namespace cairn::train
