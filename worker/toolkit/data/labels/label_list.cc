#include "worker/toolkit/data/labels/label_list.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "storage/formats/text/text_file.h"
#include "worker/toolkit/data/labels/label_file.h"

namespace cairn::data {
namespace {

using Unit = params::ListLabels::Unit;

// SentencePiece's mark starts a word, where other boundaries lie between two.
constexpr char kWordStart[] = "▁";

std::optional<std::string> FirstListed(std::initializer_list<const char*> names,
                                       const std::vector<std::string>& labels) {
  const auto* found = std::ranges::find_first_of(names, labels);
  return found == names.end() ? std::nullopt : std::optional<std::string>(*found);
}

}  // namespace

absl::StatusOr<LabelList> LabelList::Create(params::ListLabels params) {
  if (const std::optional<std::string> file = std::exchange(params.file, {})) {
    CAIRN_ASSIGN_OR_RETURN(params.labels, ReadLabelFile(*file));
  }
  const std::vector<std::string> labels = params.labels.value_or(std::vector<std::string>());
  LabelList list;
  for (const std::string& label : labels) {
    if (label.empty()) return Invalid("label ", list.index_by_label_.size(), " is empty");
    if (!list.index_by_label_.emplace(label, list.index_by_label_.size()).second)
      return Invalid("'", label, "' is listed twice; give each output a label of its own");
    list.longest_ = std::max(list.longest_, label.size());
  }
  if (!params.blank) params.blank = FirstListed({"<blank>", "<blk>", "<pad>", "[PAD]"}, labels);
  if (params.blank) {
    const auto entry = list.index_by_label_.extract(*params.blank);
    if (!entry) {
      return Invalid("the blank '", *params.blank,
                     "' is not among them; name a label, or leave `blank` out to have one added");
    }
    list.blank_ = entry.mapped();
  }
  if (list.index_by_label_.empty()) return Invalid("there is no label to spell with");
  const auto starts_word = [](const std::string& label) { return label.starts_with(kWordStart); };
  const bool has_word_starts = std::ranges::any_of(labels, starts_word);
  if (!params.word_boundary && params.unit == Unit::kCharacters) {
    params.word_boundary =
        has_word_starts ? kWordStart : FirstListed({" ", "<space>", "|"}, labels);
  } else if (params.word_boundary && !list.index_by_label_.contains(*params.word_boundary) &&
             !(has_word_starts && params.word_boundary == kWordStart)) {
    return Invalid("the word_boundary '", *params.word_boundary,
                   "' must be one of them, and not the blank");
  }
  list.params_ = std::move(params);
  return list;
}

void LabelList::Add(std::string_view label, std::vector<int32_t>& indices,
                    std::vector<std::string>& unknown) const {
  const auto found = index_by_label_.find(label);
  indices.push_back(found == index_by_label_.end() ? kUnknownLabel : found->second);
  if (indices.back() == kUnknownLabel) unknown.emplace_back(label);
}

void LabelList::Spell(std::string_view text, std::vector<int32_t>& indices,
                      std::vector<std::string>& unknown) const {
  constexpr size_t kLongestCharacter = 4;
  while (!text.empty()) {
    std::string_view label = text.substr(0, longest_);
    while (!label.empty() && !index_by_label_.contains(label)) label.remove_suffix(1);
    if (label.empty()) label = formats::SplitCharacters(text.substr(0, kLongestCharacter))[0];
    Add(label, indices, unknown);
    text.remove_prefix(label.size());
  }
}

std::vector<int32_t> LabelList::Encode(std::string_view text,
                                       std::vector<std::string>& unknown) const {
  std::vector<int32_t> indices;
  for (const std::string_view word : formats::SplitWords(text)) {
    if (params_.unit == Unit::kWords) {
      Add(word, indices, unknown);
    } else if (params_.word_boundary == kWordStart) {
      Spell(absl::StrCat(kWordStart, word), indices, unknown);
    } else {
      if (!indices.empty()) Add(params_.word_boundary.value_or(" "), indices, unknown);
      Spell(word, indices, unknown);
    }
  }
  return indices;
}

LabelText LabelList::TextOf(int32_t index) const {
  const std::string& label = labels()[index];
  if (index == blank_ || IsUnspoken(label)) return {};
  if (params_.unit == Unit::kWords) return {label, true, true};
  if (params_.word_boundary == kWordStart) return TextOfPiece(label, kWordStart);
  return TextOfPiece(label == params_.word_boundary ? " " : label, " ");
}

std::string LabelList::Decode(std::span<const int32_t> labels) const {
  std::string text;
  for (const int32_t index : labels) {
    const std::string& label = this->labels()[index];
    if (IsUnspoken(label)) continue;
    absl::StrAppend(&text, label == params_.word_boundary ? " " : label,
                    params_.unit == Unit::kWords ? " " : "");
  }
  if (params_.word_boundary == kWordStart) absl::StrReplaceAll({{kWordStart, " "}}, &text);
  return text;
}

}  // namespace cairn::data
