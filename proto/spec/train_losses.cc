// The losses.
#include "proto/spec/kinds.h"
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

Param TransducerLoss() {
  return Record(
      "transducer",
      "Of a predictor and a joiner on the model's output, which is then the encoder's",
      {Record(
           "predictor", "It has no state, and sees only the last labels",
           {Int("context", "How many of them").Default(2).AtLeast(1).AtMost(16),
            Int("units", "The size of their embeddings, and of its layer").Default(256).AtLeast(1),
            Float("dropout", "After that layer").Default(0.0).AtLeast(0).AtMost(0.99)}),
       Record("joiner", "It adds the predictor's output to the encoder's, and scores the outputs",
              {Int("units", "The size of that sum").Default(256).AtLeast(1)}),
       Record("pruning",
              "Run the joiner only where a simple one finds paths; {} takes the defaults",
              {Int("band", "The prefixes kept for each frame, which then holds one label fewer")
                   .Default(5)
                   .AtLeast(2)
                   .AtMost(1000),
               Float("simple_scale", "The simple joiner's loss is added with this factor")
                   .Default(0.5)
                   .AtLeast(0.001),
               Int("warmup_steps",
                   "Over so many updates that factor comes from 1, and the pruned loss's rises "
                   "from 0.1 to 1")
                   .Default(2000)
                   .AtLeast(0),
               Float("predictor_only_scale",
                     "The share of the simple joiner's scores that comes from the predictor alone")
                   .Default(0.25)
                   .AtLeast(0)
                   .AtMost(0.99)})
           .Optional(),
       Float("ctc_scale", "A CTC loss on the encoder is added with this factor")
           .Default(0.0)
           .AtLeast(0)});
}

}  // namespace

Param Loss() {
  return Variant(
             "loss", "What is minimised",
             {
                 Record("ctc",
                        "Connectionist temporal classification; the blank is the last output, "
                        "unless a list of labels has one",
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
                 TransducerLoss(),
                 AttentionLoss(),
                 Record("language_model",
                        "Of each next label of a text, which `train` and `dev` then are", {}),
                 Record("python", "Any losses, from a function of your own",
                        {String("step",
                                "FILE:FUNCTION, which maps the model and a cairn.Batch to a dict "
                                "of cairn.Loss"),
                         PythonFolder()}),
             })
      .Default({{"type", "ctc"}});
}

}  // namespace cairn::spec
