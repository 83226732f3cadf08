// What a model's outputs stand for, and the way between them and text.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "worker/data/dataset.h"

namespace sentencepiece {
class SentencePieceProcessor;
}  // namespace sentencepiece

namespace cairn::params {
struct ListLabels;
}  // namespace cairn::params

namespace cairn::data {

class LabelList;

inline constexpr int32_t kUnknownLabel = -1;

// Any thread may use it.
class Vocabulary {
 public:
  // The `characters` or `words` of the transcripts, in byte order.
  static absl::StatusOr<Vocabulary> Collect(const std::string& type, const Dataset& dataset);
  static absl::StatusOr<Vocabulary> FromSentencePiece(const fs::path& model);
  static Vocabulary FromClassNames(std::vector<std::string> names);
  static absl::StatusOr<Vocabulary> FromList(const params::ListLabels& params);

  // Checkpoints carry this form, which needs no other file.
  static absl::StatusOr<Vocabulary> FromJson(const Json& json);
  Json ToJson() const;

  const std::vector<std::string>& labels() const { return labels_; }
  int64_t size() const { return std::ssize(labels_); }
  // A given list may have the blank among its labels. Otherwise it comes after them. Encode never
  // gives it.
  int32_t blank_index() const;
  std::vector<std::string> WithBlank() const;

  // The same as SentencePiece would write them: joined, with a space for each "▁", they are the
  // text.
  std::vector<std::string> AsPieces() const;

  // Gives kUnknownLabel for each character or word that has no label, and adds it to `unknown`.
  std::vector<int32_t> Encode(std::string_view text, std::vector<std::string>& unknown) const;
  std::string Decode(std::span<const int32_t> labels) const;
  // Fails if a transcript has anything that the pieces or the given list cannot spell.
  absl::Status CheckSpells(const Dataset& dataset) const;

 private:
  Vocabulary(std::string type, std::vector<std::string> labels);
  static absl::StatusOr<Vocabulary> FromSentencePieceBytes(std::string_view bytes);

  std::string type_;
  std::vector<std::string> labels_;
  std::unordered_map<std::string, int32_t> index_by_label_;
  std::shared_ptr<const sentencepiece::SentencePieceProcessor> pieces_;
  std::shared_ptr<const LabelList> list_;
};

// The error for a sequence that lacks the transcript that is needed.
absl::Status NoTranscript(const Dataset& dataset, std::string_view id);

}  // namespace cairn::data
