// The sum over all paths through a left-to-right HMM.
#include "worker/toolkit/train/inference/frame_recognition.h"
#include "worker/toolkit/train/inference/paths.h"
#include "worker/toolkit/train/losses/loss_type.h"
#include "worker/toolkit/train/losses/sequence_objective.h"

namespace cairn::train {
namespace {

Topology HmmTopology(const Description& description) {
  return Topology::Hmm(description.LossOptions<params::FullSumLoss>(),
                       description.vocabulary.size());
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
    return {CostOfAllPaths(topology_, inputs.model.description().vocabulary, inputs.batch,
                           inputs.output.logits, inputs.output.lengths)};
  }

  Topology topology_;
};

}  // namespace

LossType FullSumLoss() {
  const auto output_names = [](const Description& it) {
    return HmmTopology(it).OutputNames(it.vocabulary.labels());
  };
  return {.layout = {.output_names = output_names},
          .objective = [](const Model& model) -> std::unique_ptr<Objective> {
            return std::make_unique<FullSum>(HmmTopology(model.description()));
          },
          .search = SearchFrames,
          .search_abilities = FrameSearchAbilities,
          .topology = HmmTopology};
}

}  // namespace cairn::train
