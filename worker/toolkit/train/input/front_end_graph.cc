#include "worker/toolkit/train/input/front_end_graph.h"

#include "base/status.h"
#include "worker/graph/builder.h"
#include "worker/graph/size_expression.h"
#include "worker/toolkit/data/features/front_end.h"

namespace cairn::train {
namespace {

constexpr char kSamplesName[] = "samples";
constexpr char kSampleLengthsName[] = "sample_lengths";

// Kaldi's pre-emphasis of x [batch, time, sample]: it subtracts each frame's mean, and then from
// each sample a share of the one before.
graph::Value Emphasised(graph::Builder& b, graph::Value x) {
  using graph::List;
  x = b.Call("aten::sub.Tensor", {x, b.Call("aten::mean.dim", {x, List{2}, /*keepdim=*/true})});
  const auto until = [&](int end) { return b.Call("aten::slice.Tensor", {x, 2, 0, end}); };
  const graph::Value before = b.Call("aten::cat", {List{until(1), until(-1)}, 2});
  return b.Call("aten::sub.Tensor",
                {x, b.Call("aten::mul.Scalar", {before, data::kKaldiPreemphasis})});
}

// Adds the front end's nodes ahead of those of a program.
class FrontEndBuilder {
 public:
  using Value = graph::Value;
  using List = graph::List;

  FrontEndBuilder(const data::FrontEnd& front_end, graph::Program& program)
      : front_end_(front_end), program_(program), b_(graph::Form::kPortable) {}

  void Build() {
    graph::Graph& graph = b_.graph() = std::move(program_.graph);
    std::vector<graph::Node> model = std::exchange(graph.nodes, {});
    b_.SetScope("front_end");
    const Value samples = graph.NewValue(), counts = graph.NewValue();
    lengths_ = counts;
    Value x = b_.Call("aten::to.dtype", {samples, formats::DType::kFloat64});
    x = WithoutPadding(b_.Call("aten::unsqueeze", {x, 2}));
    if (front_end_.log_mel() != nullptr) x = WithoutPadding(LogMel(x));
    x = b_.ToFloat(Normalized(x));
    if (front_end_.log_mel() == nullptr) x = b_.Call("aten::squeeze.dim", {x, 2});
    // The model's inputs keep what capture noted of their sizes.
    graph.nodes.push_back({"aten::alias", {x}, {std::exchange(graph.inputs[0], samples)}});
    graph.nodes.push_back({"aten::alias", {lengths_}, {std::exchange(graph.inputs[1], counts)}});
    std::ranges::move(model, std::back_inserter(graph.nodes));

    constexpr auto kTensor = graph::ValueInfo::Kind::kTensor;
    const graph::Size batch{.expression = "batch"}, time{.expression = "sample_count"};
    graph.infos.resize(graph.value_count);
    graph.infos[samples.id] = {kSamplesName, kTensor, formats::DType::kFloat32, {batch, time}};
    graph.infos[counts.id] = {kSampleLengthsName, kTensor, formats::DType::kInt64, {batch}};
    program_.graph = std::move(graph);
  }

 private:
  // The next four work on [batch, time, dim].
  Value WithoutPadding(Value x) {
    const Value padding = b_.PaddingMask(lengths_, b_.Size(x, 1));
    return b_.Call("aten::masked_fill.Scalar", {x, b_.Call("aten::unsqueeze", {padding, 2}), 0});
  }

  Value MeanOverTime(Value x) {
    const Value counts = b_.Reshape(b_.Call("aten::clamp_min", {lengths_, 1}), {-1, 1, 1});
    return b_.Call("aten::div.Tensor",
                   {b_.Call("aten::sum.dim_IntList", {x, List{1}, /*keepdim=*/true}), counts});
  }

  Value Normalized(Value x) {
    if (!front_end_.removes_mean()) return x;
    x = WithoutPadding(b_.Call("aten::sub.Tensor", {x, MeanOverTime(x)}));
    if (!front_end_.removes_variance()) return x;
    const auto plus = [&](Value it, double more) {
      return b_.Call("aten::add.Scalar", {it, more});
    };
    const auto root = [&](Value it) { return b_.Call("aten::sqrt", {it}); };
    const Value variance = MeanOverTime(b_.Call("aten::mul.Tensor", {x, x}));
    return b_.Call("aten::div.Tensor",
                   {x, front_end_.log_mel() != nullptr
                           ? plus(root(variance), data::LogMel::kDeviationFloor)
                           : root(plus(variance, data::FrontEnd::kVarianceFloor))});
  }

  // Takes x [batch, sample] from `start` on, and `more` samples longer than it is. Beyond its own
  // ends, each row is mirrored.
  Value Mirrored(Value x, int64_t start, int64_t more) {
    const Value end = b_.Call("size::add", {b_.Size(x, 1), start + more});
    const Value places = b_.Range(start, end, 1, formats::DType::kInt64);
    return b_.Call("aten::gather", {x, 1, MirroredPlaces(b_, places, lengths_)});
  }

  Value LogMel(Value x) {
    const data::LogMel& log_mel = *front_end_.log_mel();
    const data::MelTables& tables = log_mel.tables();
    const int64_t first = log_mel.FirstFrameSamples();
    const Value lacking = b_.Call("size::max", {b_.Call("size::sub", {first, b_.Size(x, 1)}), 0});
    x = b_.Call("aten::constant_pad_nd", {b_.Call("aten::squeeze.dim", {x, 2}), List{0, lacking}});
    if (tables.is_kaldi) x = Mirrored(x, tables.first_sample(), std::ssize(tables.window) - first);
    lengths_ = LogMelLengths(b_, log_mel, lengths_);
    return LogMelFrames(b_, program_.weights, log_mel, x);
  }

