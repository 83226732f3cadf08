#include "worker/train/captured_network.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>

#include "base/status.h"
#include "storage/files/file.h"

namespace cairn::train {
namespace {

using formats::DType;
using graph::Graph;
using graph::Program;
using graph::Value;
using graph::Weight;

constexpr int kCaptureFormat = 1;

Value NewValue(Graph& graph, graph::ValueInfo info = {}) {
  graph.infos.push_back(std::move(info));
  return graph.NewValue();
}

// A module need not take or give lengths, and may give other types than the built-in layers.
absl::Status Conform(Graph& graph) {
  if (graph.inputs.size() == 1) {
    const std::vector<graph::Size> frames = graph.infos[graph.inputs[0].id].shape;
    graph.inputs.push_back(NewValue(graph, {.name = "lengths",
                                            .kind = graph::ValueInfo::Kind::kTensor,
                                            .dtype = DType::kInt64,
                                            .shape = {frames.at(0)}}));
  }
  if (graph.inputs.size() == 2 && graph.outputs.size() == 1) {
    graph.outputs.push_back(graph.inputs[1]);
  }
  if (graph.inputs.size() != 2 || graph.outputs.size() != 2) {
    return Invalid("the captured graph does not map frames and lengths to logits and lengths");
  }
  for (const auto& [place, dtype] : {std::pair{0, DType::kFloat32}, {1, DType::kInt64}}) {
    Value& output = graph.outputs[place];
    graph::ValueInfo info = graph.infos[output.id];
    if (std::exchange(info.dtype, dtype) == dtype) continue;
    info.name += "_converted";
    const Value converted = NewValue(graph, std::move(info));
    graph.nodes.push_back({"aten::to.dtype", {output, dtype}, {converted}});
    output = converted;
  }
  return absl::OkStatus();
}

absl::StatusOr<Program> Read(const fs::path& path) {
  CAIRN_ASSIGN_OR_RETURN(Program program, graph::ReadPt2(path));
  CAIRN_RETURN_IF_ERROR(Conform(program.graph));
  return program;
}

bool IsNamed(const Weight& weight, const std::string& name) {
  return weight.name == name || std::ranges::count(weight.tied_names, name) > 0;
}

// Gives both graphs the same weights in the same order. Each mode may have constants of its own.
void ShareWeights(Program& training, Program& inference) {
  std::vector<Weight>& all = training.graph.weights;
  std::vector<Value> values(all.size());
  for (size_t i = 0; i < inference.weights.size(); ++i) {
    const Weight& weight = inference.graph.weights[i];
    const graph::Bytes& bytes = inference.weights[i];
    size_t place = 0;
    for (; place < all.size(); ++place) {
      if (IsNamed(all[place], weight.name) && all[place].shape == weight.shape &&
          all[place].dtype == weight.dtype && (!bytes || *bytes == *training.weights[place])) {
        break;
      }
    }
    if (place == all.size()) {
      all.emplace_back(weight).value = NewValue(training.graph);
      training.weights.push_back(bytes);
      values.emplace_back();
    }
    if (values[place].id < 0) {
      values[place] = weight.value;
    } else {  // Without data, tied weights were read as separate ones.
      std::vector<graph::Node>& nodes = inference.graph.nodes;
      nodes.insert(nodes.begin(), {"aten::alias", {values[place]}, {weight.value}});
    }
  }
  inference.graph.weights = all;
  for (size_t i = 0; i < all.size(); ++i) {
    inference.graph.weights[i].value = values[i].id < 0 ? NewValue(inference.graph) : values[i];
  }
}

}  // namespace

absl::StatusOr<graph::Network> TrainingNetwork(const fs::path& folder, Description& description) {
  const absl::StatusOr<std::string> text = ReadFile(folder / "capture.json");
  CAIRN_RETURN_IF_ERROR(WithContext(text.status(), "model.captured is not from a `capture` job"));
  const Json facts = Json::parse(*text);
  if (facts.at("format") != kCaptureFormat) {
    return Invalid("model.captured has format ", facts["format"].dump(), "; use a later cairn");
  }
  const size_t outputs = description.OutputNames().size();
  if (facts.at("input_dim") != description.input.dim || facts.at("outputs") != outputs ||
      facts.at("input_classes") != description.input.classes) {
    return Invalid("model.captured maps ", facts["input_dim"].dump(), " features to ",
                   facts["outputs"].dump(), " outputs, but this training has ",
                   description.input.dim, " and ", outputs,
                   "; give the `capture` job the same train, labels and loss");
  }
  if (facts.at("subsampling") == 0 && description.loss_type() == "cross_entropy") {
    return Invalid(
        "cross_entropy needs a model whose lengths are the input's divided by a whole number and "
        "rounded up; pad its convolutions, or use another loss");
  }
  description.model = facts.at("model");
  CAIRN_ASSIGN_OR_RETURN(description.captured, ReadFile(folder / "inference.pt2"));
  CAIRN_ASSIGN_OR_RETURN(Program training, Read(folder / "training.pt2"));
  CAIRN_ASSIGN_OR_RETURN(Program inference, Read(folder / "inference.pt2"));
  ShareWeights(training, inference);
  return graph::Network{std::move(training.graph), std::move(inference.graph), facts["subsampling"],
                        std::move(training.weights)};
}

absl::StatusOr<graph::Network> InferenceNetwork(const std::string& archive) {
  const Descriptor file(memfd_create("inference.pt2", MFD_CLOEXEC));
  if (!file.is_open()) return FileError(errno, "hold", "the model's graph");
  const fs::path path = absl::StrCat("/proc/self/fd/", file.get());
  CAIRN_RETURN_IF_ERROR(WriteFile(path, archive));
  CAIRN_ASSIGN_OR_RETURN(Program program, Read(path));
  return graph::Network{program.graph, program.graph, 0, std::move(program.weights)};
}

}  // namespace cairn::train
