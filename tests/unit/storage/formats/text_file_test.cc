#include "storage/formats/text/text_file.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>
#include <zlib.h>

#include <array>
#include <random>

#include "absl/strings/str_cat.h"
#include "base/utf8.h"

namespace cairn::formats {
namespace {

class TextLinesTest : public ::testing::Test {
 protected:
  ~TextLinesTest() override { RemoveAll(path_).IgnoreError(); }

  // As two gzip files in one, if `gzips`.
  void Write(std::string_view bytes, bool gzips = false) {
    ASSERT_TRUE(WriteFile(path_, gzips ? "" : bytes).ok());
    if (!gzips) return;
    for (const auto part : {bytes.substr(0, 1), bytes.substr(1)}) {
      gzFile file = gzopen(path_.c_str(), "ab0");
      gzwrite(file, part.data(), part.size());
      gzclose(file);
    }
  }

  // The lines with their ends, or the error.
  std::string Lines(size_t max_line_bytes = 1000) {
    std::string text;
    int64_t count = 0;
    const absl::Status status =
        ForEachTextLine(path_, max_line_bytes, [&](int64_t number, std::string_view line) {
          EXPECT_EQ(number, ++count);
          absl::StrAppend(&text, line, "\n");
          return absl::OkStatus();
        });
    return status.ok() ? text : std::string(status.message());
  }

  const fs::path path_ = fs::path(::testing::TempDir()) / absl::StrCat("text-lines-", getpid());
};

TEST_F(TextLinesTest, AreTheSameWhereverTheBlocksOfAFileEnd) {
  using std::string_view_literals::operator""sv;
  struct Character {
    std::string_view utf8, utf16;
  };
  constexpr std::array<Character, 3> kCharacters = {
      {{"a", "a\0"sv}, {"é", "\xe9\0"sv}, {"\U0001f600", "\x3d\xd8\x00\xde"sv}}};
  constexpr std::array<Character, 3> kEnds = {
      {{"\n", "\n\0"sv}, {"\r\n", "\r\0\n\0"sv}, {"\r", "\r\0"sv}}};
  for (int seed = 0; seed < 24; ++seed) {
    std::mt19937 random(seed);
    const auto encoding = seed % 2 == 0 ? &Character::utf8 : &Character::utf16;
    std::string clean, bytes = seed % 2 == 0 ? "\xef\xbb\xbf" : "\xff\xfe";
    while (bytes.size() < 280'000) {
      const size_t pick = random() % 6;
      clean += pick < 3 ? kCharacters[pick].utf8 : "\n";
      bytes += (pick < 3 ? kCharacters[pick] : kEnds[seed % 3]).*encoding;
    }
    Write(bytes, /*gzips=*/seed / 6 % 2 == 1);
    EXPECT_TRUE(ReadTextFile(path_).value_or("") == clean) << "seed " << seed;
    EXPECT_TRUE(Lines() == (clean.ends_with('\n') ? clean : clean + "\n")) << "seed " << seed;
  }
}

TEST_F(TextLinesTest, BrokenUtf16AndZerosAreRefusedAtTheirLine) {
  using std::string_view_literals::operator""sv;
  for (const std::string_view bytes : {"\xff\xfez\0\n\0\x3d\xd8z\0"sv, "z\nz\0z\n"sv}) {
    Write(bytes);
    EXPECT_THAT(Lines(), ::testing::HasSubstr(":2: this is not UTF-8"));
  }
  Write("z\r\n\x1a");
  EXPECT_EQ(Lines(), "z\n");
}

TEST(SplitWordsTest, SplitsAtUnicodesWhiteSpaceAndNowhereElse) {
  std::vector<char32_t> spaces;
  for (char32_t code = 0; code < 0xd800; ++code) {
    std::string text = "a";
    AppendUtf8(code, text);
    text += 'b';
    if (SplitWords(text) == std::vector<std::string_view>{"a", "b"}) {
      spaces.push_back(code);
    } else {
      ASSERT_EQ(CollapseSpaces(text), text);
    }
  }
  const std::vector<char32_t> expected = {9,      10,     11,     12,     13,     0x20,   0x85,
                                          0xa0,   0x1680, 0x2000, 0x2001, 0x2002, 0x2003, 0x2004,
                                          0x2005, 0x2006, 0x2007, 0x2008, 0x2009, 0x200a, 0x2028,
                                          0x2029, 0x202f, 0x205f, 0x3000};
  EXPECT_EQ(spaces, expected);
}

TEST_F(TextLinesTest, FaultsNameTheirLine) {
  Write(std::string(100'000, '\n') + "caf\xe9\n");
  EXPECT_THAT(Lines(), ::testing::HasSubstr(":100001: this is not UTF-8"));
  for (const size_t size : {1001, 1'000'000}) {
    Write("a\n" + std::string(size, 'b'));
    EXPECT_THAT(Lines(), ::testing::HasSubstr(":2: this line has more than 1000 bytes"));
  }
  Write(std::string(100'000, '\n'), /*gzips=*/true);
  fs::resize_file(path_, fs::file_size(path_) - 3);
  EXPECT_THAT(Lines(), ::testing::HasSubstr("cut short"));
}

}  // namespace
}  // namespace cairn::formats
