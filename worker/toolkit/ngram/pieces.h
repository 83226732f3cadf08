// Tells a model of subwords or characters from one of words.
#pragma once

#include "worker/toolkit/ngram/model.h"

namespace cairn::ngram {

// Whether it has a token for the space, or many with the marks of SentencePiece or subword-nmt.
inline bool HasPieces(const Model& model) {
  constexpr int32_t kAtLeastOneIn = 10;
  int64_t marked = 0;
  for (int32_t word = 0; word < model.word_count(); ++word)
    marked += model.Word(word).starts_with("▁") || model.Word(word).ends_with("@@") ? 1 : 0;
  return model.Find("▁") || model.Find("<space>") || marked * kAtLeastOneIn >= model.word_count();
}

}  // namespace cairn::ngram
