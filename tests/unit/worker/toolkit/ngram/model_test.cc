#include <cmath>
#include <map>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "tests/unit/worker/toolkit/ngram/arpa_files.h"

namespace cairn::ngram {
namespace {

using ModelTest = ArpaFiles;
using Ngram = std::vector<int32_t>;

// A model by the definition of backing off. Words 0, 1 and 2 are <s>, </s> and <unk>.
struct PlainModel {
  // Its n-grams are drawn one by one, so most lack their context or their suffix.
  PlainModel(std::mt19937& random, int order, int words, int draws) : orders(order) {
    const auto number = [&] { return -static_cast<float>(random() % 256) / 64; };
    for (int length = 1; length <= order; ++length) {
      const int count = length == 1 ? words : static_cast<int>(random() % draws);
      for (int i = 0; i < count; ++i) {
        Ngram ngram;
        // Few contexts, so that some have long lists of children.
        for (int at = 1; at < length; ++at) ngram.push_back(random() % std::min(words, 4));
        ngram.push_back(length == 1 ? i : random() % words);
        orders[length - 1][ngram] = {number(), length < order && random() % 2 ? number() + 1 : 0};
      }
    }
  }

  std::string Arpa(std::mt19937& random) const {
    std::string text = "\\data\\\n";
    for (size_t i = 0; i < orders.size(); ++i)
      absl::StrAppend(&text, "ngram ", i + 1, "=", orders[i].size(), "\n");
    for (size_t i = 0; i < orders.size(); ++i) {
      std::vector<std::string> lines;
      for (const auto& [ngram, numbers] : orders[i]) {
        std::string& line = lines.emplace_back(std::to_string(numbers.first));
        for (const int32_t word : ngram)
          line += " " + (word < 3 ? std::array{"<s>", "</s>", "<unk>"}[word] : absl::StrCat(word));
        line += numbers.second == 0 ? "\n" : " " + std::to_string(numbers.second) + "\n";
      }
      if (i > 0) std::ranges::shuffle(lines, random);
      absl::StrAppend(&text, "\\", i + 1, "-grams:\n");
      for (const std::string& line : lines) text += line;
    }
    return text + "\\end\\\n";
  }

  float Score(Ngram ngram) const {
    float backoffs = 0;
    for (;; ngram.erase(ngram.begin())) {
      if (ngram.size() > orders.size()) continue;
      const auto& listed = orders[ngram.size() - 1];
      if (const auto it = listed.find(ngram); it != listed.end())
        return backoffs + it->second.first;
      const auto& contexts = orders[ngram.size() - 2];
      if (const auto it = contexts.find({ngram.begin(), ngram.end() - 1}); it != contexts.end())
        backoffs += it->second.second;
    }
  }

