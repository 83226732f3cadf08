#include "worker/toolkit/train/export/transducer_export.h"

#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "proto/params/export/onnx_export.h"
#include "worker/graph/transducer.h"
#include "worker/toolkit/train/device/runtime.h"
#include "worker/toolkit/train/export/files.h"
#include "worker/toolkit/train/export/sherpa_encoders.h"
#include "worker/toolkit/train/export/sherpa_onnx.h"
#include "worker/toolkit/train/export/wrapper.h"
#include "worker/toolkit/train/inference/transducer_recognition.h"

namespace cairn::train {
namespace {

// Numbers of queries. sherpa-onnx asks for one, or for one with each hypothesis of each sequence.
constexpr std::array<int64_t, 4> kCheckedQueries = {1, 2, 7, 256};

class TransducerExport {
 public:
  explicit TransducerExport(const ExportInputs& inputs)
      : in_(inputs),
        description_(inputs.model.description()),
        options_(TransducerOptionsOf(description_)),
        numbers_(ExportedNumbers(description_)) {}

  absl::StatusOr<ExportedFunctions> Run() {
    absl::StatusOr<Json> arguments = SherpaArguments(in_);
    if (in_.params.sherpa_onnx)
      CAIRN_RETURN_IF_ERROR(WithContext(arguments.status(), "sherpa_onnx"));
    SeedDevice(at::kCPU, 0);
    // If sherpa-onnx would compute the wrong features for this model, the predictor gets no
    // metadata, and sherpa-onnx then refuses to load it. That is not needed for an encoder that
    // takes waveforms, which cannot be given features at all.
    CAIRN_RETURN_IF_ERROR(WritePredictor(arguments.ok() || !description_.input.front_end.empty()));
    CAIRN_RETURN_IF_ERROR(WriteJoiner());
    CAIRN_RETURN_IF_ERROR(WriteTokens(description_));
    Json report;
    if (arguments.ok()) {
      const int64_t copies = in_.params.sherpa_onnx.value_or(params::SherpaOnnx())
                                 .max_labels_per_frame.value_or(UsualLabelsPerFrame(options_));
      CAIRN_ASSIGN_OR_RETURN(report, WriteSherpaEncoders(in_, copies));
      absl::PrintF(
          "give sherpa-onnx encoder.onnx, predictor.onnx, joiner.onnx, tokens.txt and %s\n",
          arguments->dump());
    } else {
      absl::PrintF("sherpa-onnx cannot run this model: %s\n", arguments.status().message());
      arguments = Json{{"refused", arguments.status().message()}};
    }
    report["sherpa_onnx"] = *arguments;
    return ExportedFunctions{{graph::kPredictor, graph::kJoiner}, report};
  }

 private:
  static graph::ValueInfo Rows(std::string name, formats::DType dtype, int64_t width) {
    return Port(std::move(name), dtype, {{.expression = "batch"}, {width}});
  }

  // An export numbers the blank 0. So in each weight that has a row for each output, this moves the
  // blank's row to the front.
  absl::StatusOr<graph::Program> ProgramOf(graph::Graph graph,
                                           const std::vector<graph::ValueInfo>& inputs) const {
    CAIRN_ASSIGN_OR_RETURN(graph::Program program,
                           graph::WithWeights(std::move(graph), inputs, in_.checkpoint));
    for (size_t i = 0; i < program.weights.size(); ++i) {
      const std::string& name = program.graph.weights[i].name;
      if (!name.starts_with("predictor.embedding.") && !name.starts_with("joiner.output."))
        continue;
      std::string bytes = *program.weights[i];
      const int64_t row = std::ssize(bytes) / numbers_.numel();
      const auto blank = bytes.begin() + description_.blank() * row;
      std::rotate(bytes.begin(), blank, blank + row);
      program.weights[i] = std::make_shared<const std::string>(std::move(bytes));
    }
    return program;
  }

  static ModelOutput AsSequence(const at::Tensor& rows) {
    return {rows.unsqueeze(0), {rows.size(0)}};
  }

  absl::Status WritePredictor(bool with_metadata) {
    const int64_t context = options_.predictor.context;
    // sherpa-onnx starts from -1 and the blank, where we have only blanks.
    graph::Graph graph = in_.model.network().functions.at(graph::kPredictor).portable;
    const graph::Value clamped = std::exchange(graph.inputs[0], graph.NewValue());
    graph.nodes.insert(graph.nodes.begin(), {"aten::clamp_min", {graph.inputs[0], 0}, {clamped}});
    CAIRN_ASSIGN_OR_RETURN(
        const graph::Program program,
        ProgramOf(std::move(graph), {Rows("context", formats::DType::kInt64, context)}));
    exporter::Options options{.output_names = {"predicted"}, .output_axes = {{{0, "batch"}}}};
    if (with_metadata) {
      options.metadata = {{"context_size", absl::StrCat(context)},
                          {"vocab_size", absl::StrCat(numbers_.numel())}};
    }
    CAIRN_RETURN_IF_ERROR(in_.files.Write(graph::kPredictor, program, options));
    for (const int64_t queries : kCheckedQueries) {
      const at::Tensor contexts = at::randint(numbers_.numel(), {queries, context}, at::kLong);
      at::Tensor given = numbers_.take(contexts);
      if (queries % 2 == 0) given.masked_fill_(given.eq(0), -1);
      CAIRN_RETURN_IF_ERROR(in_.files.Compare(
          graph::kPredictor, AsSequence(in_.model.Call(graph::kPredictor, {contexts}, {})[0]),
          AsSequence(in_.files.Run(graph::kPredictor, {given})[0])));
    }
    return absl::OkStatus();
  }

  absl::Status WriteJoiner() {
    const int64_t encoded = in_.model.network().output_dim, joined = options_.joiner.units;
    CAIRN_ASSIGN_OR_RETURN(const graph::Program program,
                           ProgramOf(in_.model.network().functions.at(graph::kJoiner).portable,
                                     {Rows("encoded", formats::DType::kFloat32, encoded),
                                      Rows("predicted", formats::DType::kFloat32, joined)}));
    CAIRN_RETURN_IF_ERROR(in_.files.Write(
        graph::kJoiner, program, {.output_names = {"logits"}, .output_axes = {{{0, "batch"}}}}));
    for (const int64_t queries : kCheckedQueries) {
      const std::vector<at::Tensor> given = {at::randn({queries, encoded}),
                                             at::randn({queries, joined})};
      CAIRN_RETURN_IF_ERROR(in_.files.Compare(
          graph::kJoiner, AsSequence(in_.model.Call(graph::kJoiner, given, {})[0]),
          AsSequence(in_.files.Run(graph::kJoiner, given)[0].index_select(1, numbers_))));
    }
    return absl::OkStatus();
  }

  const ExportInputs& in_;
  const Description& description_;
  const params::TransducerLoss options_;
  const at::Tensor numbers_;
};

}  // namespace

absl::StatusOr<ExportedFunctions> ExportTransducer(const ExportInputs& inputs) {
  return TransducerExport(inputs).Run();
}

}  // namespace cairn::train
