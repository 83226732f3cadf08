// The sum over all paths through a left-to-right HMM.
#include <ATen/ops/arange.h>

#include "proto/spec/struct_json.h"
#include "worker/train/losses/loss_type.h"
#include "worker/train/losses/sequence_objective.h"
#include "worker/train/own_operators.h"
#include "worker/train/paths.h"

namespace cairn::train {
namespace {

Topology HmmTopology(const Description& description) {
  const params::Loss loss = params::FromJson<params::Loss>(description.loss).value();
  return Topology::Hmm(std::get<params::FullSumLoss>(loss), description.vocabulary.size());
}

class FullSum : public SequenceObjective {
 public:
  explicit FullSum(const Topology& topology) : topology_(topology) {}

  std::vector<std::string> LossNames() const override { return {"full_sum"}; }
  int64_t LeastFrames(std::span<const int32_t> labels) const override {
    return topology_.LeastFrames(labels);
  }
  std::string_view WhyNoReplays() const override {
    return "this loss prepares each batch on the host";
  }

 private:
  std::vector<at::Tensor> Losses(const LossInputs& inputs) const override {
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
    return {sums[1].toTensor()[0].add(expected.sub(expected.detach()))};
  }

  Topology topology_;
};

}  // namespace

LossType FullSumLoss() {
  return {
      .output_names =
          [](const Description& it) { return HmmTopology(it).OutputNames(it.vocabulary.labels()); },
      .objective = [](const Model& model) -> std::unique_ptr<Objective> {
        return std::make_unique<FullSum>(HmmTopology(model.description()));
      },
      .topology = HmmTopology};
}

}  // namespace cairn::train