  std::vector<std::map<Ngram, std::pair<float, float>>> orders;
};

TEST_F(ModelTest, RandomPrunedModelsScoreByTheDefinition) {
  for (int seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const int words = seed % 4 == 3 ? 254 + seed % 3 : 3 + static_cast<int>(random() % 6);
    const PlainModel plain(random, 1 + seed % 5, words, words > 100 ? 1500 : 1 + seed % 40);
    absl::StatusOr<Image> image = Image::Build(Write(plain.Arpa(random)));
    ASSERT_TRUE(image.ok()) << image.status();
    if (seed % 8 >= 6) {
      ASSERT_TRUE(image->Save(folder_ / "image").ok());
      image = Image::Map(folder_ / "image");
    }
    const Model model(image.value());
    ASSERT_EQ(model.word_count(), words);
    Model::State state = model.start();
    Ngram history = {0};
    for (int step = 0; step < 40; ++step) {
      history.push_back(0);
      for (int32_t& word = history.back(); word < words; ++word)
        ASSERT_EQ(model.Score(state, word).log10_probability, plain.Score(history));
      history.back() =
          static_cast<int32_t>(random() % (step % 8 == 7 ? words : std::min(words, 4)));
      state = model.Score(state, history.back()).next;
      if (history.size() > 5) history.erase(history.begin());
    }
  }
}

TEST_F(ModelTest, AStateIsTheShortestContextThatMatters) {
  const auto model = Model::Open(Write(kSmallArpa)).value();
  const int32_t a = model->Find("a").value(), b = model->Find("b").value();
  const Model::State first_a = model->Score(model->start(), a).next;
  const Model::State any_a = model->Score(model->no_context(), a).next;
  EXPECT_NE(first_a, any_a);
  EXPECT_EQ(model->Score(first_a, a).next, any_a);
  EXPECT_EQ(model->Score(first_a, b).next, model->no_context());
}

TEST_F(ModelTest, TheToolsDialectsMeanTheSame) {
  using Edits = std::vector<std::pair<std::string_view, std::string_view>>;
  for (const Edits& edits : std::vector<Edits>{
           {{"\n", " \r\n"}, {"\t", "  "}},
           {{"\\data\\", "\xef\xbb\xbfThe data start at \\data\\\n\\1-grams:\np w\n\n\\data\\"}},
           {{"ngram 1=", "ngram  1=    "}, {"\n\n", "\n"}, {"\\end\\\n", "\\end\\"}},
           {{"-99", "-inf"}, {"-0.0625", "-6.25E-2"}, {"\tb\n", "\tb\t+0\n"}},
           {{"3=1\n", "3=1\nngram 4=0\n"}},
           {{"2=3", "2=4"}, {"-0.25\ta b\n", "-0.25\ta b\n-0.25\ta b\n"}},
           {{"<s> a b\n", "<s> a b\t-3\n"}, {"-99", "1e-7"}},
       }) {
    const std::string text = absl::StrReplaceAll(kSmallArpa, edits);
    const auto model = Model::Open(Write(text));
    ASSERT_TRUE(model.ok()) << model.status();
    EXPECT_EQ(ScoreOf(**model, {"a", "b"}), kSmallScore) << text;
  }
}

TEST_F(ModelTest, TheUnknownWordHasEitherCaseOrIsAdded) {
  for (const std::string_view name : {"<unk>", "<UNK>", "c"}) {
    const auto model =
        Model::Open(Write(absl::StrReplaceAll(kSmallArpa, {{"<unk>", name}}))).value();
    EXPECT_EQ(model->lists_unknown(), name != "c");
    EXPECT_EQ(model->Word(model->unknown()), name == "c" ? "<unk>" : name);
    EXPECT_EQ(ScoreOf(*model, {"z"}), -1.5 + (name == "c" ? -100 : -2));
  }
}

TEST_F(ModelTest, FaultsAreNamedWithTheirLines) {
  for (const auto& [from, to, message] : std::vector<std::array<std::string_view, 3>>{
           {"\\data\\", "", "lm.arpa is not an ARPA file"},
           {"\\data\\", "mmap lm http", "KenLM's binary format"},
           {"\\data\\", "iARPA\n\\data\\", "lm.arpa:1: this is IRSTLM's own format"},
           {"2=3", "2=three", "lm.arpa:3: expected 'ngram 2=COUNT'"},
           {"2=3", "2=4", "lm.arpa:18: line 3 promises 4 2-grams, but there are only 3"},
           {"2=3", "2=2", "lm.arpa:16: line 3 promises 2 2-grams, but there are more"},
           {"2=3", "2=9223372036854775807", "lm.arpa:6: a model can have"},
           {"-0.75", "-0,75", "lm.arpa:9: expected a log10 probability"},
           {"-0.75", "nan", "lm.arpa:9: expected a log10 probability"},
           {"-0.75", "0.75", "lm.arpa:9: a log10 probability cannot be positive"},
           {"\ta b", "\ta", "lm.arpa:15: expected a log10 probability such as -1.5, 2 words"},
           {"\ta b", "\ta b a", "lm.arpa:15: expected"},
           {"\ta b", "\ta c", "lm.arpa:15: 'c' is not among the 1-grams"},
           {"\tb\n", "\ta\n", "lm.arpa:10: 'a' is listed a second time"},
           {"a </s>", "a b", "lm.arpa:16: 'a b' is listed a second time"},
           {"</s>", "c", "lm.arpa lacks the 1-gram </s>"},
           {"\\3-grams:", "\\4-grams:", "lm.arpa:18: expected \\3-grams:"},
           {"\\end\\", "", "lm.arpa:21: the file ends without \\end\\"},
           {"\\end\\", "\\end\\\n\\data\\", "lm.arpa:22: a second model"},
       }) {
    EXPECT_THAT(
        Model::Open(Write(absl::StrReplaceAll(kSmallArpa, {{from, to}}))).status().message(),
        testing::HasSubstr(message));
  }
  const std::string twice =
      absl::StrReplaceAll(kSmallArpa, {{"3=1", "3=2"}, {"<s> a b\n", "<s> a b\n-1 <s> a b\n"}});
  EXPECT_THAT(Model::Open(Write(twice)).status().message(),
              testing::HasSubstr("lm.arpa:20: '<s> a b' is listed a second time"));
}

TEST_F(ModelTest, ADamagedFileGivesAModelOrNamesItself) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int i = 0; i < 1500; ++i) {
    std::string text(kSmallArpa);
    const std::string piece = text.substr(random() % text.size(), random() % 4);
    text.replace(random() % text.size(), random() % 4, piece);
    fs::remove(folder_ / "lm.arpa");  // Overwriting it would wait for the disk.
    if (const auto model = Model::Open(Write(text)); model.ok()) {
      EXPECT_TRUE(std::isfinite(ScoreOf(**model, {"a", "b", "a", "z"}))) << text;
    } else {
      EXPECT_THAT(model.status().message(), testing::HasSubstr("lm.arpa")) << text;
    }
  }
}

}  // namespace
}  // namespace cairn::ngram
