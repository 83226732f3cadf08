#include "worker/graph/decoder.h"

#include "worker/graph/functions.h"
#include "worker/graph/transformer.h"

namespace cairn::graph {

void AddDecoder(const BlockOptions& options, int64_t outputs, Network& network) {
  const int64_t frame_dim = network.output_dim, per_block = 2 * options.blocks;
  const auto embed = [&](Builder& b, Value labels) {
    const Value table =
        b.AddWeight("embedding.weight", {outputs, options.dim}, Weight::Start::kNormal, 1);
    return b.Call("aten::embedding", {table, labels});
  };
  const auto remember = [&](Builder& b, Value frames, Value lengths) {
    // A user's module may leave NaN in the padding, which a weight of 0 would not hide.
    const Value padding = b.Call("aten::unsqueeze", {b.PaddingMask(lengths, b.Size(frames, 1)), 2});
    frames = b.Call("aten::masked_fill.Scalar", {frames, padding, 0});
    return ProjectMemory(b, options, frames, frame_dim, lengths);
  };
  const auto logits_of = [&](Builder& b, Value x) {
    return b.ToFloat(b.Linear("output.", x, options.dim, outputs));
  };
  network.functions[kDecoder] = InEachForm("decoder", 3, [&](Builder& b, const Values& in) {
    const Value x = embed(b, in[2]);
    const Memory memory = remember(b, in[0], in[1]);
    return Values{logits_of(b, Transformer(b, options, x, /*lengths=*/{}, &memory, nullptr))};
  });
  network.functions[kDecoderMemory] = InEachForm(
      "decoder", 2, [&](Builder& b, const Values& in) { return remember(b, in[0], in[1]).heads; });
  network.functions[kDecoderStep] =
      InEachForm("decoder", 3 + 2 * per_block, [&](Builder& b, const Values& in) {
        const Memory memory{{in.begin() + 3, in.end() - per_block}, in[2]};
        Values results(in.end() - per_block, in.end());
        const Value x = TransformerStep(b, options, embed(b, in[0]), in[1], &memory, results);
        results.insert(results.begin(), logits_of(b, x));
        return results;
      });
}

}  // namespace cairn::graph
