#include "worker/toolkit/train/model/captured_network.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>

#include "base/status.h"
#include "storage/files/file.h"
#include "storage/formats/binary/zip.h"

namespace cairn::train {
namespace {

using formats::DType;
using graph::Graph;
using graph::Program;
using graph::Value;
using graph::Weight;

// An empty entry of inference.pt2, which says that its sizes hold wherever its guards do.
constexpr std::string_view kSizesCheckedMark = "/extra/sizes_checked";

Value NewValue(Graph& graph, graph::ValueInfo info = {}) {
  graph.infos.push_back(std::move(info));
  return graph.NewValue();
}

// Gives a module's graph the inputs and outputs of the built-in layers. The module itself need not
// take or give lengths, and may give other types.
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

int64_t OutputDim(const Graph& graph) {
  return graph.infos[graph.outputs[0].id].shape.back().fixed;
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

// Release 0.1 stored the sizes that a slice has in the example, as if x[:, :200] were always as
// long as x. This forgets the sizes of all that follows a slice of a varying axis, so that the
// exporter works them out itself.
void ForgetSlicedSizes(Graph& graph) {
  std::vector<bool> doubtful(graph.value_count);
  int unknown = 0;
  for (graph::Node& node : graph.nodes) {
    for (Graph& inner : node.subgraphs) ForgetSlicedSizes(inner);
    bool forgets =
        std::ranges::any_of(node.Inputs(), [&](Value it) -> bool { return doubtful[it.id]; });
    if (node.op == "aten::slice.Tensor" && node.arguments.size() > 2) {
      const auto& shape = graph.infos[std::get<Value>(node.arguments[0].content).id].shape;
      const int64_t axis = std::get<int64_t>(node.arguments[1].content);
      forgets |= shape.at(axis < 0 ? axis + shape.size() : axis).fixed < 0;
    }
    if (!forgets) continue;
    for (const Value result : node.results) {
      doubtful[result.id] = true;
      graph::ValueInfo& info = graph.infos[result.id];
      info.expression.clear();
      for (graph::Size& size : info.shape) {
        // The converter of squeeze goes by the sizes of 1.
        if (size.fixed != 1) size = {-1, absl::StrCat("?", info.name, ".", unknown++)};
      }
    }
  }
}

}  // namespace

absl::StatusOr<graph::Network> ReadCapturedNetwork(const fs::path& folder, int64_t subsampling) {
  CAIRN_ASSIGN_OR_RETURN(Program training, Read(folder / "training.pt2"));
  CAIRN_ASSIGN_OR_RETURN(Program inference, Read(folder / "inference.pt2"));
  ShareWeights(training, inference);
  const int64_t output_dim = OutputDim(inference.graph);
  return graph::Network{std::move(training.graph),
                        std::move(inference.graph),
                        subsampling,
                        std::move(training.weights),
                        {},
                        output_dim};
}

absl::StatusOr<graph::Network> InferenceNetwork(const std::string& archive) {
  const Descriptor file(memfd_create("inference.pt2", MFD_CLOEXEC));
  if (!file.is_open()) return FileError(errno, "hold", "the model's graph");
  const fs::path path = absl::StrCat("/proc/self/fd/", file.get());
  CAIRN_RETURN_IF_ERROR(WriteFile(path, archive));
  CAIRN_ASSIGN_OR_RETURN(Program program, Read(path));
  CAIRN_ASSIGN_OR_RETURN(const formats::ZipReader zip, formats::ZipReader::Open(path));
  const int64_t output_dim = OutputDim(program.graph);
  const auto is_mark = [](const std::string& name) { return name.ends_with(kSizesCheckedMark); };
  if (std::ranges::none_of(zip.Names(), is_mark)) ForgetSlicedSizes(program.graph);
  return graph::Network{program.graph, program.graph, 0, std::move(program.weights), {},
                        output_dim};
}

}  // namespace cairn::train
