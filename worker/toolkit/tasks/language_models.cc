// The jobs ngram and perplexity.
#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "base/units.h"
#include "proto/params/text/ngram.h"
#include "proto/params/text/perplexity.h"
#include "storage/formats/text/text_file.h"
#include "worker/toolkit/data/labels/given_labels.h"
#include "worker/toolkit/data/lexicon/lexicon.h"
#include "worker/toolkit/data/sets/sentences.h"
#include "worker/toolkit/ngram/estimator.h"
#include "worker/toolkit/ngram/model.h"
#include "worker/toolkit/ngram/perplexity.h"
#include "worker/toolkit/ngram/pieces.h"
#include "worker/toolkit/tasks/tasks.h"

namespace cairn::tasks {
namespace {

struct TokenSentence {
  std::string_view id;
  std::vector<std::string_view> tokens;
  int64_t words = 0;
};

// Turns sentences into an n-gram model's tokens: words, or the names of labels.
class Tokenizer {
 public:
  static absl::StatusOr<Tokenizer> Of(const params::Labels& labels) {
    Tokenizer tokenizer;
    tokenizer.takes_words_ = std::holds_alternative<params::WordsLabels>(labels);
    CAIRN_ASSIGN_OR_RETURN(std::optional<data::Vocabulary> given, data::ReadGivenLabels(labels));
    if (!given) return tokenizer;
    for (const std::string& label : given->labels()) {
      const bool is_mark = std::ssize(tokenizer.names_) == given->blank_index() ||
                           label == ngram::kSentenceStart || label == ngram::kSentenceEnd;
      tokenizer.names_.push_back(is_mark ? std::string(ngram::kUnknownWord)
                                         : absl::StrReplaceAll(label, {{" ", kSpaceToken}}));
    }
    tokenizer.vocabulary_ = std::move(given);
    return tokenizer;
  }

  // The tokens of given labels, whether or not a text has them.
  const std::vector<std::string>& names() const { return names_; }

  // What the labels cannot spell becomes <unk>.
  absl::Status ForEachSentence(
      const fs::path& path, const std::function<absl::Status(const TokenSentence&)>& visit) const {
    int64_t tokens = 0, unspelt = 0;
    std::string first_unspelt;
    CAIRN_RETURN_IF_ERROR(data::ForEachSentence(path, [&](auto id, std::string_view text) {
      TokenSentence sentence{id, formats::SplitWords(text)};
      if (absl::Status marks = RemoveMarks(sentence.tokens); !marks.ok())
        return WithContext(marks, absl::StrCat(path.native(), ", ", id));
      if (sentence.tokens.empty()) return absl::OkStatus();
      sentence.words = std::ssize(sentence.tokens);
      std::vector<std::string> unknown;
      if (!takes_words_)
        sentence.tokens =
            Spell({sentence.tokens[0].begin(), sentence.tokens.back().end()}, unknown);
      if (unspelt == 0 && !unknown.empty())
        first_unspelt = absl::StrCat("'", unknown[0], "' in ", path.native(), ", ", id);
      unspelt += std::ssize(unknown);
      tokens += std::ssize(sentence.tokens);
      return visit(sentence);
    }));
    if (tokens == 0) return Invalid(path.native(), " has no sentences");
    if (unspelt == 0) return absl::OkStatus();
    const std::string fault = absl::StrCat("the labels cannot spell ", unspelt, " of ", tokens,
                                           " tokens, such as ", first_unspelt);
    if (10 * unspelt > tokens) return Invalid(fault, "; see that the text has the labels' case");
    absl::PrintF("warning: %s; they count as <unk>\n", fault);
    return absl::OkStatus();
  }

 private:
  static constexpr std::string_view kSpaceToken = "▁";

  // Sphinx's texts have a start and an end around each sentence.
  static absl::Status RemoveMarks(std::vector<std::string_view>& words) {
    if (!words.empty() && words.back() == ngram::kSentenceEnd) words.pop_back();
    if (!words.empty() && words[0] == ngram::kSentenceStart) words.erase(words.begin());
    for (const std::string_view word : words) {
      if (word != ngram::kSentenceStart && word != ngram::kSentenceEnd) continue;
      return Invalid(word, " stands inside the sentence; put one sentence, and nothing else, on ",
                     "each line");
    }
    return absl::OkStatus();
  }

  std::vector<std::string_view> Spell(std::string_view text,
                                      std::vector<std::string>& unknown) const {
    std::vector<std::string_view> tokens;
    if (vocabulary_) {
      for (const int32_t label : vocabulary_->Encode(text, unknown))
        tokens.push_back(label == data::kUnknownLabel ? ngram::kUnknownWord : names_[label]);
      return tokens;
    }
    tokens = formats::SplitCharacters(text);
    std::ranges::replace(tokens, std::string_view(" "), kSpaceToken);
    return tokens;
  }

