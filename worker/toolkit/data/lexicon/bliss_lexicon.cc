// RASR's lexica: an inventory of phonemes, and lemmata with their spellings and pronunciations.
#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/text/text_file.h"
#include "storage/formats/text/xml_file.h"
#include "worker/toolkit/data/lexicon/lexicon_formats.h"

namespace cairn::data {
namespace {

absl::StatusOr<float> LogProbabilityOf(const formats::XmlTag& phon) {
  constexpr double kLargestScore = 1e6;
  const auto weight = phon.Find("weight"), score = phon.Find("score");
  if (weight && score) return Invalid("this <phon> has a weight and a score; give one of them");
  if (!weight && !score) return 0;
  const std::optional<double> value =
      ParseFloat(absl::StripAsciiWhitespace(weight ? *weight : *score));
  if (weight && value > 0) return static_cast<float>(std::log(*value));
  if (score && value && std::abs(*value) <= kLargestScore) return static_cast<float>(0 - *value);
  return weight ? Invalid("the weight '", *weight, "' is not a number above 0, such as 0.5")
                : Invalid("the score '", *score, "' is not a negative logarithm, such as 0.7");
}

class BlissLexiconReader : public formats::XmlVisitor {
 public:
  absl::Status Open(const formats::XmlTag& tag) override {
    const std::string parent = open_.empty() ? "" : open_.back();
    open_.emplace_back(tag.name);
    text_.clear();
    if (parent.empty() && tag.name != "lexicon")
      return Invalid("this XML file holds a <", tag.name, ">, and not a <lexicon>");
    if (parent == "orth" || parent == "phon" || tag.name == "include")
      return Invalid("a <", tag.name, "> cannot lie in a <", parent, ">; write its content out");
    if ((tag.name == "orth" || tag.name == "phon") && parent != "lemma")
      return Invalid("this <", tag.name, "> must lie directly in a <lemma>");
    if (tag.name == "lemma") {
      if (parent != "lexicon") return Invalid("this <lemma> must lie directly in the <lexicon>");
      lemma_ = {.special = std::string(tag.Find("special").value_or("")), .line = tag.line};
    } else if (tag.name == "phon") {
      CAIRN_ASSIGN_OR_RETURN(const float log_probability, LogProbabilityOf(tag));
      lemma_.variants.push_back({.log_probability = log_probability, .line = tag.line});
    } else if (tag.name == "synt" || parent == "synt") {
      lemma_.is_hidden_from_lm = tag.name == "synt";
    }
    return absl::OkStatus();
  }

  void Text(std::string_view part) override { text_ += part; }

  absl::Status Close(std::string_view name) override {
    open_.pop_back();
    if (name == "symbol") inventory_.insert(formats::CollapseSpaces(text_));
    if (name == "orth") lemma_.spellings.push_back(formats::CollapseSpaces(text_));
    if (name == "phon") return ClosePhon();
    return name == "lemma" ? CloseLemma() : absl::OkStatus();
  }

  // As in RASR, a word without a pronunciation cannot be spoken, unless this is a list of words.
  Lexicon Finish() && {
    const auto is_mute = [](const Pronunciation& entry) { return entry.phonemes.empty(); };
    if (!std::ranges::all_of(lexicon_.entries, is_mute)) std::erase_if(lexicon_.entries, is_mute);
    std::erase_if(lexicon_.marks, is_mute);
    return std::move(lexicon_);
  }

 private:
  struct Lemma {
    std::string special;
    int64_t line = 0;
    bool is_hidden_from_lm = false;  // By an empty <synt>, as noises are.
    std::vector<std::string> spellings;
    std::vector<Pronunciation> variants;
  };

  absl::Status ClosePhon() {
    for (const std::string_view phoneme : formats::SplitWords(text_)) {
      if (!inventory_.empty() && !inventory_.contains(phoneme))
        return Invalid("the phoneme '", phoneme, "' is not in the <phoneme-inventory>; add it");
      lemma_.variants.back().phonemes.emplace_back(phoneme);
    }
    return absl::OkStatus();
  }

  absl::Status CloseLemma() {
    auto& [special, line, is_hidden_from_lm, spellings, variants] = lemma_;
    if (special == "silence" || special == "blank" || special.starts_with("sentence-"))
      return absl::OkStatus();
    if (spellings.empty() && special.empty())
      return Invalid("the <lemma> of line ", line, " has no <orth>; give it its word");
    if (variants.empty()) variants.emplace_back().line = line;
    // Weights may be counts.
    const float excess = std::max(
        0.0F, std::ranges::max(variants, {}, &Pronunciation::log_probability).log_probability);
    auto& list = special.empty() && !is_hidden_from_lm ? lexicon_.entries : lexicon_.marks;
    for (const std::string& word : spellings) {
      if (word.empty()) continue;
      for (const Pronunciation& it : variants)
        list.push_back({word, it.phonemes, it.log_probability - excess, it.line});
    }
    return absl::OkStatus();
  }

  std::vector<std::string> open_;  // The elements around the parser.
  std::string text_;               // Since the last start tag.
  absl::flat_hash_set<std::string> inventory_;
  Lemma lemma_;
  Lexicon lexicon_;
};

}  // namespace

absl::StatusOr<Lexicon> ReadBlissLexicon(const fs::path& path) {
  BlissLexiconReader reader;
  CAIRN_RETURN_IF_ERROR(formats::ReadXmlFile(path, reader));
  return std::move(reader).Finish();
}

}  // namespace cairn::data
