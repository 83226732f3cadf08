// What a training reads, and how it is batched.
#include "proto/spec/train_params.h"

namespace cairn::spec {

Param Labels() {
  return Variant("labels", "What the model's outputs stand for",
                 {
                     Record("characters", "The characters of the training transcripts", {}),
                     Record("words", "The words of the training transcripts", {}),
                     Record("sentencepiece", "The pieces of a SentencePiece model",
                            {Path("model", "Its .model file")}),
                     Record("classes", "The class indices in HDF data",
                            {String("stream", "The stream that holds them").Default("classes")}),
                     Record("alignments",
                            "The class indices in other HDF files, such as `align` writes",
                            {Path("train", "For the training data"),
                             Path("dev", "For the dev data").Optional()}),
                 })
      .Default({{"type", "characters"}});
}

Param Batch() {
  return Record(
      "batch", "How sequences are grouped",
      {
          Int("max_sequences", "The most sequences in a batch, over all ranks")
              .Default(32)
              .AtLeast(1),
          Int("max_frames", "The most frames in a batch, padding included").AtLeast(1).Optional(),
          Int("sort_window", "Shuffled sequences are sorted by length in runs of this many")
              .Default(1024)
              .AtLeast(1),
      });
}

Param SpecAugment() {
  return Record("spec_augment", "Mask parts of each training sequence; {} takes the defaults",
                {
                    Int("time_masks", "Masked spans of frames").Default(2).AtLeast(0),
                    Int("max_time_width", "The most frames in a span").Default(20).AtLeast(0),
                    Fraction("max_time_fraction", "A span's largest share of the sequence", 0.2),
                    Int("feature_masks", "Masked bands of features").Default(2).AtLeast(0),
                    Int("max_feature_width", "The most features in a band").Default(8).AtLeast(0),
                })
      .Optional();
}

}  // namespace cairn::spec
