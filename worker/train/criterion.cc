#include "worker/train/criterion.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <numeric>

#include "ops/kernels/edit_distance.h"
#include "worker/train/topology.h"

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

std::vector<int64_t> RowsWithPaths(const Topology& topology, const ModelOutput& output,
                                   const data::Batch& batch) {
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < batch.size(); ++row) {
    if (topology.HasPath(batch.targets[row], output.lengths[row])) rows.push_back(row);
  }
  return rows;
}

// What the operators on automata take, for some rows of a batch.
struct PathProblem {
  PathProblem(const Topology& topology, const ModelOutput& output, const data::Batch& batch,
              const std::vector<int64_t>& rows) {
    std::vector<std::span<const int32_t>> labels;
    std::vector<int64_t> frames;
    for (const int64_t row : rows) {
      labels.emplace_back(batch.targets[row]);
      frames.push_back(output.lengths[row]);
    }
    const Automata automata = topology.Build(labels);
    lengths = at::tensor(frames).to(output.logits.device());
    edges = at::tensor(automata.edges).view({4, -1});
    log_weights = at::tensor(automata.log_weights);
    start_end_states = at::tensor(automata.start_end_states).view({2, -1});
  }

  at::Tensor lengths;
  at::Tensor edges;
  at::Tensor log_weights;
  at::Tensor start_end_states;
};

class FullSum : public Criterion {
 public:
  explicit FullSum(const Topology& topology) : topology_(topology) {}

  std::string name() const override { return "full_sum"; }
  bool counts_errors() const override { return false; }
  int64_t Errors(const ModelOutput&, const data::Batch&,
                 const std::vector<int64_t>&) const override {
    return 0;
  }

  BatchLoss Loss(const ModelOutput& output, const data::Batch& batch) const override {
    BatchLoss loss{.rows = RowsWithPaths(topology_, output, batch)};
    if (loss.rows.empty()) return loss;
    for (const int64_t row : loss.rows) loss.units.push_back(output.lengths[row]);
    const PathProblem problem(topology_, output, batch, loss.rows);
    const at::Tensor costs = TimeMajor(output.logits, loss.rows).log_softmax(2).neg();
    const at::Tensor is_real =
        at::arange(costs.size(0), problem.lengths.options()).unsqueeze(1).lt(problem.lengths);
    const c10::Stack sums = CallOperator("cairn::fast_baum_welch",
                                         {costs.detach(), problem.edges, problem.log_weights.neg(),
                                          problem.start_end_states, is_real.to(at::kFloat)});
    // The gradient of all paths' cost is each output's share of them, which this product has too.
    const at::Tensor expected = sums[0].toTensor().neg().exp().mul(costs).sum({0, 2});
    loss.values = sums[1].toTensor()[0].add(expected.sub(expected.detach()));
    return loss;
  }

 private:
  Topology topology_;
};

class Ctc : public Criterion {
 public:
  explicit Ctc(const Topology& topology) : topology_(topology) {}

  std::string name() const override { return "ctc"; }

  BatchLoss Loss(const ModelOutput& output, const data::Batch& batch) const override {
    BatchLoss loss{.rows = RowsWithPaths(topology_, output, batch)};
    std::vector<int64_t> frames, labels;
    for (const int64_t row : loss.rows) {
      frames.push_back(output.lengths[row]);
      labels.push_back(std::ssize(batch.targets[row]));
      loss.units.push_back(std::max<int64_t>(labels.back(), 1));  // Silence has a loss too.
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

 private:
  Topology topology_;
};

class CrossEntropy : public Criterion {
 public:
  std::string name() const override { return "ce"; }

  BatchLoss Loss(const ModelOutput& output, const data::Batch& batch) const override {
    BatchLoss loss{.rows = std::vector<int64_t>(batch.size()), .units = output.lengths};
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
    return TimeMajor(output.logits, rows)
        .argmax(2)
        .t()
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
  const Topology topology(description.loss, description.vocabulary.size());
  if (description.loss_type() == "full_sum") return std::make_unique<FullSum>(topology);
  return std::make_unique<Ctc>(topology);
}

std::vector<std::vector<int32_t>> BestPaths(const Description& description,
                                            const ModelOutput& scores, const data::Batch& batch) {
  const Topology topology(description.loss, description.vocabulary.size());
  std::vector<std::vector<int32_t>> paths(batch.size());
  const std::vector<int64_t> rows = RowsWithPaths(topology, scores, batch);
  if (rows.empty()) return paths;
  const PathProblem problem(topology, scores, batch, rows);
  const c10::Stack found = CallOperator(
      "cairn::fast_viterbi", {TimeMajor(scores.logits, rows), problem.lengths, problem.edges,
                              problem.log_weights, problem.start_end_states});
  const at::Tensor outputs = found[0].toTensor().t().to(at::kCPU, at::kInt).contiguous();
  for (size_t i = 0; i < rows.size(); ++i) {
    const int32_t* first = outputs.const_data_ptr<int32_t>() + i * outputs.size(1);
    paths[rows[i]].assign(first, first + scores.lengths[rows[i]]);
  }
  return paths;
}

}  // namespace cairn::train
