// Kinds that make labels.
#include "proto/spec/kinds.h"

namespace cairn::spec {
namespace {

Kind SubwordsKind() {
  return {
      .name = "subwords",
      .help = "Learn pieces of words with SentencePiece",
      .program = "cairn-torch",
      .params =
          {
              Path("text", "A corpus, or a file with one sentence on each line"),
              Int("size", "The number of pieces, including <unk>, <s> and </s>")
                  .AtLeast(5)
                  .AtMost(1'000'000),
              Choice("type", "How the pieces are chosen", {"unigram", "bpe"}).Default("unigram"),
          },
      .outputs = {FileOutput("model", "subwords.model", "For `labels: {type: sentencepiece}`")},
  };
}

}  // namespace

std::vector<Kind> LabelKinds() { return {SubwordsKind()}; }

}  // namespace cairn::spec
