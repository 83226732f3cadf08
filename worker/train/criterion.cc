#include "worker/train/criterion.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <numeric>

#include "ops/kernels/edit_distance.h"

namespace cairn::train {
namespace {

// Calls one of cairn's operators, whose last arguments may be left at their defaults.
c10::Stack CallOperator(const char* name, c10::Stack stack) {
  const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow(name, "");
  op.schema().checkAndNormalizeInputs(stack);
  op.callBoxed(stack);
  return stack;
}

// [row, width]
at::Tensor PaddedTargets(const data::Batch& batch, const std::vector<int64_t>& rows, int64_t width,
                         int64_t padding) {
  std::vector<int64_t> padded(rows.size() * width, padding);
  for (size_t i = 0; i < rows.size(); ++i) {
    std::ranges::copy(batch.targets[rows[i]], padded.begin() + i * width);
  }
  return at::tensor(padded).view({std::ssize(rows), width});
}

// [time, row, output]
at::Tensor TimeMajor(const at::Tensor& logits, const std::vector<int64_t>& rows) {
  at::Tensor all = logits.transpose(0, 1);
  if (std::ssize(rows) == logits.size(0)) return all;
  return all.index_select(1, at::tensor(rows).to(logits.device()));
}

class Ctc : public Criterion {
 public:
  std::string name() const override { return "ctc"; }

  BatchLoss Loss(const ModelOutput& output, const data::Batch& batch) const override {
    BatchLoss loss;
    std::vector<int64_t> frames, labels;
    for (int64_t row = 0; row < batch.size(); ++row) {
      const std::vector<int32_t>& target = batch.targets[row];
      int64_t needed = std::ssize(target);  // And a blank between equal neighbours.
      for (size_t i = 1; i < target.size(); ++i) needed += target[i] == target[i - 1];
      if (needed > output.lengths[row]) continue;
      loss.rows.push_back(row);
      frames.push_back(output.lengths[row]);
      labels.push_back(std::ssize(target));
      loss.units += std::max<int64_t>(labels.back(), 1);  // Silence has a loss too.
    }
    if (loss.rows.empty()) return loss;
    const at::Device device = output.logits.device();
    const int64_t width = std::max<int64_t>(std::ranges::max(labels), 1);
    loss.values = CallOperator("cairn::ctc_loss",
                               {TimeMajor(output.logits, loss.rows), at::tensor(frames).to(device),
                                /*logits_time_major=*/true,
                                PaddedTargets(batch, loss.rows, width, 0).to(device),
                                at::tensor(labels).to(device)})[0]
                      .toTensor();
    return loss;
  }

  int64_t Errors(const ModelOutput& output, const data::Batch& batch,
                 const std::vector<int64_t>& rows) const override {
    const at::Tensor scores = output.logits.cpu().contiguous();
    int64_t errors = 0;
    for (const int64_t row : rows) {
      errors += ops::EditDistance(batch.targets[row],
                                  GreedySearch(ScoresOf(scores, row, output.lengths[row])));
    }
    return errors;
  }
};

class CrossEntropy : public Criterion {
 public:
  std::string name() const override { return "ce"; }

  BatchLoss Loss(const ModelOutput& output, const data::Batch& batch) const override {
    BatchLoss loss{.rows = std::vector<int64_t>(batch.size()),
                   .units = std::reduce(output.lengths.begin(), output.lengths.end())};
    std::iota(loss.rows.begin(), loss.rows.end(), 0);
    const at::Tensor targets = Targets(output, batch, loss.rows);
    loss.values = at::cross_entropy_loss(output.logits.flatten(0, 1), targets.flatten(), {},
                                         at::Reduction::None, kPadding)
                      .view_as(targets)
                      .sum(1);
    return loss;
  }

  int64_t Errors(const ModelOutput& output, const data::Batch& batch,
                 const std::vector<int64_t>& rows) const override {
    const at::Tensor targets = Targets(output, batch, rows);
    return output.logits.argmax(2)
        .ne(targets)
        .logical_and(targets.ne(kPadding))
        .sum()
        .item<int64_t>();
  }

 private:
  static constexpr int64_t kPadding = -1;

  static at::Tensor Targets(const ModelOutput& output, const data::Batch& batch,
                            const std::vector<int64_t>& rows) {
    return PaddedTargets(batch, rows, output.logits.size(1), kPadding).to(output.logits.device());
  }
};

}  // namespace

FrameScores ScoresOf(const at::Tensor& scores, int64_t row, int64_t frames) {
  const int64_t outputs = scores.size(2);
  return {
      std::span(scores.const_data_ptr<float>() + row * scores.size(1) * outputs, frames * outputs),
      outputs};
}

std::unique_ptr<Criterion> Criterion::Create(const Description& description) {
  if (description.loss_type() == "cross_entropy") return std::make_unique<CrossEntropy>();
  return std::make_unique<Ctc>();
}

}  // namespace cairn::train