  bool takes_words_ = false;
  std::optional<data::Vocabulary> vocabulary_;  // Words and characters need none.
  std::vector<std::string> names_;
};

// An entry may be a phrase, which the model knows as its words.
absl::Status AddWordsOfLexicon(const fs::path& path, std::vector<std::string>& words) {
  CAIRN_ASSIGN_OR_RETURN(const data::Lexicon lexicon, data::ReadLexicon(path));
  for (const data::Pronunciation& entry : lexicon.entries) {
    for (const std::string_view word : formats::SplitWords(entry.word)) words.emplace_back(word);
  }
  return absl::OkStatus();
}

void PrintOrders(const std::vector<ngram::OrderSummary>& orders) {
  for (size_t i = 0; i < orders.size(); ++i) {
    const ngram::OrderSummary& it = orders[i];
    absl::PrintF("%d-grams: %d of %d kept; discounts %.4f %.4f %.4f%s\n", i + 1, it.kept, it.seen,
                 it.discounts[0], it.discounts[1], it.discounts[2],
                 it.has_fixed_discounts ? " (fixed, since this text cannot give them)" : "");
  }
}

}  // namespace

absl::Status RunNgram(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(auto params, job.Params<params::Ngram>());
  CAIRN_ASSIGN_OR_RETURN(const int64_t memory_bytes, ParseBytes(params.sort_memory));
  CAIRN_ASSIGN_OR_RETURN(const Tokenizer tokenizer, Tokenizer::Of(params.labels));
  std::vector<std::string> required = tokenizer.names();
  for (const std::optional<std::string>& list : {params.vocabulary, params.add_words}) {
    if (list) CAIRN_RETURN_IF_ERROR(AddWordsOfLexicon(*list, required));
  }
  // The counts may have been references when the experiment was checked.
  if (!std::ranges::is_sorted(params.prune))
    return Invalid("prune: the counts must not fall from one order to the next");

  ngram::Estimator estimator({.order = static_cast<int>(params.order),
                              .prune = params.prune,
                              .memory_bytes = static_cast<size_t>(memory_bytes)});
  const auto report = [&](int steps) {
    return job.ReportProgress({static_cast<double>(steps), params.order + 1.0, "pass"});
  };
  CAIRN_RETURN_IF_ERROR(report(0));
  int64_t sentences = 0, tokens = 0;
  params.more_texts.insert(params.more_texts.begin(), params.text);
  for (const std::string& text : params.more_texts) {
    CAIRN_RETURN_IF_ERROR(tokenizer.ForEachSentence(text, [&](const TokenSentence& sentence) {
      ++sentences;
      tokens += std::ssize(sentence.tokens);
      return estimator.AddSentence(sentence.tokens);
    }));
  }
  absl::PrintF("read %d sentences of %d tokens\n", sentences, tokens);
  CAIRN_RETURN_IF_ERROR(report(1));

  for (const std::string& word : required) estimator.Require(word);
  if (params.vocabulary || params.max_words) {
    estimator.KeepCommonest(params.max_words.value_or(0));
    const double dropped = estimator.ShareDropped();
    if (params.vocabulary && dropped > 0.9) {
      return Invalid("vocabulary: ", *params.vocabulary, " lacks ", std::lround(100 * dropped),
                     "% of the text; see that its words, such as '", required[0],
                     "', have the text's case");
    }
    absl::PrintF("the words that are left out make up %.2f%% of the text\n", 100 * dropped);
  }
  CAIRN_ASSIGN_OR_RETURN(
      const std::vector<ngram::OrderSummary> orders,
      std::move(estimator).WriteArpa("lm.arpa", [&](int order) { return report(order + 1); }));
  PrintOrders(orders);
  return absl::OkStatus();
}

absl::Status RunPerplexity(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::Perplexity>());
  if (!ngram::IsArpa(params.lm)) return job.PassTo("cairn-torch");
  if (job.gpus() > 0) return Invalid("lm: an n-gram model is run on the CPU; set needs.gpu to 0");
  CAIRN_ASSIGN_OR_RETURN(const Tokenizer tokenizer, Tokenizer::Of(params.labels));
  CAIRN_ASSIGN_OR_RETURN(const auto model, ngram::Model::Open(params.lm));

  ngram::PerplexityTotals totals;
  std::string first_unknown;
  bool has_marks = false;  // The text may be split into pieces already.
  CAIRN_RETURN_IF_ERROR(tokenizer.ForEachSentence(params.text, [&](const TokenSentence& sentence) {
    ngram::Model::State state = model->start();
    for (const std::string_view token : sentence.tokens) {
      has_marks |= token.starts_with("▁") || token.ends_with("@@") || token == "<space>";
      const int32_t word = model->Find(token).value_or(model->unknown());
      const ngram::Model::Step step = model->Score(state, word);
      const bool is_known = word != model->unknown();
      if (!is_known && totals.unknown == 0)
        first_unknown = absl::StrCat("'", token, "' in ", sentence.id);
      ++(is_known ? totals.known : totals.unknown);
      (is_known ? totals.of_known : totals.of_unknown) += step.log10_probability;
      state = step.next;
    }
    totals.of_known += model->Score(state, model->sentence_end()).log10_probability;
    totals.words += sentence.words;
    ++totals.sentences;
    return absl::OkStatus();
  }));
  totals.scored_unknown = totals.unknown;
  if (std::holds_alternative<params::WordsLabels>(params.labels) && !has_marks &&
      ngram::HasPieces(*model)) {
    return Invalid(
        "lm: it is a model of pieces or characters, and the text has words; give the `labels` that "
        "it was made with");
  }
  if (totals.unknown > totals.known) {
    absl::PrintF(
        "warning: the model lacks most of the text's tokens, such as %s; see that both have the "
        "same case, and give a model of subwords its `labels`\n",
        first_unknown);
  }
  if (totals.unknown > 0 && !model->lists_unknown()) {
    absl::PrintF(
        "warning: the model has no <unk>, so each unknown word counts -100; `known_perplexity` "
        "leaves them out\n");
  }
  return totals.Report(job);
}

}  // namespace cairn::tasks
