#include "worker/toolkit/train/export/label_exports.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include "base/status.h"
#include "worker/graph/decoder.h"
#include "worker/graph/functions.h"
#include "worker/toolkit/train/device/runtime.h"
#include "worker/toolkit/train/export/check.h"
#include "worker/toolkit/train/export/files.h"
#include "worker/toolkit/train/export/wrapper.h"
#include "worker/toolkit/train/inference/attention_recognition.h"

namespace cairn::train {
namespace {

using Ports = std::vector<graph::ValueInfo>;

graph::Size Axis(std::string name) { return {.expression = std::move(name)}; }

graph::ValueInfo Reals(std::string name, std::vector<graph::Size> shape) {
  return Port(std::move(name), formats::DType::kFloat32, std::move(shape));
}

graph::ValueInfo Integers(std::string name, std::vector<graph::Size> shape) {
  return Port(std::move(name), formats::DType::kInt64, std::move(shape));
}

class FunctionFiles {
 public:
  explicit FunctionFiles(const ExportInputs& inputs) : in_(inputs) { SeedDevice(at::kCPU, 0); }

  absl::Status Write(const std::string& name, const Ports& inputs,
                     std::vector<std::string> outputs) {
    CAIRN_ASSIGN_OR_RETURN(const graph::Program program,
                           graph::WithWeights(in_.model.network().functions.at(name).portable,
                                              inputs, in_.checkpoint));
    exporter::Options options{.output_names = std::move(outputs)};
    for (const graph::ValueInfo& input : inputs) {
      std::map<int, std::string>& axes = options.input_axes.emplace_back();
      for (int axis = 0; axis < std::ssize(input.shape); ++axis) {
        if (input.shape[axis].fixed < 0) axes[axis] = input.shape[axis].expression;
      }
    }
    written_.names.push_back(name);
    return in_.files.Write(name, program, options);
  }

  Tensors Run(const std::string& name, const Tensors& inputs) const {
    return in_.files.Run(name, inputs);
  }

  // Both are [row, count, output].
  absl::Status Compare(std::string_view name, const at::Tensor& expected,
                       const at::Tensor& got) const {
    const std::vector<int64_t> lengths(expected.size(0), expected.size(1));
    return in_.files.Compare(name, {expected, lengths}, {got, lengths});
  }

  const ExportedFunctions& written() const { return written_; }

