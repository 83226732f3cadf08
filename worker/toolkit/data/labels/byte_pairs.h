// subword-nmt's byte pair encoding, in which a piece ends in "@@" unless it ends its word.
#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "storage/files/file.h"

namespace cairn::data {

class BytePairs {
 public:
  static constexpr std::string_view kContinues = "@@";

  static absl::StatusOr<BytePairs> Read(const fs::path& codes, const fs::path& vocab);
  // `codes` is the text of a file of merges, which errors call `name`.
  static absl::StatusOr<BytePairs> Create(std::string codes, std::string_view name,
                                          std::vector<std::string> labels);
  // The labels in the order of their outputs: from RETURNN's dict of pieces and indices, or from
  // subword-nmt's lines of a piece and its count.
  static absl::StatusOr<std::vector<std::string>> ParseVocab(std::string_view text,
                                                             std::string_view name);

  const std::string& codes() const { return codes_; }
  const std::vector<std::string>& labels() const { return labels_; }

  // Gives kUnknownLabel for each piece that has no label, and adds that piece to `unknown`.
  std::vector<int32_t> Encode(std::string_view text, std::vector<std::string>& unknown) const;

 private:
  using Pair = std::pair<std::string, std::string>;

  BytePairs() = default;
  std::vector<std::string> Merged(std::string_view word) const;
  // Undoes merges until the parts are labels.
  void AddPiece(const std::string& piece, bool ends_word, std::vector<int32_t>& indices,
                std::vector<std::string>& unknown) const;

  std::string codes_;
  std::vector<std::string> labels_;
  // The end of a word is a symbol of its own in codes of version 0.1. In 0.2 it is part of the last
  // character.
  bool end_is_own_symbol_ = true;
  absl::flat_hash_map<Pair, int64_t> rank_by_pair_;
  absl::flat_hash_map<std::string, Pair> pair_by_merged_;
  absl::flat_hash_map<std::string, int32_t> index_by_label_;
};

}  // namespace cairn::data
