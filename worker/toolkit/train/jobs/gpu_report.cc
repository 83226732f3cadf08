#include "worker/toolkit/train/jobs/gpu_report.h"

#include <torch/version.h>

#include <random>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "ops/torch/card_check.h"
#include "proto/spec/struct_json.h"
#include "worker/toolkit/train/device/runtime.h"
#include "worker/toolkit/train/interpreter/layer_check.h"
#include "worker/toolkit/train/interpreter/races.h"
#include "worker/toolkit/train/learning/learner.h"

namespace cairn::train {
namespace {

constexpr int64_t kTrialSteps = 8;
constexpr int64_t kTrialLabels = 26;

struct TrialSize {
  int64_t sequences;
  int64_t frames;
  int64_t units;
};

// Ragged noise, each with the same short transcript.
class Noise final : public data::Dataset {
 public:
  explicit Noise(const TrialSize& size) : Dataset("noise", {.dim = 16}), size_(size) {}

  int64_t size() const override { return size_.sequences; }
  int64_t frames(int64_t index) const override {
    return size_.frames - index * size_.frames / (2 * size_.sequences);
  }
  absl::StatusOr<formats::Utterance> ReadUtterance(int64_t index) const override {
    return formats::Utterance{.id = absl::StrCat("noise ", index), .text = "ab"};
  }
  absl::Status ReadFrames(int64_t index, int64_t, std::span<float> out) const override {
    std::minstd_rand random(index + 1);
    std::normal_distribution<float> normal;
    std::ranges::generate(out, [&] { return normal(random); });
    return absl::OkStatus();
  }
  absl::StatusOr<std::vector<std::string>> ClassNames(const std::string&) const override {
    return Invalid("noise has no classes");
  }
  absl::StatusOr<std::vector<int32_t>> ReadClasses(const std::string&, int64_t) const override {
    return Invalid("noise has no classes");
  }

