#include "worker/train/criterion.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/ctc_loss.h>
#include <ATen/ops/tensor.h>

#include <algorithm>

#include "absl/strings/str_format.h"
#include "ops/kernels/edit_distance.h"
#include "worker/train/host_twins.h"
#include "worker/train/own_operators.h"
#include "worker/train/races.h"
#include "worker/train/topology.h"

namespace cairn::train {
namespace {

// The batch's automata, as the operators take them. They stay on the host.
struct BatchAutomata {
  BatchAutomata(const Topology& topology, const data::Batch& batch) {
    const Automata automata = topology.Build({batch.targets.begin(), batch.targets.end()});
    edges = at::tensor(automata.edges).view({4, std::ssize(automata.log_weights)});
    log_weights = at::tensor(automata.log_weights);
    start_end_states = at::tensor(automata.start_end_states).view({2, -1});
  }

  at::Tensor edges;
  at::Tensor log_weights;
  at::Tensor start_end_states;
};

class FullSum : public Criterion {
 public:
  explicit FullSum(const Topology& topology) : topology_(topology) {}

  std::string name() const override { return "full_sum"; }
  int64_t LeastFrames(std::span<const int32_t> labels) const override {
    return topology_.LeastFrames(labels);
  }
  bool reads_host_batch() const override { return true; }
  bool counts_errors() const override { return false; }
  int64_t Errors(std::span<const int32_t>, std::span<const int32_t>) const override { return 0; }

  at::Tensor Loss(const LossInputs& inputs) const override {
    const BatchAutomata automata(topology_, inputs.batch);
    const at::Tensor& lengths = inputs.output.lengths;
    const at::Tensor costs = inputs.output.logits.transpose(0, 1).log_softmax(2).neg();
    const at::Tensor is_real =
        at::arange(costs.size(0), lengths.options()).unsqueeze(1).lt(lengths);
    const Values sums = CallOperator("cairn::fast_baum_welch", "",
                                     {costs.detach(), automata.edges, automata.log_weights.neg(),
                                      automata.start_end_states, is_real});
    // The gradient of all paths' cost is each output's share of them, which this product has too.
    const at::Tensor expected =
        sums[0].toTensor().neg().exp().mul(costs).sum(at::IntArrayRef{0, 2});
    return sums[1].toTensor()[0].add(expected.sub(expected.detach()));
  }

 private:
  Topology topology_;
};

class Ctc : public Criterion {
 public:
  explicit Ctc(const Topology& topology) : topology_(topology) {}

  std::string name() const override { return "ctc"; }
  int64_t LeastFrames(std::span<const int32_t> labels) const override {
    return topology_.LeastFrames(labels);
  }

  at::Tensor Loss(const LossInputs& inputs) const override {
    const at::Tensor& logits = inputs.output.logits;
    const at::Tensor& frames = inputs.output.lengths;
    // Without its labels, every row has a path.
    const at::Tensor label_counts = inputs.label_counts.mul(inputs.has_loss);
    const auto own = [&](const Tensors& it) {
      return CallOperator(
                 "cairn::ctc_loss", "",
                 {it[0], frames, /*logits_time_major=*/false, inputs.labels, label_counts})[0]
          .toTensor();
    };
    const auto pytorchs = [&](const Tensors& it) {
      return at::ctc_loss(it[0].log_softmax(2).transpose(0, 1), inputs.labels.clamp_min(0),
                          HostTwins::Of(frames).clamp_min(1), HostTwins::Of(label_counts),
                          /*blank=*/logits.size(2) - 1, at::Reduction::None);
    };
    const std::string work = absl::StrFormat("CTC over %d outputs, %s", logits.size(2),
                                             SizeClass(logits.size(0), logits.size(1)));
    return OwnKernelWins(work, {logits}, own, pytorchs) ? own({logits}) : pytorchs({logits});
  }

  // Silence has a loss too.
  at::Tensor Units(const LossInputs& inputs) const override {
    return inputs.label_counts.clamp_min(1);
  }

  int64_t Errors(std::span<const int32_t> best, std::span<const int32_t> labels) const override {
    std::vector<int32_t> spelt;
    std::ranges::unique_copy(best, std::back_inserter(spelt));
    std::erase(spelt, topology_.filler());
    return ops::EditDistance(labels, spelt);
  }

 private:
  Topology topology_;
};

class CrossEntropy : public Criterion {
 public:
  std::string name() const override { return "ce"; }
  int64_t LeastFrames(std::span<const int32_t>) const override { return 0; }

  at::Tensor Loss(const LossInputs& inputs) const override {
    constexpr int64_t kPadding = -1;
    const at::Tensor& logits = inputs.output.logits;
    const at::Tensor targets =
        at::constant_pad_nd(inputs.labels, {0, logits.size(1) - inputs.labels.size(1)}, kPadding);
    return at::cross_entropy_loss(logits.flatten(0, 1), targets.flatten(), {}, at::Reduction::None,
                                  kPadding)
        .view_as(targets)
        .sum(1);
  }

  int64_t Errors(std::span<const int32_t> best, std::span<const int32_t> labels) const override {
    int64_t errors = 0;
    for (size_t t = 0; t < std::min(best.size(), labels.size()); ++t)
      errors += best[t] != labels[t];
    return errors;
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
  const BatchAutomata automata(topology, batch);
  const Values found =
      CallOperator("cairn::fast_viterbi", "",
                   {scores.logits.transpose(0, 1), at::tensor(scores.lengths), automata.edges,
                    automata.log_weights, automata.start_end_states});
  const at::Tensor outputs = found[0].toTensor().t().to(at::kCPU, at::kInt).contiguous();
  std::vector<std::vector<int32_t>> paths(batch.size());
  for (int64_t row = 0; row < batch.size(); ++row) {
    if (scores.lengths[row] < topology.LeastFrames(batch.targets[row])) continue;
    const int32_t* first = outputs.const_data_ptr<int32_t>() + row * outputs.size(1);
    paths[row].assign(first, first + scores.lengths[row]);
  }
  return paths;
}

}  // namespace cairn::train