 private:
  const ExportInputs& in_;
  ExportedFunctions written_;
};

// Steps are compared with the checkpoint's logits for whole sequences, so the caches are checked
// too.
struct CheckedSteps {
  int64_t rows, width, frames, labels;
};
constexpr std::array<CheckedSteps, 4> kCheckedSteps = {
    {{1, 1, 1, 1}, {3, 1, 18, 2}, {1, 4, 101, 5}, {2, 3, 37, 12}}};

absl::Status WriteDecoderFiles(const Model& model, FunctionFiles& files) {
  const graph::Network& network = model.network();
  const graph::BlockOptions decoder = DecoderOptionsOf(model.description(), network.output_dim);
  const graph::Size batch = Axis("batch"), time = Axis("time"), prefixes = Axis("prefixes");
  const graph::Size heads{decoder.heads}, size{decoder.head_size()};
  const graph::ValueInfo encoded = Reals("encoded", {batch, time, {network.output_dim}});
  const graph::ValueInfo lengths = Integers("lengths", {batch});
  if (network.functions.contains(graph::kCtcOutput))
    CAIRN_RETURN_IF_ERROR(files.Write(graph::kCtcOutput, {encoded}, {"logits"}));
  CAIRN_RETURN_IF_ERROR(files.Write(
      graph::kDecoder, {encoded, lengths, Integers("labels", {batch, Axis("count")})}, {"logits"}));
  Ports step = {Integers("labels", {batch, Axis("width")}), Integers("positions", {prefixes}),
                lengths};
  std::vector<std::string> memory, results = {"logits"};
  for (int64_t i = 0; i < 2 * decoder.blocks; ++i)
    step.push_back(
        Reals(memory.emplace_back(absl::StrCat("memory_", i)), {batch, heads, time, size}));
  for (int64_t i = 0; i < 2 * decoder.blocks; ++i) {
    step.push_back(Reals(absl::StrCat("cache_", i), {prefixes, heads, Axis("past"), size}));
    results.push_back("next_" + step.back().name);
  }
  CAIRN_RETURN_IF_ERROR(files.Write(graph::kDecoderMemory, {encoded, lengths}, memory));
  return files.Write(graph::kDecoderStep, step, results);
}

absl::Status CheckDecoderFiles(const Model& model, const CheckedSteps& sizes,
                               FunctionFiles& files) {
  const auto [rows, width, frames, count] = sizes;
  const at::Tensor encoded = at::randn({rows, frames, model.network().output_dim});
  const at::Tensor lengths = at::arange(frames, frames - 5 * rows, -5);
  const at::Tensor labels =
      at::randint(std::ssize(model.description().OutputNames()), {rows, width, count}, at::kLong);
  if (model.network().functions.contains(graph::kCtcOutput)) {
    CAIRN_RETURN_IF_ERROR(files.Compare(graph::kCtcOutput,
                                        model.Call(graph::kCtcOutput, {encoded})[0],
                                        files.Run(graph::kCtcOutput, {encoded})[0]));
  }
  const Tensors whole = {encoded.repeat_interleave(width, 0), lengths.repeat_interleave(width, 0),
                         labels.flatten(0, 1)};
  const at::Tensor expected = model.Call(graph::kDecoder, whole)[0];
  CAIRN_RETURN_IF_ERROR(
      files.Compare(graph::kDecoder, expected, files.Run(graph::kDecoder, whole)[0]));
  const Tensors memory = files.Run(graph::kDecoderMemory, {encoded, lengths});
  Tensors cache(memory.size(), at::zeros({rows * width, memory[0].size(1), 0, memory[0].size(3)}));
  Tensors logits;
  for (int64_t position = 0; position < count; ++position) {
    Tensors given = {labels.select(2, position), at::full({rows * width}, position, at::kLong),
                     lengths};
    given.insert(given.end(), memory.begin(), memory.end());
    given.insert(given.end(), cache.begin(), cache.end());
    const Tensors results = files.Run(graph::kDecoderStep, given);
    logits.push_back(results[0].flatten(0, 1));
    cache.assign(results.begin() + 1, results.end());
  }
  return files.Compare(graph::kDecoderStep, expected, at::stack(logits, 1));
}

absl::Status CheckLabelStep(const Model& model, const Ports& ports, int64_t rows, int64_t count,
                            FunctionFiles& files) {
  data::Batch batch = MakeBatch(model.description().input, rows, count);
  batch.lengths.assign(rows, count);
  const at::Tensor labels = at::tensor(batch.frames).view({rows, count}).to(at::kLong);
  Tensors given = ZerosFor(ports, rows), logits;
  for (int64_t position = 0; position < count; ++position) {
    given[0] = labels.select(1, position);
    given[1] = at::full({rows}, position, at::kLong);
    const Tensors results = files.Run(graph::kLabelStep, given);
    logits.push_back(results[0]);
    std::copy(results.begin() + 1, results.end(), given.begin() + 2);
  }
  return files.Compare(graph::kLabelStep, model.Apply(batch).logits, at::stack(logits, 1));
}

}  // namespace

absl::StatusOr<ExportedFunctions> ExportDecoder(const ExportInputs& inputs) {
  FunctionFiles files(inputs);
  CAIRN_RETURN_IF_ERROR(WriteDecoderFiles(inputs.model, files));
  for (const CheckedSteps& sizes : kCheckedSteps)
    CAIRN_RETURN_IF_ERROR(CheckDecoderFiles(inputs.model, sizes, files));
  return files.written();
}

absl::StatusOr<ExportedFunctions> ExportLabelStep(const ExportInputs& inputs) {
  const auto& functions = inputs.model.network().functions;
  if (!functions.contains(graph::kLabelStep)) return ExportedFunctions();
  const graph::Graph& step = functions.at(graph::kLabelStep).portable;
  Ports ports;
  std::vector<std::string> results = {"logits"};
  for (const graph::Value input : step.inputs) {
    ports.push_back(step.infos[input.id]);
    if (ports.size() > 2) results.push_back("next_" + ports.back().name);
  }
  FunctionFiles files(inputs);
  CAIRN_RETURN_IF_ERROR(files.Write(graph::kLabelStep, ports, results));
  for (const CheckedSteps& sizes : kCheckedSteps)
    CAIRN_RETURN_IF_ERROR(CheckLabelStep(inputs.model, ports, sizes.rows, sizes.labels, files));
  return files.written();
}

}  // namespace cairn::train
