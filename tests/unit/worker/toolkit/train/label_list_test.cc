#include "worker/toolkit/data/labels/label_list.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "worker/toolkit/data/labels/vocabulary.h"

namespace cairn::data {
namespace {

using ::testing::ElementsAre;

// By way of the form that checkpoints carry.
Vocabulary Listed(const params::ListLabels& params) {
  return Vocabulary::FromJson(Vocabulary::FromList(params).value().ToJson()).value();
}

std::vector<int32_t> Spelling(const Vocabulary& vocabulary, std::string_view text) {
  std::vector<std::string> unknown;
  return vocabulary.Encode(text, unknown);
}

TEST(LabelList, SpellsWithBoundariesBetweenWordsAndNeverWithTheBlank) {
  const Vocabulary it = Listed({.labels = {{"A", "<pad>", "</s>", "|", "É", "[NOISE]"}}});
  EXPECT_EQ(it.blank_index(), 1);
  EXPECT_EQ(it.WithBlank(), it.labels());
  EXPECT_THAT(Spelling(it, "AÉ [NOISE] ß"), ElementsAre(0, 4, 3, 5, 3, kUnknownLabel));
  EXPECT_THAT(Spelling(it, "<pad>"), ::testing::Each(kUnknownLabel));
  EXPECT_EQ(it.Decode(std::vector{3, 0, 4, 3, 3, 5, 2, 3}), "AÉ [NOISE]");
}

TEST(LabelList, TakesTheLongestPieceAndMarksEachWordsStart) {
  const Vocabulary it = Listed({.labels = {{"<blk>", "▁", "a", "b", "▁a", "▁ab", "|"}}});
  EXPECT_THAT(Spelling(it, "aba ba a|"), ElementsAre(5, 2, 1, 3, 2, 4, 6));
  EXPECT_EQ(it.Decode(Spelling(it, "aba ba a|")), "aba ba a|");
}

TEST(LabelList, AddsABlankToWordsThatLackOne) {
  const Vocabulary it =
      Listed({.labels = {{"no", "nono"}}, .unit = params::ListLabels::Unit::kWords});
  EXPECT_EQ(it.blank_index(), 2);
  EXPECT_THAT(it.WithBlank(), ElementsAre("no", "nono", "<blank>"));
  EXPECT_THAT(Spelling(it, "nono no nonono"), ElementsAre(1, 0, kUnknownLabel));
  EXPECT_EQ(it.Decode(std::vector{0, 0, 1}), "no no nono");
}

}  // namespace
}  // namespace cairn::data
