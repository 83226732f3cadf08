// Kinds that learn from text: subwords, and language models with their perplexity.
#include "base/status.h"
#include "base/units.h"
#include "proto/spec/kinds/families.h"
#include "proto/spec/training/parts.h"
#include "proto/spec/training/python_code.h"

namespace cairn::spec {
namespace {

Param SentenceText() { return Path("text", "A corpus, or a file with one sentence on each line"); }

Kind SubwordsKind() {
  return {
      .name = "subwords",
      .help = "Learn pieces of words with SentencePiece",
      .program = "cairn-torch",
      .params =
          {
              SentenceText(),
              Int("size", "The number of pieces, including <unk>, <s> and </s>")
                  .AtLeast(5)
                  .AtMost(1'000'000),
              Choice("type", "How the pieces are chosen", {"unigram", "bpe"}).Default("unigram"),
          },
      .outputs = {FileOutput("model", "subwords.model", "For `labels: {type: sentencepiece}`")},
  };
}

Param TokenLabels() {
  Param labels = Labels().Default({{"type", "words"}});
  labels.help = "What an n-gram model's tokens are";
  return labels;
}

absl::Status CheckTokenLabels(const Json& params) {
  const Json& labels = params["labels"];
  if (labels["type"] == "classes" || labels["type"] == "alignments")
    return Invalid("labels: class indices cannot spell a text; use another type");
  // The labels must pass the same checks as those of a neural language model.
  return CheckData({{"labels", labels},
                    {"loss", {{"type", "language_model"}}},
                    {"front_end", nullptr},
                    {"speed_perturbation", nullptr}});
}

absl::Status CheckNgram(const Json& params) {
  const Json &order = params["order"], &prune = params["prune"], &memory = params["sort_memory"];
  if (prune.is_array() && order.is_number() && prune.size() > order)
    return Invalid("prune: it has more counts than the model has orders, which is ", order.dump());
  for (size_t i = 1; prune.is_array() && i < prune.size(); ++i) {
    if (prune[i].is_number() && prune[i - 1].is_number() && prune[i] < prune[i - 1]) {
      return Invalid(
          "prune: the counts must not fall from one order to the next, since an n-gram needs its "
          "shorter parts");
    }
  }
  if (memory.is_string()) {
    const absl::StatusOr<int64_t> bytes = ParseBytes(memory.get<std::string>());
    CAIRN_RETURN_IF_ERROR(WithContext(bytes.status(), "sort_memory"));
    if (*bytes < 1 << 20) return Invalid("sort_memory: it must be at least 1M");
  }
  const bool has_vocabulary = !params["vocabulary"].is_null();
  if (has_vocabulary && !params["max_words"].is_null())
    return Invalid("max_words: `vocabulary` names all words; give that list as `add_words`");
  for (const char* name : {"vocabulary", "add_words", "max_words"}) {
    if (params["labels"]["type"] != "words" && !params[name].is_null())
      return Invalid(name, ": it is for a model of words, and this one's tokens are its `labels`");
  }
  return CheckTokenLabels(params);
}

Kind NgramKind() {
  return {
      .name = "ngram",
      .help = "Estimate an n-gram language model with modified Kneser-Ney smoothing",
      .program = "cairn-task",
      .params =
          {
              SentenceText(),
              List("more_texts", "Further ones, which count as if they followed it", Path("", ""))
                  .Default(Json::array()),
              Int("order", "The most tokens in an n-gram").Default(3).AtLeast(1).AtMost(20),
              List("prune",
                   "By order, n-grams that occur at most so often are left out; the last count "
                   "also holds for higher orders",
                   Int("", "").AtLeast(0))
                  .Default(Json::array()),
              TokenLabels(),
              Path("vocabulary", "A lexicon or a list of words; the model has exactly these")
                  .Optional(),
              Path("add_words", "The same, for words that it has besides the text's").Optional(),
              Int("max_words", "Only so many of the text's words are kept, the commonest")
                  .AtLeast(1)
                  .Optional(),
              String("sort_memory", "More n-grams than fit in this are sorted on disk")
                  .Default("256M")
                  .Unhashed(),
          },
      .outputs = {FileOutput("arpa", "lm.arpa", "The model as an ARPA file")},
      .check = CheckNgram,
  };
}

Kind PerplexityKind() {
  return {
      .name = "perplexity",
      .help = "Measure how well a language model predicts a text",
      .program = "cairn-task",
      .params =
          {
              Path("lm", "An ARPA file, or the checkpoint of a neural language model"),
              SentenceText(),
              TokenLabels(),
              TrustCode(),
          },
      .outputs =
          {
              ValueOutput("perplexity", "For each of the model's tokens and each sentence's end"),
              ValueOutput("log10_probability", "Of the whole text, with the sentences' ends"),
              ValueOutput("unknown_words", "How many of the text's tokens the model lacks"),
              ValueOutput("known_perplexity", "The perplexity without those tokens"),
              ValueOutput("word_perplexity",
                          "For each word and each sentence's end, whatever the tokens are"),
              ValueOutput("words", "How many words the text has"),
          },
      .uses_gpus = true,
      .check = CheckTokenLabels,
  };
}

}  // namespace

std::vector<Kind> TextKinds() { return {SubwordsKind(), NgramKind(), PerplexityKind()}; }

}  // namespace cairn::spec
