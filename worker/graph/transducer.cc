#include "worker/graph/transducer.h"

#include "worker/graph/functions.h"

namespace cairn::graph {

void AddTransducer(const params::TransducerLoss& options, int64_t outputs, Network& network) {
  const int64_t encoded = network.output_dim, joined = options.joiner.units;
  network.functions[kPredictor] = InEachForm("predictor", 1, [&](Builder& b, const auto& in) {
    const int64_t units = options.predictor.units, context = options.predictor.context;
    const Value table =
        b.AddWeight("embedding.weight", {outputs, units}, Weight::Start::kNormal, 1);
    Value x = b.Call("aten::flatten.using_ints", {b.Call("aten::embedding", {table, in[0]}), -2});
    x = b.Call("aten::relu", {b.Linear("context.", x, context * units, units)});
    x = b.Dropout(x, options.predictor.dropout);
    return std::vector{b.Linear("project.", x, units, joined)};
  });
  network.functions[kJoiner] = InEachForm("joiner", 2, [&](Builder& b, const auto& in) {
    const Value sum = b.Add(b.Linear("encoder.", in[0], encoded, joined), in[1]);
    return std::vector{
        b.ToFloat(b.Linear("output.", b.Call("aten::tanh", {sum}), joined, outputs))};
  });
  if (options.pruning) {
    network.functions[kSimpleJoiner] = InEachForm("simple", 2, [&](Builder& b, const auto& in) {
      return std::vector{b.ToFloat(b.Linear("encoder.", in[0], encoded, outputs)),
                         b.ToFloat(b.Linear("predictor.", in[1], joined, outputs))};
    });
  }
  if (options.ctc_scale > 0) AddCtcOutput(outputs, network);
}

}  // namespace cairn::graph
