#include "worker/toolkit/data/labels/byte_pairs.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/text/py_literal.h"
#include "storage/formats/text/text_file.h"
#include "worker/toolkit/data/labels/label_text.h"

namespace cairn::data {
namespace {

constexpr std::string_view kEndOfWord = "</w>";

absl::StatusOr<std::vector<std::string>> PiecesOfDict(std::string_view text) {
  using Kind = formats::PyValue::Kind;
  CAIRN_ASSIGN_OR_RETURN(const formats::PyValue dict, formats::ParsePyLiteral(text));
  if (!dict.is(Kind::kDict)) return Invalid("expected a dict such as {'<s>': 0, 'A@@': 1}");
  std::map<int64_t, std::string> by_index;
  const auto is_boundary = [](std::string_view it) { return it == "<s>" || it == "</s>"; };
  for (size_t i = 0; i + 1 < dict.items.size(); i += 2) {
    const formats::PyValue &piece = dict.items[i], &index = dict.items[i + 1];
    if (!piece.is(Kind::kString) || piece.text.empty() || !index.is(Kind::kInt) ||
        ToValidUtf8(piece.text) != piece.text)
      return Invalid("entry ", i / 2 + 1, " is not a piece with its index, such as 'A@@': 1");
    const auto [place, is_new] = by_index.emplace(index.integer, piece.text);
    if (is_new) continue;
    // RETURNN gives the start and the end of a sentence one index.
    if (!is_boundary(piece.text) || !is_boundary(place->second))
      return Invalid("'", place->second, "' and '", piece.text, "' have the same index");
    place->second = "<s>";
  }
  std::vector<std::string> pieces;
  for (auto& [index, piece] : by_index) {
    if (index != std::ssize(pieces)) {
      return Invalid("'", piece, "' has the index ", index, " where ", pieces.size(),
                     " is due; indices are the model's outputs, so they count from 0 and leave "
                     "none out");
    }
    pieces.push_back(std::move(piece));
  }
  return pieces;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> BytePairs::ParseVocab(std::string_view text,
                                                               std::string_view name) {
  std::vector<std::string> pieces;
  // A list of lines may start with the piece "{", but does not end with a brace.
  if (const std::string_view bare = absl::StripAsciiWhitespace(text);
      bare.starts_with('{') && (bare.ends_with('}') || bare.starts_with("{\n"))) {
    absl::StatusOr<std::vector<std::string>> listed = PiecesOfDict(text);
    CAIRN_RETURN_IF_ERROR(WithContext(listed.status(), name));
    pieces = *std::move(listed);
  } else {
    int64_t number = 0;
    for (const std::string_view line : absl::StrSplit(text, '\n')) {
      ++number;
      const std::vector<std::string_view> fields = formats::SplitWords(line);
      if (fields.empty()) continue;
      if (fields.size() != 2 || !ParseInteger(fields[1])) {
        return Invalid(name, ":", number,
                       ": expected a piece and its count, or a dict such as {'<s>': 0, 'A@@': 1}");
      }
      pieces.emplace_back(fields[0]);
    }
  }
  if (pieces.empty()) return Invalid(name, ": this vocabulary has no pieces");
  absl::flat_hash_set<std::string_view> seen;
  for (const std::string& piece : pieces) {
    if (!seen.insert(piece).second) return Invalid(name, ": '", piece, "' is listed twice");
  }
  return pieces;
}

absl::StatusOr<BytePairs> BytePairs::Read(const fs::path& codes, const fs::path& vocab) {
  CAIRN_ASSIGN_OR_RETURN(std::string merges, formats::ReadTextFile(codes));
  CAIRN_ASSIGN_OR_RETURN(const std::string pieces, formats::ReadTextFile(vocab));
  CAIRN_ASSIGN_OR_RETURN(std::vector<std::string> labels, ParseVocab(pieces, vocab.native()));
  return Create(std::move(merges), codes.native(), std::move(labels));
}

absl::StatusOr<BytePairs> BytePairs::Create(std::string codes, std::string_view name,
                                            std::vector<std::string> labels) {
  BytePairs made;
  int64_t number = 0;
  for (const std::string_view line : absl::StrSplit(codes, '\n')) {
    ++number;
    const std::vector<std::string_view> fields = formats::SplitWords(line);
    if (fields.empty()) continue;
    if (made.rank_by_pair_.empty() && fields[0] == "#version:") {
      if (fields.back() != "0.1" && fields.back() != "0.2")
        return Invalid(name, ":", number, ": only the versions 0.1 and 0.2 of codes are known");
      made.end_is_own_symbol_ = fields.back() == "0.1";
      continue;
    }
    if (fields.size() != 2) {
      return Invalid(
          name, ":", number,
          ": expected the two pieces of a merge, as subword-nmt's learn-bpe writes them");
    }
    // Such a merge could never apply, and words would be split otherwise than their maker meant.
    if (made.end_is_own_symbol_ && fields[1].ends_with(kEndOfWord) && fields[1] != kEndOfWord &&
        !made.pair_by_merged_.contains(fields[1])) {
      return Invalid(name, ":", number,
                     ": these codes are of version 0.2; start the file with '#version: 0.2'");
    }
    const Pair pair(fields[0], fields[1]);
    made.rank_by_pair_.emplace(pair, number);
    made.pair_by_merged_.emplace(pair.first + pair.second, pair);
  }
  for (int32_t i = 0; i < std::ssize(labels); ++i) made.index_by_label_.emplace(labels[i], i);
  made.codes_ = std::move(codes);
  made.labels_ = std::move(labels);
  return made;
}

std::vector<std::string> BytePairs::Merged(std::string_view word) const {
  const std::vector<std::string_view> characters = formats::SplitCharacters(word);
  std::vector<std::string> pieces(characters.begin(), characters.end());
  if (end_is_own_symbol_) pieces.emplace_back();
  pieces.back() += kEndOfWord;
  while (true) {
    const std::pair<const Pair, int64_t>* first = nullptr;
    for (size_t i = 1; i < pieces.size(); ++i) {
      const auto found = rank_by_pair_.find(Pair(pieces[i - 1], pieces[i]));
      if (found != rank_by_pair_.end() && (first == nullptr || found->second < first->second))
        first = &*found;
    }
    if (first == nullptr) break;
    const auto& [left, right] = first->first;
    std::vector<std::string> fewer;
    for (size_t i = 0; i < pieces.size(); ++i) {
      fewer.push_back(std::move(pieces[i]));
      if (i + 1 < pieces.size() && fewer.back() == left && pieces[i + 1] == right)
        fewer.back() += pieces[++i];
    }
    pieces = std::move(fewer);
  }
  pieces.back().resize(pieces.back().size() - kEndOfWord.size());
  if (pieces.back().empty()) pieces.pop_back();
  return pieces;
}

void BytePairs::AddPiece(const std::string& piece, bool ends_word, std::vector<int32_t>& indices,
                         std::vector<std::string>& unknown) const {
  const std::string label = absl::StrCat(piece, ends_word ? "" : kContinues);
  if (const auto found = index_by_label_.find(label); found != index_by_label_.end()) {
    indices.push_back(found->second);
    return;
  }
  const auto merge = pair_by_merged_.find(absl::StrCat(piece, ends_word ? kEndOfWord : ""));
  if (merge == pair_by_merged_.end() || merge->second.first.size() >= piece.size()) {
    indices.push_back(kUnknownLabel);
    unknown.push_back(label);
    return;
  }
  const std::string& left = merge->second.first;
  AddPiece(left, false, indices, unknown);
  AddPiece(piece.substr(left.size()), ends_word, indices, unknown);
}

std::vector<int32_t> BytePairs::Encode(std::string_view text,
                                       std::vector<std::string>& unknown) const {
  std::vector<int32_t> indices;
  for (const std::string_view word : formats::SplitWords(text)) {
    const std::vector<std::string> pieces = Merged(word);
    for (const std::string& piece : pieces)
      AddPiece(piece, &piece == &pieces.back(), indices, unknown);
  }
  return indices;
}

}  // namespace cairn::data
