// The phonemes of a lexicon as labels.
#pragma once

#include <nlohmann/json.hpp>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "worker/toolkit/data/labels/label_text.h"
#include "worker/toolkit/data/lexicon/pronunciation.h"

namespace cairn::data {

class Phonemes {
 public:
  // With `word_ends`, a word's last phoneme is a label of its own: AH# beside AH.
  static absl::StatusOr<Phonemes> Create(Lexicon lexicon, bool word_ends);
  static absl::StatusOr<Phonemes> FromJson(const nlohmann::json& json);
  // It holds pointers to its own entries, so it can be moved but not copied.
  Phonemes(Phonemes&&) = default;

  nlohmann::json ToJson() const;
  const Lexicon& lexicon() const { return lexicon_; }
  const std::vector<std::string>& labels() const { return labels_; }
  bool has_variants() const { return has_variants_; }

  // These do what Vocabulary's methods of the same names do for this type of labels.
  std::vector<WordVariants> Pronounce(std::string_view text) const;
  std::vector<int32_t> Encode(std::string_view text, std::vector<std::string>& unknown) const;
  absl::StatusOr<std::vector<int32_t>> Spell(const Pronunciation& entry) const;

 private:
  Phonemes() = default;
  // The longest phrase of the lexicon that `words` start with, or else their first.
  size_t WordsOfFirstEntry(std::span<const std::string_view> words) const;

  Lexicon lexicon_;
  bool word_ends_ = false;
  bool has_variants_ = false;
  size_t longest_phrase_ = 1;
  std::vector<std::string> labels_;
  absl::flat_hash_map<std::string, int32_t> index_by_label_;
  // The likeliest first.
  absl::flat_hash_map<std::string_view, absl::InlinedVector<const Pronunciation*, 2>> by_word_;
};

// The fewest edits that turn `heard` into some pronunciation of the words. A word that has none
// counts as one label that nothing equals.
int64_t EditsToClosestVariant(std::span<const WordVariants> words, std::span<const int32_t> heard);

}  // namespace cairn::data
