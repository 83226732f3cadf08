// A back-off n-gram language model, as searches and `perplexity` use it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "storage/files/file.h"
#include "worker/toolkit/ngram/image.h"

namespace cairn::ngram {

// Whether an `lm` parameter is for Model::Open, and not the checkpoint of a neural model. A file
// that is neither counts as ARPA, so that Open says what is wrong with it.
bool IsArpa(const fs::path& lm);

// It never changes, so any thread may use it. Words are numbered from 0, in the file's order.
class Model {
 public:
  // A state stands for the longest context that can change a score. After equal states, any further
  // words score the same.
  using State = uint32_t;
  using Step = Trie::Step;  // A log10_probability, and the `next` state.

  // Reads an ARPA file, which may be gzipped. Within a job, the compact form of a large file is
  // kept in the store and mapped, so that all jobs share it. Errors name the file and the line.
  static absl::StatusOr<std::shared_ptr<const Model>> Open(const fs::path& arpa);

  explicit Model(Image image) : image_(std::move(image)) {}

  int order() const { return image_.header.order; }
  int32_t word_count() const { return image_.words.size(); }
  std::string_view Word(int32_t word) const { return image_.words.Word(word); }
  std::optional<int32_t> Find(std::string_view word) const { return image_.words.Find(word); }

  // <unk> or <UNK>. A file that has neither gets <unk> with -100, as in KenLM.
  int32_t unknown() const { return image_.header.unknown; }
  bool lists_unknown() const { return image_.header.lists_unknown != 0; }
  int32_t sentence_start() const { return image_.header.sentence_start; }
  int32_t sentence_end() const { return image_.header.sentence_end; }

  State start() const { return Score(no_context(), sentence_start()).next; }  // After <s>.
  State no_context() const { return Trie::kRoot; }
  Step Score(State state, int32_t word) const { return image_.trie.Score(state, word); }

 private:
  Image image_;
};

}  // namespace cairn::ngram
