// The built-in layers.
#include "proto/spec/training/parts.h"

namespace cairn::spec {

namespace {

Param AttentionHeads() { return Int("heads", "Of the attention").Default(4).AtLeast(1); }

Param FeedForwardExpansion() {
  return Int("expansion", "How much wider the feed-forward layers are").Default(4).AtLeast(1);
}

Param BlockDropout() {
  return Float("dropout", "After each part").Default(0.1).AtLeast(0).AtMost(0.99);
}

Param AttentionDropout() {
  return Float("attention_dropout", "On the attention weights")
      .Default(0.0)
      .AtLeast(0)
      .AtMost(0.99);
}

std::vector<Param> WithAttentionWindow(std::vector<Param> fields) {
  constexpr int kMostFrames = 1'000'000;
  fields.insert(fields.end(),
                {Bool("causal", "A frame sees no later one").Default(false),
                 Int("chunk_size", "Or none after its own chunk of so many of this layer's frames")
                     .AtLeast(1)
                     .AtMost(kMostFrames)
                     .Optional(),
                 Int("left_context",
                     "With either, the most frames that it attends to before itself or its chunk")
                     .AtLeast(0)
                     .AtMost(kMostFrames)
                     .Optional()});
  return fields;
}

}  // namespace

std::vector<Param> TransformerParams(int blocks, const char* positions) {
  return {Int("blocks", "How many").Default(blocks).AtLeast(1),
          AttentionHeads(),
          FeedForwardExpansion(),
          BlockDropout(),
          AttentionDropout(),
          Choice("positions", "Rotary ones, or sinusoids that are added to the input",
                 {"rotary", "sinusoidal"})
              .Default(positions)};
}

Param Layer() {
  return Variant(
      "", "",
      {
          Record("normalize", "Remove the training data's mean and variance; the first layer only",
                 {}),
          Record("stack", "Join neighbouring frames into one, which shortens the sequence",
                 {Int("frames", "How many").AtLeast(1)}),
          Record("linear", "An affine map of each frame",
                 {
                     Int("units", "The output's size").AtLeast(1),
                     Choice("activation", "Applied after it",
                            {"none", "relu", "gelu", "silu", "tanh", "sigmoid"})
                         .Default("none"),
                 }),
          Record("dropout", "Zero values at random while training",
                 {Float("rate", "The share that is dropped").AtLeast(0).AtMost(0.99)}),
          Record("lstm", "One LSTM layer",
                 {
                     Int("units", "The state's size in each direction").AtLeast(1),
                     Bool("bidirectional", "Also read backwards, which doubles the output")
                         .Default(true),
                 }),
          Record("embedding",
                 "A vector for each class; the first layer, if the frames are class indices",
                 {Int("units", "The vector's size").AtLeast(1)}),
          Record("layer_norm", "Normalise each frame", {}),
          Record("batch_norm", "Normalise each value over the batch, padding excluded", {}),
          Record("conv_subsampling",
                 "Convolutions that each halve time and features, then a linear layer",
                 {
                     Int("units", "The output's size").AtLeast(1),
                     Int("convolutions", "How many; two shorten the sequence to a quarter")
                         .Default(2)
                         .AtLeast(1)
                         .AtMost(6),
                     Int("channels", "Of each convolution").Default(64).AtLeast(1),
                 }),
          Record("conformer", "Conformer blocks, as wide as their input",
                 WithAttentionWindow({
                     Int("blocks", "How many").Default(1).AtLeast(1),
                     AttentionHeads(),
                     FeedForwardExpansion(),
                     Int("kernel_size", "Of the depthwise convolution; odd").Default(31).AtLeast(1),
                     Choice("conv_norm", "What follows that convolution", {"layer", "batch"})
                         .Default("layer"),
                     BlockDropout(),
                     AttentionDropout(),
                     Choice("positions", "Transformer-XL's relative ones, or rotary ones",
                            {"relative", "rotary"})
                         .Default("relative"),
                 })),
          Record("transformer", "Transformer blocks, as wide as their input",
                 WithAttentionWindow(TransformerParams(/*blocks=*/1, "rotary"))),
      });
}

}  // namespace cairn::spec
