#include "worker/export/export.h"

#include <gtest/gtest.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "worker/export/call.h"
#include "worker/export/constants.h"
#include "worker/graph/network.h"
#include "worker/graph/size_expression.h"

namespace cairn::exporter {
namespace {

// y = op(x, 2), for an x of [time, 3].
graph::Program OneCall(const std::string& op) {
  graph::Program program;
  graph::Graph& graph = program.graph;
  graph.inputs = {graph.NewValue()};
  graph.outputs = {graph.NewValue()};
  graph.infos = {{"x", graph::ValueInfo::Kind::kTensor, DType::kFloat32, {{-1, "time"}, {3}}}};
  graph.nodes.push_back({op, {graph.inputs[0], 2}, graph.outputs, "layers.0"});
  return program;
}

TEST(ExportTest, ADispatcherAddsAConverter) {
  const graph::Program program = OneCall("mylib::swish");
  const absl::Status refused = Convert(program, {}).status();
  EXPECT_EQ(refused.code(), absl::StatusCode::kUnimplemented);
  EXPECT_NE(refused.message().find("in layers.0"), std::string::npos) << refused;

  Dispatcher mine;
  mine.Add("mylib::swish", "self beta",
           [](Call& c) { return c.Self() * Op("Sigmoid", {c.Self() * c.Float("beta", 1)}); });
  const absl::StatusOr<Exported> model = Convert(program, {.dispatcher = &mine});
  ASSERT_TRUE(model.ok()) << model.status();
  EXPECT_EQ(model->report.nodes, 3);
  EXPECT_EQ(Serialize(*model).status(), absl::OkStatus());
}

TEST(ExportTest, AnOutputWithoutATypeIsRefusedUnlessItIsAllowed) {
  const graph::Program program = OneCall("mylib::twice");
  Dispatcher mine;
  mine.Add("mylib::twice", "self", [](Call& c) {
    const Node twice{.op = "Twice", .inputs = {c.Self().value}, .domain = "mine", .verbatim = true};
    return c.builder.Add(twice, 1);
  });
  const absl::Status refused = Convert(program, {.dispatcher = &mine}).status();
  EXPECT_NE(refused.message().find("set allow_untyped_output"), std::string::npos) << refused;

  const absl::StatusOr<Exported> model =
      Convert(program, {.allow_untyped_output = true, .dispatcher = &mine});
  ASSERT_TRUE(model.ok()) << model.status();
  EXPECT_EQ(Serialize(*model).status(), absl::OkStatus());
}

TEST(ExportTest, AGuardThatCannotBeEnforcedIsAnError) {
  graph::Program program = OneCall("aten::mul.Scalar");
  program.guards = {"x.shape[0] % 2 == 0"};
  EXPECT_EQ(Convert(program, {})->report.guards, program.guards);
  program.guards = {"other.shape[0] > 4"};
  EXPECT_EQ(Convert(program, {}).status().code(), absl::StatusCode::kInvalidArgument);
}

// One block of built-in layers, after a subsampling that leaves the time axis without a name.
graph::Program BuiltInBlock(const std::string& settings) {
  const auto layers = nlohmann::json::parse(absl::StrCat(
      R"([{"type": "conv_subsampling", "units": 32}, {"blocks": 1, "heads": 2, )", settings, "}]"));
  graph::Program program{graph::BuildNetwork(layers, {.input_dim = 8, .outputs = 5})->portable};
  const graph::Size batch{.expression = "batch"}, time{.expression = "time"};
  constexpr auto kTensor = graph::ValueInfo::Kind::kTensor;
  program.graph.infos = {{"features", kTensor, DType::kFloat32, {batch, time, {8}}},
                         {"lengths", kTensor, DType::kInt64, {batch}}};
  int count = 0;
  for (const graph::Weight& weight : program.graph.weights) {
    program.weights.push_back(Encode(weight.dtype, Product(weight.shape),
                                     [&](int64_t) { return std::sin(++count * 100) / 5; }));
  }
  return program;
}

TEST(ExportTest, BuiltInLayersGetTheOperatorsOfOpset23) {
  const std::tuple<const char*, int> cases[] = {
      {R"("type": "conformer")", 0},
      {R"("type": "conformer", "positions": "rotary")", 2},
      {R"("type": "transformer", "positions": "rotary", "causal": true)", 2}};
  for (const auto& [settings, rotations] : cases) {
    const absl::StatusOr<Exported> model = Convert(BuiltInBlock(settings), {.opset = 23});
    ASSERT_TRUE(model.ok()) << model.status();
    std::map<std::string, int> matches;
    for (const PassRecord& record : model->report.passes) matches[record.name] += record.matches;
    EXPECT_EQ(matches["Attention"], 1) << settings;
    EXPECT_EQ(matches["Rotary"], rotations) << settings;
    EXPECT_EQ(Serialize(*model).status(), absl::OkStatus());
  }
}

TEST(SizeExpressionTest, ReadsSympyAndPythonWithPythonsMeaning) {
  const std::pair<const char*, int64_t> cases[] = {
      {"FloorDiv(Add(Symbol('s0', positive=True), Integer(-9)), Integer(4))", -1},
      {"-(-s0 // 3)", 3},
      {"-s0 % 4", 1},
      {"int(1 // 0.1)", 9},
      {"int(-s0 // 2.0)", -4},
      {"max(2, L['x'].size()[1]) - 2 ** 2 * 3", -5},
      {"1 if 2 < s0 < 5 else 0", 0}};
  for (const auto& [text, expected] : cases) {
    const auto parsed = graph::SizeExpression::Parse(text);
    ASSERT_TRUE(parsed.ok()) << text;
    const auto again = graph::SizeExpression::Parse(parsed->ToText());
    const auto value = again->Evaluate([](auto&) { return graph::Number(int64_t{7}); });
    EXPECT_EQ(std::get<int64_t>(*value), expected) << text;
  }
  for (const char* text : {"", "(s0", "s0 +", "Symbol(", "s0 s1"}) {
    EXPECT_FALSE(graph::SizeExpression::Parse(text).ok()) << text;
  }
}

}  // namespace
}  // namespace cairn::exporter