 private:
  TrialSize size_;
};

struct TrialResult {
  double loss = 0;     // The mean over all steps.
  double seconds = 0;  // Of the last step, on a GPU.
};

absl::StatusOr<TrialResult> TrainOnNoise(const Json& layers, const char* precision,
                                         const TrialSize& size, at::Device device) {
  CAIRN_ASSIGN_OR_RETURN(const auto params,
                         params::FromJson<params::Train>({{"train", "noise"},
                                                          {"model", {{"layers", layers}}},
                                                          {"precision", precision},
                                                          {"max_gradient_norm", 5}}));
  const Noise noise(size);
  Json labels = {{"type", "characters"}, {"labels", Json::array()}};
  for (int64_t i = 0; i < kTrialLabels; ++i) labels["labels"].push_back(std::string(1, 'a' + i));
  CAIRN_ASSIGN_OR_RETURN(data::Vocabulary vocabulary, data::Vocabulary::FromJson(labels));
  const Description description{params::ToJson(params.model), params::ToJson(params.loss),
                                noise.type(), vocabulary};
  CAIRN_ASSIGN_OR_RETURN(graph::Network network, description.BuildNetwork());
  Model model(description, std::move(network), device);
  CAIRN_RETURN_IF_ERROR(model.Initialize(/*seed=*/1, noise));
  CAIRN_ASSIGN_OR_RETURN(const auto alone, Gang::Join({}, device, nullptr));
  Learner learner(params, model, *alone, /*cpus=*/2);
  const data::Targets targets(description.vocabulary);
  const auto feeder = learner.Feed({&noise, &targets},
                                   data::BatchPlan(kTrialSteps, data::WholeSequences(noise)), true);
  TrialResult result;
  for (int64_t step = 1; step <= kTrialSteps; ++step) {
    absl::Status status;
    const auto update = [&] { status = learner.Start({step, /*learning_rate=*/1e-4}, *feeder); };
    if (device.is_cpu()) {
      update();
    } else {
      result.seconds = CurrentGpu().accelerator.Seconds(update);
    }
    CAIRN_RETURN_IF_ERROR(status);
  }
  Totals totals;
  CAIRN_RETURN_IF_ERROR(learner.Collect(/*all=*/true, totals));
  result.loss = totals.minimised.total / totals.minimised.count;
  return result;
}

// Prints one row of the table. `check` gives the details of a success.
bool Row(const std::string& subject, const std::function<absl::StatusOr<std::string>()>& check) {
  absl::StatusOr<std::string> details;
  try {
    details = check();
  } catch (const c10::Error& error) {
    details = Invalid(error.what_without_backtrace());
  } catch (const std::exception& error) {
    details = Invalid(error.what());
  }
  absl::PrintF("%-6s  %-36s  %s\n", details.ok() ? "ok" : "FAILED", subject,
               details.ok() ? *details : details.status().message());
  return details.ok();
}

bool CheckKernels(at::Device device) {
  const ops::Device own{device.is_cuda() ? ops::DeviceKind::kCuda : ops::DeviceKind::kPrivateUse,
                        device.index()};
  bool passed = true;
  for (const ops::Operator& op : ops::AllOperators()) {
    passed &= Row(op.Name(), [&] {
      ops::CheckOnCard(op, own);
      return "equals the CPU";
    });
  }
  for (const std::string& op : LayersWithGpuKernels()) {
    passed &= Row(op, [&] {
      CheckLayerOnCard(op, device);
      return "equals the CPU";
    });
  }
  return passed;
}

// The races run within these, and log their times.
bool CheckTraining(at::Device device) {
  const bool is_small = CurrentGpu().card.memory_bytes < int64_t{2} << 30;
  const TrialSize size = is_small ? TrialSize{3, 24, 8} : TrialSize{32, 400, 256};
  const std::map<std::string, Json> models = {
      {"BLSTM", {{{"type", "stack"}, {"frames", 2}}, {{"type", "lstm"}, {"units", size.units}}}},
      {"Conformer",
       {{{"type", "conv_subsampling"}, {"units", size.units}, {"channels", 8}},
        {{"type", "conformer"}, {"blocks", 2}, {"dropout", 0}}}}};
  bool passed = true;
  for (const auto& [name, layers] : models) {
    const absl::StatusOr<TrialResult> on_cpu = TrainOnNoise(layers, "float32", size, at::kCPU);
    for (const auto& [precision, tolerance] : {std::pair{"float32", 2e-3}, {"bfloat16", 5e-2}}) {
      RaceResults().clear();
      passed &= Row(absl::StrCat(name, " in ", precision), [&]() -> absl::StatusOr<std::string> {
        CAIRN_RETURN_IF_ERROR(on_cpu.status());
        CAIRN_ASSIGN_OR_RETURN(const TrialResult on_gpu,
                               TrainOnNoise(layers, precision, size, device));
        std::string text =
            absl::StrFormat("loss %.4f over %d steps, %.4f on the CPU; %.2f ms a step", on_gpu.loss,
                            kTrialSteps, on_cpu->loss, 1e3 * on_gpu.seconds);
        if (std::abs(on_gpu.loss / on_cpu->loss - 1) <= tolerance) return text;
        return Invalid(text);
      });
    }
  }
  return passed;
}

}  // namespace

int DescribeGpus() {
  const absl::StatusOr<Accelerator*> accelerator = LoadAccelerator();
  const GpuLibraries libraries = accelerator.ok() ? (*accelerator)->Libraries() : GpuLibraries();
  const absl::StatusOr<std::vector<Card>> cards =
      accelerator.ok() ? (*accelerator)->Cards() : accelerator.status();
  Json description = {{"version", TORCH_VERSION},
                      {"cuda", libraries.cuda},
                      {"cudnn", libraries.cudnn},
                      {"nccl", libraries.nccl},
                      {"gpu_architectures", libraries.architectures},
                      {"gpus", Json::array()},
                      {"no_gpu_reason", cards.status().message()}};
  for (const Card& card : cards.value_or(std::vector<Card>())) {
    description["gpus"].push_back({{"name", card.name},
                                   {"memory_bytes", card.memory_bytes},
                                   {"architecture", card.architecture}});
  }
  absl::PrintF("%s\n", description.dump());
  return 0;
}

int CheckGpus() {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // A crash must not take the rows before it along.
  const absl::StatusOr<Accelerator*> accelerator = LoadAccelerator();
  const absl::StatusOr<std::vector<Card>> cards =
      accelerator.ok() ? (*accelerator)->Cards() : accelerator.status();
  if (!cards.ok()) {
    absl::PrintF("There is no GPU to check: %s.\n", cards.status().message());
    return 1;
  }
  const GpuLibraries libraries = (*accelerator)->Libraries();
  absl::PrintF("PyTorch %s, CUDA %s, cuDNN %s, NCCL %s; kernels for sm_%s\n", TORCH_VERSION,
               libraries.cuda, libraries.cudnn, libraries.nccl,
               absl::StrJoin(libraries.architectures, ", sm_"));
  bool passed = StartRuntime(/*cpus=*/4, /*gpus=*/0).ok();
  for (int index = 0; index < std::ssize(*cards); ++index) {
    const Card& card = (*cards)[index];
    absl::PrintF("\nGPU %d: %s, sm_%d, %.0f GiB\n", index, card.name, card.architecture,
                 card.memory_bytes / 0x1p30);
    passed &= Row("all of the above", [&]() -> absl::StatusOr<std::string> {
      CAIRN_ASSIGN_OR_RETURN(const at::Device device, UseCard(index));
      const bool kernels_pass = CheckKernels(device);
      if (CheckTraining(device) && kernels_pass) return "";
      return Invalid("");
    });
  }
  return passed ? 0 : 1;
}

}  // namespace cairn::train