  const data::FrontEnd& front_end_;
  graph::Program& program_;
  graph::Builder b_;
  Value lengths_;
};

// `axes` are those of the model's own inputs, by name, in terms of the samples.
void SubstituteAxes(const std::map<std::string, std::vector<std::string>>& axes,
                    graph::SizeExpression& expression) {
  for (graph::SizeExpression& operand : expression.operands) SubstituteAxes(axes, operand);
  if (const auto input = axes.find(expression.name); expression.op == "axis" && input != axes.end())
    expression =
        *graph::SizeExpression::Parse(input->second.at(std::get<int64_t>(expression.number)));
}

}  // namespace

graph::Value MirroredPlaces(graph::Builder& b, graph::Value places, graph::Value lengths) {
  places = b.Call("aten::maximum", {places, b.Call("aten::rsub.Scalar", {places, -1})});
  const graph::Value period =
      b.Call("aten::mul.Scalar", {b.Reshape(b.Call("aten::clamp_min", {lengths, 1}), {-1, 1}), 2});
  places = b.Call("aten::remainder.Tensor", {places, period});
  const graph::Value backwards =
      b.Call("aten::sub.Scalar", {b.Call("aten::sub.Tensor", {period, places}), 1});
  return b.Call("aten::minimum", {places, backwards});
}

graph::Value LogMelLengths(graph::Builder& b, const data::LogMel& log_mel, graph::Value counts) {
  // A row without samples has no frame, and any other has at least one.
  const graph::Value starts = b.Call("aten::sub.Scalar", {counts, log_mel.FirstFrameSamples() - 1});
  const graph::Value frames =
      b.DivideRoundingUp(b.Call("aten::clamp_min", {starts, 1}), log_mel.tables().hop);
  return b.Call("aten::minimum", {counts, frames});
}

graph::Value LogMelFrames(graph::Builder& b, std::vector<graph::Bytes>& weights,
                          const data::LogMel& log_mel, graph::Value x) {
  const auto table = [&](const char* name, std::vector<int64_t> shape,
                         std::span<const double> values) {
    const graph::Value value = b.AddWeight(name, std::move(shape), graph::Weight::Start::kCaptured,
                                           0, /*trainable=*/false);
    b.graph().weights.back().dtype = formats::DType::kFloat64;
    b.graph().weights.back().in_state_dict = false;
    weights.push_back(std::make_shared<const std::string>(
        reinterpret_cast<const char*>(values.data()), values.size_bytes()));
    return value;
  };
  const data::MelTables& tables = log_mel.tables();
  const int64_t width = std::ssize(tables.window), dim = std::ssize(tables.filters);
  const int64_t bins = std::ssize(tables.roots) + 1;
  std::vector<double> filters(bins * dim);
  for (int64_t column = 0; column < dim; ++column) {
    size_t bin = tables.filters[column].first_bin;
    for (const double weight : tables.filters[column].weights)
      filters[bin++ * dim + column] = weight;
  }
  x = b.Call("aten::unfold", {x, 1, width, tables.hop});
  if (tables.is_kaldi) x = Emphasised(b, x);
  x = b.Call("aten::mul.Tensor", {x, table("window", {width}, tables.window)});
  x = b.Call("aten::abs", {b.Call("aten::fft_rfft", {x, 2 * (bins - 1)})});
  x = b.Call("aten::matmul",
             {b.Call("aten::mul.Tensor", {x, x}), table("filters", {bins, dim}, filters)});
  return b.Call("aten::log", {b.Call("aten::clamp_min", {x, tables.power_floor})});
}

graph::Program FrontEndProgram(const data::FrontEnd& front_end) {
  graph::Program program;
  program.graph.outputs =
      program.graph.inputs = {program.graph.NewValue(), program.graph.NewValue()};
  FrontEndBuilder(front_end, program).Build();
  return program;
}

absl::StatusOr<graph::Program> WithFrontEnd(const data::InputType& input, graph::Program program) {
  if (input.front_end.empty()) return program;
  CAIRN_ASSIGN_OR_RETURN(const auto front_end, data::FrontEnd::ThatMakes(input));
  const auto name = [&](int place) {
    return program.graph.infos.at(program.graph.inputs.at(place).id).name;
  };
  const std::string frames =
      absl::StrCat("max(", kSamplesName, ".shape[1] - ",
                   front_end->log_mel() != nullptr ? front_end->log_mel()->FirstFrameSamples() : 1,
                   ", 0) // ", front_end->hop(), " + 1");
  const std::map<std::string, std::vector<std::string>> axes = {
      {name(0), {absl::StrCat(kSamplesName, ".shape[0]"), frames, absl::StrCat(input.dim)}},
      {name(1), {absl::StrCat(kSampleLengthsName, ".shape[0]")}}};
  for (std::string& guard : program.guards) {
    CAIRN_ASSIGN_OR_RETURN(graph::SizeExpression expression, graph::SizeExpression::Parse(guard));
    SubstituteAxes(axes, expression);
    guard = expression.ToText();
  }
  FrontEndBuilder(*front_end, program).Build();
  return program;
}

void TakeWaveforms(graph::Network& network) {
  for (graph::Graph* graph : {&network.training, &network.inference, &network.portable}) {
    const graph::Value frames = std::exchange(graph->inputs[0], graph->NewValue());
    graph->nodes.insert(graph->nodes.begin(), {"aten::unsqueeze", {graph->inputs[0], 2}, {frames}});
  }
}

}  // namespace cairn::train
