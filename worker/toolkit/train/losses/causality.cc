#include "worker/toolkit/train/losses/causality.h"

#include <ATen/ops/randn_like.h>

#include "worker/toolkit/data/random.h"
#include "worker/toolkit/train/device/runtime.h"

namespace cairn::train {
namespace {

// A module need not take every length, so the first of these that it does take is used.
constexpr std::array<int64_t, 4> kTriedLengths = {24, 9, 4, 2};
constexpr int64_t kTriedSentences = 2;
// Relative to the largest logit. Other sizes take other kernels, and so round differently.
constexpr double kSameSizeRounding = 1e-5, kOtherSizeRounding = 1e-3;

class CausalityTrial {
 public:
  explicit CausalityTrial(const Model& model) : model_(model) {
    std::string refusal;
    for (const int64_t length : kTriedLengths) {
      length_ = length;
      try {
        Logits(Sentences(length, length, length), /*training=*/false);
        return;
      } catch (const std::exception& error) {
        refusal = error.what();
      }
    }
    throw std::runtime_error("model: as a language model it fails: " + refusal);
  }

  void Run(bool training) const {
    const char* mode = training ? "training" : "evaluation";
    const data::Batch whole = Sentences(length_, length_, length_);
    const at::Tensor expected = Logits(whole, training);
    TORCH_CHECK(AreAlike(expected, Logits(whole, training), length_, kSameSizeRounding),
                "model: in ", mode,
                " mode it gives other logits each time, though all generators are seeded, so "
                "cairn cannot tell whether it sees the labels that it is to predict; train it with "
                "`loss: {type: python}`");
    for (int64_t cut = 1; cut < length_; ++cut) {
      const at::Tensor changed = Logits(Sentences(length_, length_, cut), training);
      TORCH_CHECK(AreAlike(expected, changed, cut, kSameSizeRounding), "model: in ", mode,
                  " mode, its first ", cut,
                  " outputs change with later labels, so it would see what "
                  "it is to predict; a language model can have no bidirectional layer, batch norm "
                  "or centred convolution, and its attention must be causal");
      // In training, other sizes would draw other masks for dropout.
      if (training) continue;
      for (const int64_t padded_to : {length_, cut}) {
        at::Tensor shorter;
        try {
          shorter = Logits(Sentences(padded_to, cut, cut), training);
        } catch (const std::exception&) {
          continue;
        }
        TORCH_CHECK(AreAlike(expected, shorter, cut, kOtherSizeRounding),
                    "model: its outputs change with the length of the sentence or of the batch, so "
                    "it would see where a sentence ends; use lengths only to mask the padding");
      }
    }
  }

 private:
  // From `changed_from` on, each label is another than it would be.
  data::Batch Sentences(int64_t padded_to, int64_t length, int64_t changed_from) const {
    const int64_t classes = model_.description().input.classes;
    data::Batch batch{.ids = std::vector<std::string>(kTriedSentences, "a test"),
                      .lengths = std::vector<int64_t>(kTriedSentences, length),
                      .max_length = padded_to,
                      .frames = std::vector<float>(kTriedSentences * padded_to)};
    for (int64_t row = 0; row < kTriedSentences; ++row) {
      data::Random random(data::Purpose::kOrder, {row});
      for (int64_t t = 0; t < length; ++t) {
        const int64_t label = random.UpTo(classes - 1) + (t >= changed_from);
        batch.frames[row * padded_to + t] = static_cast<float>(label % classes);
      }
    }
    return batch;
  }

  at::Tensor Logits(const data::Batch& batch, bool training) const {
    SeedDevice(at::kCPU, 0);
    if (const LiveModule* live = model_.live()) {
      live->RestoreState("");
      live->Seed(0);
    }
    const at::Tensor buffers = model_.buffers().clone();
    const DeviceBatch placed = OnDevice(batch, {at::kCPU, /*dim=*/1});
    const DeviceOutput output = model_.Forward(placed.tensors, placed, {.training = training});
    const at::Tensor logits = output.logits.detach().clone();
    model_.buffers().copy_(buffers);
    TORCH_CHECK(output.lengths.eq(batch.lengths[0]).all().item<bool>() &&
                    logits.size(1) >= batch.lengths[0],
                "it must give an output for each label, and so cannot subsample");
    return logits;
  }

  static bool AreAlike(const at::Tensor& first, const at::Tensor& second, int64_t count,
                       double rounding) {
    const at::Tensor a = first.narrow(1, 0, count), b = second.narrow(1, 0, count);
    // Huge logits mask outputs, and are not typical.
    const double largest =
        a.abs().masked_fill(a.abs().lt(1e4).logical_not(), 0).max().item<double>();
    return a.allclose(b, /*rtol=*/rounding, /*atol=*/rounding * largest, /*equal_nan=*/true);
  }

  const Model& model_;
  int64_t length_ = 0;
};

}  // namespace

void CheckSeesNoFuture(const Model& model) {
  const Model copy(model.description(), model.network(), at::kCPU);
  const CausalityTrial trial(copy);
  for (const bool training : {false, true}) trial.Run(training);
  // A connection to later labels may start with weights of zero, and so show only once they have
  // learnt. The trial is therefore repeated with noise on all weights.
  for (const Model::Parameter& parameter : copy.trainable()) {
    const at::Tensor weight = parameter.tensor.detach();
    const double size = weight.square().mean().sqrt().item<double>();
    weight.add_(at::randn_like(weight), size > 0 ? size / 4 : 0.1);
  }
  for (const bool training : {false, true}) trial.Run(training);
  // The two modules may share the globals of a file that they import.
  if (copy.live() != nullptr) copy.live()->RestoreState("");
}

}  // namespace cairn::train
