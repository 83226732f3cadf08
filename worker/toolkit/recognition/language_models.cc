#include "worker/toolkit/recognition/language_models.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "storage/formats/text/text_file.h"
#include "worker/toolkit/search/text_scorer.h"

namespace cairn::recognition {
namespace {

// What a neural model gets for a character or word that it has no label for: that of a rare word.
constexpr double kUnspeltScore = -16;

class NgramSession : public search::LanguageModel {
 public:
  explicit NgramSession(const ngram::Model& model) : model_(model) {}

  State Start() override { return model_.start(); }
  Step Next(State state, int32_t token) override {
    const auto [log10_probability, next] =
        model_.Score(static_cast<ngram::Model::State>(state), token < 0 ? model_.unknown() : token);
    return {log10_probability * search::kLogOfTen, next};
  }
  float End(State state) override { return Next(state, model_.sentence_end()).score; }

 private:
  const ngram::Model& model_;
};

// A model that is asked about labels, and numbers its tokens in its own way.
class Renumbered : public search::LanguageModel {
 public:
  Renumbered(std::unique_ptr<LanguageModel> model, std::span<const int32_t> tokens)
      : model_(std::move(model)), tokens_(tokens) {}

  State Start() override { return model_->Start(); }
  void Prepare(std::span<const State> states) override { model_->Prepare(states); }
  Step Next(State state, int32_t label) override { return model_->Next(state, tokens_[label]); }
  float End(State state) override { return model_->End(state); }

