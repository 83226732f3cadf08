// The losses.
#include "proto/spec/train_params.h"

namespace cairn::spec {

namespace {

Param IntermediateCtc() {
  return List(
             "intermediate_ctc",
             "Further CTC losses within the layers, each with an output layer of its own",
             Record("", "",
                    {Int("layer", "It follows this one of model.layers, counted from 0").AtLeast(0),
                     Int("block", "Or this block of that conformer or transformer, counted from 0")
                         .AtLeast(0)
                         .Optional(),
                     Float("scale", "It is added with this factor").Default(0.3).AtLeast(0)}))
      .Default(Json::array());
}

Param AttentionLoss() {
  std::vector<Param> decoder = TransformerParams(/*blocks=*/6, "sinusoidal");
  decoder.push_back(Int("units", "Its width; by default the encoder's").AtLeast(1).Optional());
  return Record(
      "attention", "Of a Transformer decoder on the model's output, jointly with CTC",
      {Record("decoder", "Its blocks", std::move(decoder)),
       Float("ctc_weight", "CTC's share of the loss; with 0 the model has no output layer for it")
           .Default(0.3)
           .AtLeast(0)
           .AtMost(0.99),
       Float("label_smoothing", "The share of each target that is spread over all outputs")
           .Default(0.1)
           .AtLeast(0)
           .AtMost(0.99),
       IntermediateCtc()});
}

}  // namespace

Param Loss() {
  return Variant(
             "loss", "What is minimised",
             {
                 Record("ctc",
                        "Connectionist temporal classification, with the blank as the last output",
                        {IntermediateCtc()}),
                 Record("full_sum",
                        "The sum over all paths through a left-to-right HMM of the labels",
                        {
                            Int("states_per_label", "Each is an output of the model")
                                .Default(1)
                                .AtLeast(1)
                                .AtMost(100),
                            Float("loop_probability", "Of staying in a state")
                                .Default(0.5)
                                .AtLeast(0.001)
                                .AtMost(0.999),
                            Choice("silence",
                                   "Where a path may be silent: nowhere, at its ends, or between "
                                   "labels too",
                                   {"none", "edges", "between"})
                                .Default("edges"),
                        }),
                 Record("cross_entropy", "Against one class for each frame",
                        {
                            Int("chunk_size", "Train on chunks of this many input frames")
                                .AtLeast(1)
                                .Optional(),
                            Int("chunk_step",
                                "Frames from one chunk's start to the next; by default chunk_size")
                                .AtLeast(1)
                                .Optional(),
                        }),
                 AttentionLoss(),
                 Record("language_model",
                        "Of each next label of a text, which `train` and `dev` then are", {}),
             })
      .Default({{"type", "ctc"}});
}

}  // namespace cairn::spec
