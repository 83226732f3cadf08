#include "worker/train/learner.h"

#include <ATen/ops/tensor.h>

#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <csignal>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "worker/train/runtime.h"
#include "worker/train/train_data.h"

namespace cairn::train {
namespace {

using Numbers = std::array<double, sizeof(Totals) / sizeof(double)>;

constexpr size_t kMaxNamed = 10;
constexpr char kRemedy[] = "; check that data, lower learning_rate, or set `non_finite: skip`";

std::atomic<bool> asked_to_stop = false;

std::string Names(std::span<const std::string> ids) {
  const size_t named = std::min(ids.size(), kMaxNamed);
  return absl::StrCat("'", absl::StrJoin(ids.first(named), "', '"), "'",
                      ids.size() > named ? absl::StrCat(" and ", ids.size() - named, " more") : "");
}

std::string LossIsNotFinite(std::span<const std::string> suspects) {
  return suspects.empty() ? "the loss is not finite on another rank, whose log says for what"
                          : "the loss is not finite for " + Names(suspects);
}

// Adds the rows whose loss is finite to `totals` and gives them; the others go to `suspects`.
std::vector<int64_t> AddFinite(const BatchLoss& loss, const data::Batch& batch, Totals& totals,
                               std::vector<std::string>& suspects) {
  std::vector<int64_t> finite;
  if (loss.rows.empty()) return finite;
  const at::Tensor values = loss.values.detach().cpu().contiguous();
  for (size_t i = 0; i < loss.rows.size(); ++i) {
    const float value = values.const_data_ptr<float>()[i];
    if (!std::isfinite(value)) {
      suspects.push_back(batch.ids[loss.rows[i]]);
      continue;
    }
    finite.push_back(loss.rows[i]);
    totals.loss += value;
    totals.units += loss.units[i];
  }
  return finite;
}

}  // namespace

Totals& Totals::operator+=(const Totals& other) {
  auto sum = std::bit_cast<Numbers>(*this);
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += std::bit_cast<Numbers>(other)[i];
  return *this = std::bit_cast<Totals>(sum);
}

void CatchTermination() {
  std::signal(SIGTERM, [](int) { asked_to_stop = true; });
}

Learner::Learner(const Json& params, const Model& model, Gang& gang)
    : model_(model),
      gang_(gang),
      criterion_(Criterion::Create(model.description())),
      optimizer_(model, params.at("optimizer")),
      seed_(params.at("seed")),
      bfloat16_(params.at("precision") == "bfloat16"),
      skip_non_finite_(params.at("non_finite") == "skip"),
      max_gradient_norm_(Optional<double>(params.at("max_gradient_norm"))) {
  std::vector<at::Tensor> parameters;
  std::vector<int64_t> offsets;
  for (const Model::Parameter& parameter : model.trainable()) {
    parameters.push_back(parameter.tensor);
    offsets.push_back(parameter.offset);
  }
  buckets_.emplace(gang, optimizer_.gradients(), std::move(parameters), offsets);
}

at::Tensor Learner::StartSum(Totals own) {
  own.stopping = asked_to_stop;
  const auto numbers = std::bit_cast<Numbers>(own);
  at::Tensor sum = at::tensor(at::ArrayRef<double>(numbers)).to(model_.device());
  gang_.StartSum(sum);
  return sum;
}

Totals Learner::FinishSum(const at::Tensor& sum) {
  gang_.Wait();
  Numbers numbers;
  std::copy_n(sum.cpu().const_data_ptr<double>(), numbers.size(), numbers.begin());
  return std::bit_cast<Totals>(numbers);
}

void Learner::WarnOnce(const std::string& subject, std::string_view problem) {
  if (warned_.size() > 2 * kMaxNamed || !warned_.insert(subject).second) return;
  absl::PrintF("warning: '%s' %s\n", subject, problem);
  if (warned_.size() > 2 * kMaxNamed) absl::PrintF("further warnings like these are not shown\n");
}

BatchLoss Learner::Measure(const ModelOutput& output, const data::Batch& batch, Totals& totals) {
  for (const std::string& label : batch.unknown_labels) {
    WarnOnce(label, "is in no training transcript, so the dev scores leave it out");
  }
  BatchLoss loss = criterion_->Loss(output, batch);
  for (int64_t row = 0; row < batch.size(); ++row) {
    if (std::ranges::binary_search(loss.rows, row)) continue;
    ++totals.too_short;
    WarnOnce(batch.ids[row],
             absl::StrCat("is left out: the model makes ", output.lengths[row],
                          " frames of it, too few for its ", batch.targets[row].size(), " labels"));
  }
  return loss;
}

absl::StatusOr<Totals> Learner::Update(data::Loader& loader, int64_t batches, int64_t step,
                                       double learning_rate, bool exchange) {
  SeedDevice(model_.device(),
             data::Random(data::Purpose::kDropout, {seed_, step, gang_.rank()}).Next());
  optimizer_.gradients().zero_();
  // The forward pass moves batch norm's running statistics, which a skipped step must not spoil.
  const at::Tensor old_buffers = skip_non_finite_ ? model_.buffers().clone() : at::Tensor();
  Totals totals;
  at::Tensor sum;
  std::vector<std::string> ids, suspects;
  for (int64_t i = 1; i <= batches; ++i) {
    CAIRN_ASSIGN_OR_RETURN(const data::Batch batch, loader.Next());
    ids.insert(ids.end(), batch.ids.begin(), batch.ids.end());
    BatchLoss loss;
    if (batch.size() > 0) {
      loss = Measure(model_.Forward(batch, /*training=*/true, bfloat16_), batch, totals);
      const std::vector<int64_t> finite = AddFinite(loss, batch, totals, suspects);
      if (finite.size() < loss.rows.size()) totals.loss = NAN;
    }
    if (exchange && i == batches) {
      sum = StartSum(totals);
      buckets_->Arm();
    }
    // Of the plain sum, since the divisor is known only once all ranks have added theirs.
    if (!loss.rows.empty()) loss.values.sum().backward();
  }
  if (exchange) {
    buckets_->StartRest();
    totals = FinishSum(sum);
  }
  if (totals.units == 0 && std::isfinite(totals.loss)) return totals;

  const double norm = optimizer_.GradientNorm() / totals.units;
  if (std::isfinite(totals.loss) && std::isfinite(norm)) {
    const double excess = max_gradient_norm_ ? std::max(norm / *max_gradient_norm_, 1.0) : 1;
    optimizer_.Update(step, learning_rate, totals.units * excess);
    return totals;
  }
  const std::string problem = std::isfinite(totals.loss)
                                  ? "the gradient is not finite for the batch with " + Names(ids)
                                  : LossIsNotFinite(suspects);
  if (!skip_non_finite_) return Invalid(problem, kRemedy);
  absl::PrintF("warning: step %d is skipped: %s\n", step, problem);
  model_.buffers().copy_(old_buffers);
  // Every rank has these totals after an exchange, so each counts the step once.
  return Totals{.too_short = totals.too_short, .skipped = 1, .stopping = totals.stopping};
}

Totals Learner::Reconcile(const Totals& own) {
  const at::Tensor sum = StartSum(own);
  // With the moments averaged too, the leader's checkpoint is every rank's whole state.
  gang_.StartSum(model_.parameters());
  gang_.StartSum(optimizer_.moments());
  const Totals totals = FinishSum(sum);
  model_.parameters().div_(gang_.size());
  optimizer_.moments().div_(gang_.size());
  return totals;
}

void Learner::Remember() {
  stop_vote_.reset();
  if (!gang_.leads()) return;
  remembered_ = {model_.parameters().clone(), model_.buffers().clone(),
                 optimizer_.moments().clone()};
}

void Learner::Recall() {
  if (!gang_.leads()) return;
  model_.parameters().copy_(remembered_[0]);
  model_.buffers().copy_(remembered_[1]);
  optimizer_.moments().copy_(remembered_[2]);
}

bool Learner::AnyRankStops() {
  // Each vote is counted a step later, so that no rank waits for a slower one's current step.
  if (stop_vote_.defined() && FinishSum(stop_vote_).stopping > 0) return true;
  stop_vote_ = StartSum({});
  return false;
}

absl::StatusOr<Totals> Learner::Evaluate(data::Loader& loader) {
  CAIRN_ASSIGN_OR_RETURN(const data::Batch batch, loader.Next());
  Totals totals;
  std::vector<std::string> suspects;
  if (batch.size() > 0) {
    const ModelOutput output = model_.Forward(batch, /*training=*/false, bfloat16_);
    const std::vector<int64_t> finite =
        AddFinite(Measure(output, batch, totals), batch, totals, suspects);
    if (!finite.empty()) totals.errors = criterion_->Errors(output, batch, finite);
  }
  totals.skipped = std::ssize(suspects);
  totals = FinishSum(StartSum(totals));
  if (totals.skipped > 0 && !skip_non_finite_) return Invalid(LossIsNotFinite(suspects), kRemedy);
  for (const std::string& id : suspects)
    WarnOnce(id, "is left out of the dev scores: its loss is not finite");
  return totals;
}

}  // namespace cairn::train
