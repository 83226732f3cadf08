#include "worker/toolkit/data/labels/vocabulary.h"

#include <gmock/gmock.h>

#include "absl/strings/str_join.h"
#include "proto/params/parts/labels.h"
#include "tests/unit/worker/toolkit/data/text_files.h"
#include "worker/toolkit/data/labels/label_text.h"
#include "worker/toolkit/data/labels/phonemes.h"

namespace cairn::data {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;

class Labels : public TextFiles {
 protected:
  // By way of the form that checkpoints carry.
  static Vocabulary Stored(const absl::StatusOr<Vocabulary>& made) {
    return Vocabulary::FromJson(made.value().ToJson()).value();
  }
  static Vocabulary List(const std::vector<std::string>& labels) {
    return Stored(Vocabulary::FromList({.labels = labels}));
  }
  absl::StatusOr<Vocabulary> Pairs(const char* codes, const char* vocab) {
    return Vocabulary::FromSubwordNmt({Written(codes, "codes"), Written(vocab, "vocab")});
  }
  Vocabulary SomePairs() {
    return Stored(Pairs("#version: 0.2\nA B\nAB A</w>\nB A</w>\n",
                        "{'<s>': 0, '</s>': 0, 'A': 2, 'B': 1, 'A@@': 3, 'B@@': 4, 'AB@@': 5,\n"
                        "'BA': 6,\n}\n"));
  }

  static std::string Names(const Vocabulary& vocabulary, const std::vector<int32_t>& labels) {
    return absl::StrJoin(labels, " ", [&](std::string* out, int32_t label) {
      *out += label == kUnknownLabel ? "?" : vocabulary.labels()[label];
    });
  }
  static std::string Encoded(const Vocabulary& vocabulary, std::string_view text) {
    std::vector<std::string> unknown;
    return Names(vocabulary, vocabulary.Encode(text, unknown));
  }
  // The lexicon's first entry.
  std::string Spelt(const Vocabulary& vocabulary, std::string_view lexicon) {
    const auto labels = vocabulary.Spell(ReadLexicon(Written(lexicon)).value().entries[0]);
    return labels.ok() ? Names(vocabulary, *labels) : std::string(labels.status().message());
  }
};

TEST_F(Labels, BytePairsUndoMergesThatTheVocabularyLacks) {
  const Vocabulary it = SomePairs();
  EXPECT_THAT(it.labels(), ElementsAre("<s>", "B", "A", "A@@", "B@@", "AB@@", "BA"));
  EXPECT_EQ(Encoded(it, "ABA ABBA AB AC"), "AB@@ A AB@@ BA A@@ B A@@ ?");
  EXPECT_EQ(it.Decode(std::vector{5, 2, 0, 6, 3}), "ABA BA A");
  EXPECT_EQ(Encoded(Stored(Pairs("B </w>\nA B</w>\n", "AB 7\nA@@ 3\nA 2\n")), "AAB A"), "A@@ AB A");
}

TEST_F(Labels, FaultsInBytePairsAreNamed) {
  const auto error = [&](const char* codes, const char* vocab) {
    return std::string(Pairs(codes, vocab).status().message());
  };
  EXPECT_THAT(error("#version: 0.2\nA B 7\n", "A 1"), HasSubstr("codes:2: expected the two"));
  EXPECT_THAT(error("A B</w>\n", "A 1"), HasSubstr("codes:1: these codes are of version 0.2"));
  EXPECT_THAT(error("A B\n", "A 1\nB\n"), HasSubstr("vocab:2: expected a piece and its count"));
  EXPECT_THAT(error("A B\n", "{'A': 0, 'B': 2}"), HasSubstr("'B' has the index 2 where 1"));
  EXPECT_THAT(error("A B\n", "{'A': 0, 'B': 0}"), HasSubstr("'A' and 'B' have the same index"));
  EXPECT_THAT(error("A B\n", "{\n'A': 0,\n'B' 1,\n}"), HasSubstr("vocab: line 3"));
}

TEST_F(Labels, TextsSayWhereWordsBreak) {
  EXPECT_THAT(List({"<pad>", "|", "a", "<s>"}).LabelTexts(),
              ElementsAre(LabelText(), LabelText{"", true, true}, LabelText{"a"}, LabelText()));
  EXPECT_THAT(List({"▁a", "b"}).LabelTexts(),
              ElementsAre(LabelText{"a", true}, LabelText{"b"}, LabelText()));
  EXPECT_THAT(WordsOfLabels(std::vector{5, 2, 0, 6, 3}, SomePairs().LabelTexts()),
              ElementsAre(FieldsAre("ABA", 0, 1), FieldsAre("BA", 3, 3), FieldsAre("A", 4, 4)));
}

TEST_F(Labels, ALexiconsTokensAreTakenOnlyIfTheyWereMeantForTheLabels) {
  const Vocabulary letters = List({" ", "A", "B", "D", "E", "G"});
  EXPECT_EQ(Spelt(letters, "EGG E G\nBEE B IY\n"), "E G G");
  EXPECT_EQ(Spelt(letters, "egg\tE G |\nbee\tB E E |\n"), "E G");
  EXPECT_EQ(Spelt(letters, "BED\tb e d |\n"), "B E D");
  EXPECT_THAT(Spelt(letters, "BEZ\n"), HasSubstr("the word 'BEZ', for 'Z' has no label"));
  const Vocabulary pieces = List({"▁", "▁A", "▁AB", "A", "B"});
  EXPECT_EQ(Spelt(pieces, "AB\tA B |\n"), "▁AB");
  EXPECT_EQ(Spelt(pieces, "AB\t▁ A B\n"), "▁ A B");
  EXPECT_EQ(Spelt(SomePairs(), "BA\tB A |\n"), "BA");
  EXPECT_EQ(Spelt(SomePairs(), "BA\tB@@ A\n"), "B@@ A");
}

TEST_F(Labels, PhonemesTakeTheLikeliestVariant) {
  const fs::path file =
      Written("A\t0.5 EY\nA\t1.0 AH\nAT\t1.0 AH T\nT A\t1.0 T EY\n<unk>\t1.0 X\n");
  const Vocabulary it = Stored(Vocabulary::FromLexicon({file, /*word_ends=*/true}));
  EXPECT_THAT(it.labels(), ElementsAre("AH", "EY", "T", "X", "AH#", "EY#", "T#", "X#"));
  EXPECT_EQ(Encoded(it, "A AT T A <unk> T"), "AH# AH T# T EY# X# ?");
  EXPECT_EQ(it.lexicon()->entries.size(), 4);
  EXPECT_EQ(Spelt(it, "TA T AH\n"), "T AH#");
  EXPECT_EQ(Spelt(it, "AT\n"), "AH T#");
  EXPECT_THAT(Spelt(it, "B B AH\n"), HasSubstr("the word 'B' has the phoneme 'B'"));
  EXPECT_EQ(EditsToClosestVariant(it.Pronounce("A AT"), std::vector{5, 0, 6}), 0);
  EXPECT_EQ(EditsToClosestVariant(it.Pronounce("A B AT"), std::vector{5, 6, 1}), 3);
}

}  // namespace
}  // namespace cairn::data
