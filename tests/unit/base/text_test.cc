#include "base/text.h"

#include <gtest/gtest.h>

#include "base/units.h"

namespace cairn {
namespace {

TEST(Text, SuggestsTheNearestNameOrElseAll) {
  const std::vector<std::string> names = {"train", "num_epochs", "score"};
  EXPECT_EQ(Suggest("trian", names), "did you mean 'train'?");
  EXPECT_EQ(Suggest("NumEpochs", names), "did you mean 'num_epochs'?");
  EXPECT_EQ(Suggest("scorer_job", names), "did you mean 'score'?");
  EXPECT_EQ(Suggest("x", names), "choose from train, num_epochs, score");
}

TEST(Text, ReplacesOnlyWhatIsNotUtf8) {
  EXPECT_EQ(ToValidUtf8("grüße €😀"), "grüße €😀");
  EXPECT_EQ(ToValidUtf8("a\xFF"), "a\uFFFD");
  EXPECT_EQ(ToValidUtf8("\xE2\x82"), "\uFFFD\uFFFD");            // Cut short.
  EXPECT_EQ(ToValidUtf8("\xC0\xAF"), "\uFFFD\uFFFD");            // Overlong.
  EXPECT_EQ(ToValidUtf8("\xED\xA0\x80"), "\uFFFD\uFFFD\uFFFD");  // A surrogate.
}

TEST(Text, ReadsNumbersWhole) {
  EXPECT_EQ(ParseInteger("+007"), 7);
  EXPECT_EQ(ParseInteger("1e3"), 1000);
  EXPECT_EQ(ParseInteger("9223372036854775807"), INT64_MAX);
  EXPECT_EQ(ParseFloat(".5"), 0.5);
  for (const char* text : {"", "1.5", "1x", "+-1", "1e30", " 1"})
    EXPECT_FALSE(ParseInteger(text)) << text;
  for (const char* text : {"nan", "inf", "1,5", "1e999"}) EXPECT_FALSE(ParseFloat(text)) << text;
}

TEST(Units, NeedTheirUnit) {
  EXPECT_EQ(*ParseBytes("1.5G"), int64_t{3} << 29);
  EXPECT_EQ(*ParseBytes("2 MiB"), 2 << 20);
  EXPECT_EQ(*ParseSeconds("1h30m"), 5400);
  EXPECT_EQ(*ParseSeconds("1:30:00"), 5400);
  for (const char* text : {"4", "G", "-1G", "1X", "1G1"})
    EXPECT_FALSE(ParseBytes(text).ok()) << text;
  for (const char* text : {"4", "", "1:30", "-1h", "1h30"})
    EXPECT_FALSE(ParseSeconds(text).ok()) << text;
}

TEST(Units, AreShownShort) {
  EXPECT_EQ(FormatBytes(int64_t{3} << 29), "1.5G");
  EXPECT_EQ(FormatBytes(100 << 20), "100M");
  EXPECT_EQ(FormatSeconds(0.42), "0.4s");
  EXPECT_EQ(FormatSeconds(59.7), "1m00s");
  EXPECT_EQ(FormatSeconds(100'000), "1d03h");
}

}  // namespace
}  // namespace cairn
