#include "worker/toolkit/data/labels/label_text.h"

#include <utility>

#include "absl/strings/str_replace.h"

namespace cairn::data {

bool IsUnspoken(std::string_view label) {
  return label == "<s>" || label == "</s>" || label == "<sos/eos>" || label == "<pad>";
}

LabelText TextOfPiece(std::string_view piece, std::string_view mark) {
  if (piece == " ") return {"", true, true};
  LabelText made{.breaks_before = piece.starts_with(mark)};
  while (piece.starts_with(mark)) piece.remove_prefix(mark.size());
  made.breaks_after = piece.ends_with(mark);
  while (piece.ends_with(mark)) piece.remove_suffix(mark.size());
  made.text = absl::StrReplaceAll(piece, {{mark, " "}});
  return made;
}

std::vector<SpeltWord> WordsOfLabels(std::span<const int32_t> labels,
                                     std::span<const LabelText> texts) {
  std::vector<SpeltWord> words;
  bool starts_word = true;
  for (int64_t i = 0; i < std::ssize(labels); ++i) {
    const LabelText& label = texts[labels[i]];
    starts_word = starts_word || label.breaks_before;
    for (const char byte : label.text) {
      if (std::exchange(starts_word, byte == ' ')) words.push_back({.first = i});
      if (byte != ' ') words.back().text += byte;
      words.back().last = i;
    }
    starts_word = starts_word || label.breaks_after;
  }
  std::erase_if(words, [](const SpeltWord& word) { return word.text.empty(); });
  return words;
}

}  // namespace cairn::data
