#include "worker/toolkit/train/learning/learner.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/full_like.h>
#include <ATen/ops/isfinite.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include <atomic>
#include <cmath>
#include <csignal>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "proto/spec/training/losses.h"
#include "worker/toolkit/train/device/runtime.h"
#include "worker/toolkit/train/losses/loss_type.h"

namespace cairn::train {
namespace {

// With so many updates queued behind the one that is read, the device never runs out of work.
constexpr size_t kUpdatesAhead = 2;

std::atomic<bool> asked_to_stop = false;

// A step may name a further loss at any time, which makes the totals longer.
at::Tensor Widened(const at::Tensor& totals, const at::Tensor& like) {
  const int64_t lacking = like.numel() - totals.numel();
  return lacking == 0 ? totals : at::constant_pad_nd(totals, {0, lacking});
}

}  // namespace

void CatchTermination() {
  std::signal(SIGTERM, [](int) { asked_to_stop = true; });
}

bool IsAskedToStop() { return asked_to_stop; }

Learner::Learner(const params::Train& params, const Model& model, Gang& gang, int cpus)
    : params_(params),
      model_(model),
      gang_(gang),
      cpus_(cpus),
      objective_(LossTypeOf(model.description()).objective(model)),
      loss_names_(objective_->LossNames()),
      optimizer_(model, params),
      gradients_(model, optimizer_.gradients(), gang),
      bfloat16_(params.precision == params::Train::Precision::kBfloat16),
      skip_non_finite_(params.non_finite == params::Train::NonFinite::kSkip) {
  absl::Status agrees = spec::CheckLossNames(model.description().loss, loss_names_);
  agrees.Update(spec::CheckErrorName(model.description().loss, objective_->ErrorName()));
  TORCH_CHECK(agrees.ok(), agrees.message());
  if (!objective_->has_one_count()) weighing_.emplace(gradients_, gang);
  if (model.device().is_cpu()) return;
  AllowTf32(bfloat16_);
  if (why_no_replays().empty()) replays_.emplace();
}

std::string_view Learner::why_no_replays() const {
  if (model_.live() != nullptr) return "they run Python code";
  if (!model_.description().captured.empty())
    return "padding could change the results of a module of your own";
  if (!objective_->WhyNoReplays().empty()) return objective_->WhyNoReplays();
  if (gang_.spans_nodes() && !params_.average_every)
    return "between nodes, gradients are summed during the backward pass";
  return "";
}

std::unique_ptr<Feeder> Learner::Feed(const data::Loader& loader, const data::BatchPlan& plan,
                                      bool training) {
  // On a CPU, the cores are better spent on the model.
  FeedOptions options{.device = model_.device(),
                      .dim = model_.description().input.dim,
                      .least_frames = std::bind_front(&Objective::LeastFrames, objective_.get()),
                      .threads = model_.device().is_cpu() ? 1 : std::clamp(cpus_ - 1, 2, 8)};
  if (training && replays_) {
    const int64_t most = params_.batch.max_sequences;
    options.pad_within_rows = (most + gang_.size() - 1) / gang_.size();
    for (const std::vector<data::Piece>& pieces : plan) {
      if (pieces.empty()) continue;
      const int64_t frames = std::ranges::max(pieces, {}, &data::Piece::frames).frames;
      replays_->Expect(Padded({std::ssize(pieces), frames}, *options.pad_within_rows));
    }
  }
  return std::make_unique<Feeder>(loader, plan, options);
}

at::Tensor Learner::TableOf(const Measurement& measured) {
  const DeviceOutput& output = measured.output;
  const at::Tensor minimised = measured.minimised.detach().to(at::kDouble);
  std::vector<at::Tensor> rows = {output.lengths, at::full_like(minimised, output.logits.size(1)),
                                  measured.is_too_short, minimised, measured.losses[0].counts};
  for (const NamedLoss& loss : measured.losses) {
    rows.push_back(loss.totals.is_same(measured.minimised) ? minimised : loss.totals.detach());
    rows.push_back(loss.counts);
  }
  return at::stack(rows);
}

at::Tensor Learner::AddGradient(const DeviceBatch& batch, bool start_sums) {
  const auto pass = [&](const BatchTensors& tensors) {
    const Measurement measured =
        objective_->Measure({model_, tensors, batch, {.training = true, .bfloat16 = bfloat16_}});
    // Of the plain sum, since the divisor is known only once all ranks have added theirs.
    gradients_.Add(measured.minimised.sum(), start_sums && !replays_);
    return TableOf(measured);
  };
  return replays_ ? replays_->Run(batch.tensors, pass) : pass(batch.tensors);
}

at::Tensor Learner::NewTotals(Totals own) {
  for (const auto& [name, sum] : own.losses) {
    if (std::ranges::count(loss_names_, name) == 0) loss_names_.push_back(name);
  }
  own.stopping = asked_to_stop;
  own.saving = std::exchange(wants_save_, false);
  return Upload(at::tensor(own.Numbers(loss_names_)), model_.device());
}

// Returns the totals to count, then `totals` themselves, then the norm.
at::Tensor Learner::Apply(const Update& update, const at::Tensor& totals,
                          const at::Tensor& old_buffers) {
  const at::Tensor loss = totals[Totals::kLoss], units = totals[Totals::kUnits];
  const at::Tensor norm = optimizer_.gradients().dot(optimizer_.gradients()).sqrt();
  const at::Tensor failed = at::isfinite(loss.add(norm)).logical_not();
  const at::Tensor divisor =
      params_.max_gradient_norm ? units.maximum(norm.div(*params_.max_gradient_norm)) : units;
  optimizer_.Update({update.step, update.learning_rate, divisor.to(at::kFloat),
                     failed.logical_or(units.eq(0)).to(at::kFloat)},
                    gradients_.TakeReached());
  if (old_buffers.defined())
    model_.buffers().copy_(at::where(failed, old_buffers, model_.buffers()));
  const at::Tensor counted = totals.clone();
  counted.slice(0, Totals::kLoss).masked_fill_(failed, 0);
  counted[Totals::kSkipped].copy_(failed);
  if (skip_non_finite_) counted[Totals::kInSkipped].sub_(totals[Totals::kTooShort]).mul_(failed);
  return at::cat({Share(update, counted), totals, norm.view({1})});
}

// Returns the totals that all ranks count for this update.
at::Tensor Learner::Share(const Update& update, const at::Tensor& counted) {
  if (update.sharing == Update::Sharing::kGradients) return counted;
  unshared_totals_ =
      unshared_totals_.defined() ? Widened(unshared_totals_, counted).add(counted) : counted;
  if (update.sharing == Update::Sharing::kNothing) {
    // Each vote is counted a step later, so that no rank waits for a slower one's current step.
    gang_.Wait();
    at::Tensor earlier = std::exchange(stop_vote_, NewTotals({}));
    gang_.StartSum(stop_vote_);
    return earlier.defined() ? Widened(earlier, counted)
                             : at::zeros(counted.sizes(), counted.options());
  }
  // With the moments averaged too, the leader's checkpoint is every rank's whole state.
  for (const at::Tensor& tensor : {unshared_totals_, model_.parameters(), optimizer_.moments()})
    gang_.StartSum(tensor);
  gang_.Wait();
  model_.parameters().div_(gang_.size());
  optimizer_.moments().div_(gang_.size());
  stop_vote_.reset();
  return std::exchange(unshared_totals_, {});
}

void Learner::Seed(int64_t position) const {
  const uint64_t seed =
      data::Random(data::Purpose::kDropout, {params_.seed, position, gang_.rank()}).Next();
  SeedDevice(model_.device(), seed);
  if (model_.live() == nullptr) return;
  SeedDevice(at::kCPU, seed);
  model_.live()->Seed(seed);
}

absl::StatusOr<at::Tensor> Learner::AddBatches(Totals own, Feeder& feeder, Started& started,
                                               std::vector<at::Tensor>& tables) {
  const Update& update = started.update;
  at::Tensor totals = NewTotals(std::move(own));
  for (int64_t i = 1; i <= update.batches; ++i) {
    CAIRN_ASSIGN_OR_RETURN(DeviceBatch batch, feeder.Next());
    if (batch.host.size() == 0) continue;
    const bool start_sums = update.sharing == Update::Sharing::kGradients && i == update.batches;
    at::Tensor table;
    CAIRN_RETURN_IF_ERROR(
        WithinMemory(batch.host, gang_.size(), [&] { table = AddGradient(batch, start_sums); }));
    totals.slice(0, Totals::kTooShort).add_(table.slice(0, kIsTooShort).sum(1));
    tables.push_back(table.flatten());
    started.rows.push_back(table.size(1));
    started.batches.push_back(std::move(batch.host));
  }
  return totals;
}

absl::StatusOr<at::Tensor> Learner::WeighBatches(Totals own, Feeder& feeder, Started& started) {
  const Update& update = started.update;
  absl::StatusOr<Totals> weighed = Totals();
  for (int64_t i = 1; i <= update.batches; ++i) {
    CAIRN_ASSIGN_OR_RETURN(DeviceBatch batch, feeder.Next());
    CAIRN_RETURN_IF_ERROR(WithinMemory(batch.host, gang_.size(), [&] {
      Measurement measured;
      if (batch.host.size() > 0)
        measured = objective_->Measure({model_, batch.tensors, batch, {true, bfloat16_}});
      if (i < update.batches) return weighing_->Add(measured.losses);
      weighed = weighing_->Finish(measured.losses, update.sharing == Update::Sharing::kGradients);
    }));
    started.batches.push_back(std::move(batch.host));
  }
  CAIRN_RETURN_IF_ERROR(weighed.status());
  started.has_own_fault = !std::isfinite(weighed->minimised.total);
  return NewTotals(own += *weighed);
}

absl::Status Learner::Start(const Update& update, Feeder& feeder) {
  const bool sums_gradients = update.sharing == Update::Sharing::kGradients;
  Seed(update.step);
  if (optimizer_.Freeze(update.step) && replays_) replays_->Forget();
  // What a live module learns in its buffers may steer it, and only the leader's are saved.
  if (sums_gradients && model_.live() != nullptr) gang_.Broadcast(model_.changing_buffers());
  optimizer_.gradients().zero_();
  // The forward pass moves batch norm's running statistics, which a skipped step must not spoil.
  const at::Tensor old_buffers = skip_non_finite_ ? model_.buffers().clone() : at::Tensor();
  const Totals own{.in_skipped = skip_non_finite_ ? static_cast<double>(update.sequences) : 0};
  Started started{update};
  std::vector<at::Tensor> report(1);
  absl::StatusOr<at::Tensor> added;
  try {
    added =
        weighing_ ? WeighBatches(own, feeder, started) : AddBatches(own, feeder, started, report);
  } catch (const std::runtime_error& error) {  // As from a user's Python code.
    added = Invalid(error.what());
  }
  CAIRN_RETURN_IF_ERROR(WithContext(added.status(), update.place));
  const at::Tensor& totals = *added;
  started.loss_count = loss_names_.size();
  if (sums_gradients) {
    gradients_.StartRemainingSums();
    gang_.StartSum(totals);
    gang_.Wait();
  }
  report[0] = Apply(update, totals, old_buffers);
  started.report = at::cat(report);
  if (!model_.device().is_cpu()) {
    started.report = EmptyOnHost(started.report.sizes(), at::kDouble, model_.device())
                         .copy_(started.report, /*non_blocking=*/true);
    started.arrival.emplace(model_.device().type()).record(CurrentGpu().work);
  }
  started_.push_back(std::move(started));
  return absl::OkStatus();
}

absl::Status Learner::Collect(bool all, Totals& sum, StepCurves* curves) {
  const size_t left = all || model_.device().is_cpu() ? 0 : kUpdatesAhead;
  for (; started_.size() > left; started_.pop_front()) {
    const absl::StatusOr<Totals> totals = Read(started_.front(), curves);
    CAIRN_RETURN_IF_ERROR(WithContext(totals.status(), started_.front().update.place));
    sum += *totals;
  }
  return absl::OkStatus();
}

absl::StatusOr<Totals> Learner::Read(const Started& started, StepCurves* curves) {
  if (started.arrival) started.arrival->synchronize();
  const double* report = started.report.const_data_ptr<double>();
  const std::span names = std::span(loss_names_).first(started.loss_count);
  const int64_t size = Totals::kFirstNamed + 2 * std::ssize(names);
  Totals counted = Totals::FromNumbers(report, names);
  const Totals own = Totals::FromNumbers(report + size, names);
  const double loss = own.minimised.total, norm = report[2 * size];
  const double* table = report + 2 * size + 1;
  std::vector<std::string> ids, suspects;
  for (size_t i = 0; const data::Batch& batch : started.batches) {
    ids.insert(ids.end(), batch.ids.begin(), batch.ids.end());
    if (started.rows.empty()) continue;
    for (const int64_t row : Inspect(batch, table, started.rows[i]))
      suspects.push_back(batch.ids[row]);
    table += table_rows() * started.rows[i++];
  }
  if (started.has_own_fault) suspects = ids;
  if (curves != nullptr) {
    CAIRN_RETURN_IF_ERROR(
        curves->Add({started.update.step, started.update.learning_rate, norm / own.minimised.count,
                     std::isfinite(loss + norm) ? own : Totals()}));
  }
  if (std::isfinite(loss + norm)) return counted;
  const std::string problem =
      std::isfinite(loss) ? "the gradient is not finite for the batch with " + QuotedIds(ids)
                          : LossIsNotFinite(suspects);
  if (!skip_non_finite_) return Invalid(problem, kNonFiniteRemedy);
  absl::PrintF("warning: step %d is skipped: %s\n", started.update.step, problem);
  return counted;
}

std::vector<int64_t> Learner::Inspect(const data::Batch& batch, const double* table, int64_t rows) {
  const std::vector<int64_t> lengths(table + kLength * rows, table + (kLength + 1) * rows);
  model_.CheckLengths(batch, lengths, table[kTime * rows]);
  for (const std::string& label : batch.unknown_labels)
    warnings_.Once(label,
                   "has no label, so it counts as an error wherever a dev transcript has it");
  std::vector<int64_t> not_finite;
  for (int64_t row = 0; row < batch.size(); ++row) {
    if (!std::isfinite(table[kLoss * rows + row])) not_finite.push_back(row);
    if (table[kIsTooShort * rows + row] == 0) continue;
    warnings_.Once(batch.ids[row], absl::StrCat("is left out: the model makes ", lengths[row],
                                                " frames of it, too few for its ",
                                                batch.targets[row].size(), " labels"));
  }
  return not_finite;
}

void Learner::Remember() {
  if (!gang_.leads()) return;
  remembered_ = {model_.parameters().clone(), model_.buffers().clone(),
                 optimizer_.moments().clone()};
  remembered_missed_ = optimizer_.missed();
}

void Learner::Recall() {
  if (!gang_.leads()) return;
  model_.parameters().copy_(remembered_[0]);
  model_.buffers().copy_(remembered_[1]);
  optimizer_.moments().copy_(remembered_[2]);
  optimizer_.missed() = remembered_missed_;
}

Totals Learner::SumRows(const BatchInputs& inputs, const Measurement& measured,
                        std::vector<std::string>& suspects) {
  const data::Batch& batch = inputs.batch.host;
  const at::Tensor table = TableOf(measured).cpu();
  Totals totals;
  for (const int64_t row : Inspect(batch, table.const_data_ptr<double>(), batch.size()))
    suspects.push_back(batch.ids[row]);
  const std::vector<int64_t> errors = objective_->CountErrors(inputs, measured);
  const auto cells = table.accessor<double, 2>();
  for (int64_t row = 0; row < batch.size(); ++row) {
    totals.too_short += cells[kIsTooShort][row];
    const std::span<const int32_t> reference = batch.Reference(row);
    const auto length = static_cast<double>(std::max<size_t>(reference.size(), 1));
    totals.error_units += length;
    if (cells[kIsTooShort][row] != 0 || !std::isfinite(cells[kLoss][row])) {
      totals.errors += length;
      continue;
    }
    Totals own{.errors = errors.empty() ? 0 : static_cast<double>(errors[row]),
               .minimised = {cells[kLoss][row], cells[kUnits][row]}};
    for (int64_t i = kFirstNamed; const std::string& name : loss_names_) {
      own.losses[name] = {cells[i][row], cells[i + 1][row]};
      i += 2;
    }
    totals += own;
  }
  return totals;
}

void Learner::StartEvaluation(int64_t step, int64_t epoch) {
  objective_->SetPosition(step, epoch);
  if (model_.live() != nullptr) Seed(-epoch);
}

absl::StatusOr<Totals> Learner::Evaluate(Feeder& feeder) {
  CAIRN_ASSIGN_OR_RETURN(const DeviceBatch batch, feeder.Next());
  const BatchInputs inputs{model_, batch.tensors, batch, {.bfloat16 = bfloat16_}};
  Measurement measured;
  if (batch.host.size() > 0) {
    CAIRN_RETURN_IF_ERROR(
        WithinMemory(batch.host, gang_.size(), [&] { measured = objective_->Measure(inputs); }));
  }
  Totals totals;
  std::vector<std::string> suspects;
  if (weighing_) {
    CAIRN_ASSIGN_OR_RETURN(totals, weighing_->Measure(measured.losses));
    if (!std::isfinite(totals.minimised.total)) {
      suspects = batch.host.ids;
      totals.minimised = {};
      for (auto& [name, sum] : totals.losses) sum = {};
    }
  } else if (batch.host.size() > 0) {
    totals = SumRows(inputs, measured, suspects);
  }
  totals.skipped = std::ssize(suspects);
  const at::Tensor sum = NewTotals(totals);
  gang_.StartSum(sum);
  gang_.Wait();
  totals = Totals::FromNumbers(sum.cpu().const_data_ptr<double>(), loss_names_);
  if (totals.skipped > 0 && !skip_non_finite_)
    return Invalid(LossIsNotFinite(suspects), kNonFiniteRemedy);
  for (const std::string& id : suspects)
    warnings_.Once(id, "is left out of the dev loss, and counts as wrong: its loss is not finite");
  return totals;
}

}  // namespace cairn::train
