// What a model's outputs stand for, and the way between them and text.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "worker/toolkit/data/dataset.h"
#include "worker/toolkit/data/labels/label_text.h"
#include "worker/toolkit/data/lexicon/lexicon.h"

namespace sentencepiece {
class SentencePieceProcessor;
}  // namespace sentencepiece

namespace cairn::params {
struct ListLabels;
struct PhonemesLabels;
struct SubwordNmtLabels;
}  // namespace cairn::params

namespace cairn::data {

class BytePairs;
class LabelList;
class Phonemes;

// Any thread may use it.
class Vocabulary {
 public:
  // The `characters` or `words` of the transcripts, in byte order.
  static absl::StatusOr<Vocabulary> Collect(const std::string& type, const Dataset& dataset);
  static absl::StatusOr<Vocabulary> FromSentencePiece(const fs::path& model);
  static Vocabulary FromClassNames(std::vector<std::string> names);
  static absl::StatusOr<Vocabulary> FromList(const params::ListLabels& params);
  static absl::StatusOr<Vocabulary> FromSubwordNmt(const params::SubwordNmtLabels& params);
  static absl::StatusOr<Vocabulary> FromLexicon(const params::PhonemesLabels& params);

  // Checkpoints carry this form, which needs no other file.
  static absl::StatusOr<Vocabulary> FromJson(const Json& json);
  Json ToJson() const;

  // The `type` of the `labels` parameter, except that `alignments` count as `classes`.
  const std::string& type() const { return type_; }
  const std::vector<std::string>& labels() const { return labels_; }
  int64_t size() const { return std::ssize(labels_); }
  // A given list may have the blank among its labels. Otherwise it comes after them. Encode never
  // gives it.
  int32_t blank_index() const;
  std::vector<std::string> WithBlank() const;

  // The labels and the blank as SentencePiece would write them: joining them and putting a space
  // for each "▁" gives the text.
  std::vector<std::string> AsPieces() const;
  // One for each of WithBlank(). Phonemes count as words, as Decode writes them.
  const std::vector<LabelText>& LabelTexts() const { return texts_; }

  // Null unless the labels are phonemes.
  const Lexicon* lexicon() const;
  // Whether some word has several pronunciations. Encode takes the likeliest.
  bool has_variants() const;
  // The pronunciations of each word. Call it only if the labels are phonemes.
  std::vector<WordVariants> Pronounce(std::string_view text) const;
  // One word's labels, with no space label around them. If the labels are phonemes, or the entry's
  // lexicon was written for these labels, they are the entry's tokens. Otherwise the word is spelt
  // as Encode spells it. The error names the word and what has no label.
  absl::StatusOr<std::vector<int32_t>> Spell(const Pronunciation& entry) const;

  // Gives kUnknownLabel for each character or word that has no label, and adds it to `unknown`.
  std::vector<int32_t> Encode(std::string_view text, std::vector<std::string>& unknown) const;
  std::string Decode(std::span<const int32_t> labels) const;
  // Fails if a transcript has anything that the labels cannot spell.
  absl::Status CheckSpells(const Dataset& dataset) const;

 private:
  Vocabulary(std::string type, std::vector<std::string> labels);
  static absl::StatusOr<Vocabulary> FromSentencePieceBytes(std::string_view bytes);
  static absl::StatusOr<Vocabulary> Of(absl::StatusOr<BytePairs> pairs);
  static absl::StatusOr<Vocabulary> Of(absl::StatusOr<Phonemes> phonemes);
  // Nothing unless the entry's tokens are labels, and were meant as such.
  std::optional<std::vector<int32_t>> OwnSpelling(const Pronunciation& entry) const;

  std::string type_;
  std::vector<std::string> labels_;
  std::vector<LabelText> texts_;
  std::unordered_map<std::string, int32_t> index_by_label_;
  std::shared_ptr<const sentencepiece::SentencePieceProcessor> pieces_;
  std::shared_ptr<const LabelList> list_;
  std::shared_ptr<const BytePairs> pairs_;
  std::shared_ptr<const Phonemes> phonemes_;
};

// The error for a sequence that lacks the transcript that is needed.
absl::Status NoTranscript(const Dataset& dataset, std::string_view id);

}  // namespace cairn::data