 private:
  std::unique_ptr<LanguageModel> model_;
  std::span<const int32_t> tokens_;
};

}  // namespace

int32_t SeparatorOf(const data::Vocabulary& labels) {
  const std::vector<data::LabelText>& texts = labels.LabelTexts();
  const auto found = std::ranges::find(texts, data::LabelText{"", true, true});
  return found == texts.end() ? -1 : static_cast<int32_t>(found - texts.begin());
}

bool IsOrdinaryWord(const ngram::Model& model, int32_t word) {
  return word != model.unknown() && word != model.sentence_start() && word != model.sentence_end();
}

int64_t CountOrdinaryWords(const ngram::Model& model) {
  constexpr int32_t kMarks = 3;
  return std::max(model.word_count() - kMarks, 1);
}

std::string SomeWordsOf(const ngram::Model& model) {
  constexpr int32_t kShown = 4;
  std::vector<std::string_view> words;
  for (int32_t word = model.word_count() - 1; word >= 0; word -= model.word_count() / kShown + 1) {
    if (IsOrdinaryWord(model, word)) words.push_back(model.Word(word));
  }
  return absl::StrCat("'", absl::StrJoin(words, "', '"), "'");
}

absl::StatusOr<LmFile> LmFile::Open(const fs::path& path, const data::Vocabulary& labels,
                                    const NeuralLmLoader& load_neural) {
  LmFile file;
  file.path_ = path;
  file.labels_ = &labels;
  absl::flat_hash_map<std::string_view, int32_t> neural_tokens;
  if (ngram::IsArpa(path)) {
    CAIRN_ASSIGN_OR_RETURN(file.ngrams_, ngram::Model::Open(path));
  } else {
    CAIRN_ASSIGN_OR_RETURN(file.neural_, load_neural(path));
    const data::Vocabulary& own = *file.neural_.vocabulary;
    for (int32_t token = 0; token < own.size(); ++token) {
      if (token != own.blank_index()) neural_tokens.emplace(own.labels()[token], token);
    }
  }
  const auto find = [&](std::string_view name) {
    if (file.ngrams_) return file.ngrams_->Find(name).value_or(kNoToken);
    const auto found = neural_tokens.find(name);
    return found == neural_tokens.end() ? kNoToken : found->second;
  };
  for (const std::string& label : labels.labels()) file.tokens_.push_back(find(label));
  if (const int32_t separator = SeparatorOf(labels); separator >= 0) {
    // An ARPA file cannot hold a space, and toolkits write different things for it.
    for (const char* name : {"▁", "|", "<space>", " "}) {
      if (file.tokens_[separator] == kNoToken) file.tokens_[separator] = find(name);
    }
  }
  return file;
}

double LmFile::ShareOfLabels() const {
  if (!ngrams_) return 1;
  const int32_t separator = SeparatorOf(*labels_);
  if (separator >= 0 && tokens_[separator] == kNoToken) return 0;
  const auto known = std::ranges::count_if(
      tokens_, [&](int32_t token) { return token != kNoToken && IsOrdinaryWord(*ngrams_, token); });
  return static_cast<double>(known) / static_cast<double>(CountOrdinaryWords(*ngrams_));
}

absl::Status LmFile::CheckScoresLabels() const {
  if (ngrams_) {
    constexpr double kLeastShare = 0.5;
    // Phonemes with word ends have two labels for each, of which a model without them knows one.
    const bool lacks_word_ends =
        labels_->lexicon() != nullptr && labels_->labels().back().ends_with('#') &&
        std::all_of(tokens_.begin() + std::ssize(tokens_) / 2, tokens_.end(),
                    [](int32_t it) { return it == kNoToken; });
    if (ShareOfLabels() >= kLeastShare && !lacks_word_ends) return absl::OkStatus();
    return Invalid(path_.native(), " is not a model of this model's labels: it has ",
                   SomeWordsOf(*ngrams_), "; make one with the `labels` of an `ngram` job");
  }
  for (int32_t label = 0; label < labels_->size(); ++label) {
    if (tokens_[label] != kNoToken || label == labels_->blank_index()) continue;
    return Invalid(path_.native(), " lacks the label '", labels_->labels()[label],
                   "', so it cannot score each label as it comes; train it with the same `labels` "
                   "as the speech model, or give it as the `lm` of `rescoring`");
  }
  return absl::OkStatus();
}

std::unique_ptr<search::LanguageModel> LmFile::NewLabelModel() const {
  return std::make_unique<Renumbered>(
      ngrams_ ? std::make_unique<NgramSession>(*ngrams_) : neural_.new_session(), tokens_);
}

absl::Status LmFile::CheckSpells(std::span<const std::string> words) const {
  std::vector<std::string_view> texts(words.begin(), words.end());
  if (texts.empty()) {
    // Whether pieces make the words of a word model cannot be told ahead.
    if (neural_.vocabulary->type() == "words") return absl::OkStatus();
    for (const data::LabelText& piece : labels_->LabelTexts()) {
      if (!piece.text.empty()) texts.emplace_back(piece.text);
    }
  }
  std::vector<std::string> unknown;
  const auto spelt = std::ranges::count_if(texts, [&](std::string_view text) {
    return std::ranges::count(neural_.vocabulary->Encode(text, unknown), data::kUnknownLabel) == 0;
  });
  constexpr int64_t kAtLeastOneIn = 5;
  if (spelt * kAtLeastOneIn >= std::min(std::ssize(texts), neural_.vocabulary->size()))
    return absl::OkStatus();
  return Invalid(path_.native(), " can spell hardly any of what may be recognised: it lacks '",
                 unknown.at(0), "'; train it on text in the case and alphabet of the transcripts");
}

int32_t LmFile::TokenOf(int32_t label) const {
  return label == data::kUnknownLabel ? kNoToken : tokens_[label];
}

std::vector<double> LmFile::ScoreSentences(std::span<const std::string> texts,
                                           bool by_labels) const {
  std::vector<double> scores(texts.size());
  std::vector<std::vector<int32_t>> sentences(texts.size());
  for (size_t i = 0; i < texts.size(); ++i) {
    std::vector<std::string> unknown;
    if (!ngrams_) {
      sentences[i] = neural_.vocabulary->Encode(texts[i], unknown);
      scores[i] =
          kUnspeltScore * static_cast<double>(std::erase(sentences[i], data::kUnknownLabel));
    } else if (by_labels) {
      for (const int32_t label : labels_->Encode(texts[i], unknown))
        sentences[i].push_back(TokenOf(label));
    } else {
      for (const std::string_view word : formats::SplitWords(texts[i]))
        sentences[i].push_back(ngrams_->Find(word).value_or(kNoToken));
    }
  }
  if (!ngrams_) {
    std::ranges::transform(scores, neural_.score_sentences(sentences), scores.begin(), std::plus());
    return scores;
  }
  NgramSession session(*ngrams_);
  for (size_t i = 0; i < texts.size(); ++i) {
    search::LanguageModel::State state = session.Start();
    for (const int32_t token : sentences[i]) {
      const auto [score, next] = session.Next(state, token);
      scores[i] += score;
      state = next;
    }
    scores[i] += session.End(state);
  }
  return scores;
}

}  // namespace cairn::recognition
