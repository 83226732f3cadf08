// Text as the data of a language model.
#pragma once

#include <functional>

#include "worker/toolkit/data/dataset.h"
#include "worker/toolkit/data/labels/vocabulary.h"

namespace cairn::data {

// `id` is an utterance's, or as in "line 7".
using SentenceVisitor = std::function<absl::Status(std::string_view id, std::string_view text)>;

// The sentences of a text file, one on each line, or the transcripts of a corpus or a manifest.
// Empty ones are dropped, and having no others is an error.
absl::Status ForEachSentence(const fs::path& path, const SentenceVisitor& visit);

// The same sentences, copied to a nameless file in the current folder, so that a gzipped text can
// be read in any order. Its sequences have no frames; SpellSentences makes frames of their labels.
absl::StatusOr<std::unique_ptr<Dataset>> OpenSentences(const fs::path& path);

struct SpeltSentences {
  // Its frames are `start`, and then the labels. `vocabulary` must outlive it.
  std::unique_ptr<Dataset> dataset;
  int64_t labels = 0;
  int64_t unknown = 0;  // Characters or words that have no label, and so no frame.
};

absl::StatusOr<SpeltSentences> SpellSentences(std::unique_ptr<Dataset> sentences,
                                              const Vocabulary& vocabulary, int64_t classes,
                                              int32_t start, int threads);

}  // namespace cairn::data
