// The loss `ctc`, with any further CTC losses on inner layers.
#include <algorithm>

#include "ops/kernels/edit_distance.h"
#include "worker/toolkit/data/labels/phonemes.h"
#include "worker/toolkit/train/losses/ctc_parts.h"
#include "worker/toolkit/train/losses/intermediate_ctc.h"

namespace cairn::train {
namespace {

IntermediateCtc IntermediateCtcOf(const Description& description) {
  return {description.LossOptions<params::CtcLoss>().intermediate_ctc, description};
}

class Ctc : public CtcObjective {
 public:
  explicit Ctc(const Description& description)
      : CtcObjective(description),
        intermediate_(IntermediateCtcOf(description)),
        sums_variants_(SumsVariants(description)) {}

  std::vector<std::string> LossNames() const override { return intermediate_.WithNames({"ctc"}); }
  std::string ErrorName() const override { return "ctc"; }
  std::string_view WhyNoReplays() const override {
    return sums_variants_ ? "each batch's pronunciation variants are prepared on the host" : "";
  }

  std::vector<int64_t> CountErrors(const BatchInputs& inputs,
                                   const Measurement& measured) const override {
    const data::Vocabulary& vocabulary = inputs.model.description().vocabulary;
    auto transcript = inputs.batch.host.transcripts.begin();
    return CompareBestOutputs(
        measured.output, inputs.batch.host, [&](auto best, auto labels) -> int64_t {
          std::vector<int32_t> spelt;
          std::ranges::unique_copy(best, std::back_inserter(spelt));
          std::erase(spelt, topology().filler());
          if (sums_variants_)
            return data::EditsToClosestVariant(vocabulary.Pronounce(*transcript++), spelt);
          return ops::EditDistance(labels, spelt);
        });
  }

 private:
  std::vector<at::Tensor> Losses(const LossInputs& inputs) const override {
    return intermediate_.WithLosses({CtcLosses(inputs.output.logits, inputs)}, inputs);
  }

  at::Tensor Combine(const std::vector<at::Tensor>& losses) const override {
    return intermediate_.AddTo(losses[0], losses);
  }

  IntermediateCtc intermediate_;
  bool sums_variants_;
};

}  // namespace

LossType CtcLoss() {
  LossType type = WithCtcOutputs([](const Model& model) -> std::unique_ptr<Objective> {
    return std::make_unique<Ctc>(model.description());
  });
  type.layout.taps = [](const Description& it) { return IntermediateCtcOf(it).taps(); };
  return type;
}

}  // namespace cairn::train
