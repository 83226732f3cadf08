#include "base/text.h"

#include <gtest/gtest.h>

#include <random>

#include "base/display.h"
#include "base/text_decoder.h"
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

TEST(Text, MarksThatCombineTakeNoColumn) {
  EXPECT_EQ(Columns("e\u0301"), 1);
  EXPECT_EQ(Columns("\u0915\u0941"), 1);  // Devanagari's "ku".
  EXPECT_EQ(Columns("語😀"), 4);
  EXPECT_EQ(Columns("\xE2\x82"), 2);  // Each stray byte is shown as U+FFFD.
}

// What the decoder gives when it gets `bytes` in parts of random sizes, with "!" after a fault.
std::string DecodeInParts(std::string_view bytes, unsigned seed) {
  std::mt19937 random(seed);
  TextDecoder decoder;
  std::string text;
  for (bool is_last = false; !is_last && !decoder.failed();) {
    const std::string_view part = bytes.substr(0, random() % 7);
    bytes.remove_prefix(part.size());
    is_last = bytes.empty();
    text += decoder.Add(std::string(part), is_last);
  }
  return decoder.failed() ? text + "!" : text;
}

TEST(TextDecoder, GivesTheSameTextWhereverTheBytesAreCut) {
  using std::string_view_literals::operator""sv;
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"", ""},
      {"\xEF\xBB\xBFé\r\n😀\r\r\nz", "é\n😀\n\nz"},
      {"\xFF\xFE\xE9\0\r\0\n\0\x3D\xD8\x00\xDE\r\0z\0"sv, "é\n😀\nz"},
      {"\xFE\xFF\0\xE9\0\r\0\n\xD8\x3D\xDE\x00\0\n"sv, "é\n😀\n"},
      {"x\r\ny\xE9\nz\n", "x\ny!"},
      {"\xFF\xFEx\0\n\0\x3D\xD8y\0\n\0"sv, "x\n!"},  // Half of a surrogate pair.
      {"\xFF\xFEx\0\x3D\xD8"sv, "x!"},               // Cut short.
  };
  for (const auto& [bytes, expected] : cases) {
    for (unsigned seed = 0; seed < 50; ++seed) {
      ASSERT_EQ(DecodeInParts(bytes, seed), expected) << "seed " << seed;
    }
  }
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
