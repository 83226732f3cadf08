#include "storage/formats/manifest.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "storage/files/digest.h"

namespace cairn::formats {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class ManifestTest : public ::testing::Test {
 protected:
  ManifestTest() { fs::create_directories(folder_); }
  ~ManifestTest() override { RemoveAll(folder_).IgnoreError(); }

  fs::path Write(std::string_view text, const char* name = "list") {
    EXPECT_TRUE(WriteFile(folder_ / name, text).ok());
    return folder_ / name;
  }

  std::string Error(const fs::path& path) {
    return std::string(ReadManifest(path).status().message());
  }

  const fs::path folder_ = fs::path(::testing::TempDir()) / RandomHex(8);
};

TEST_F(ManifestTest, ReadsTheSameFromEveryWayOfSavingIt) {
  const std::u16string wide = u"\ufeffaudio\ttext\r\nx/a.wav\tsay \"hi\", Zoë\r\nb.flac\t\r\n";
  const std::vector<std::string> texts = {
      R"({"audio": "x/a.wav", "text": "say \"hi\", Zo\u00eb"}
         {"audio": "b.flac", "text": ""})",
      "\xef\xbb\xbf\r\n" +
          std::string(R"({"audio_filepath": "x/a.wav", "duration": 1, "text": " say  \"hi\", Zoë"}

         {"path": "b.flac", "sentence": ""})"),
      "audio,text\nx/a.wav,\"say \"\"hi\"\",\nZoë\"\nb.flac,\n",
      "sep=;\rMy corpus;\r\r Transcript ;File Name\rsay \"hi\",\u00a0Zoë;x\\a.wav\r;\r;b.flac\r",
      "client_id\tpath\tsentence\n7\tx/a.wav\tsay \"hi\", Zoë\n8\tb.flac",
      std::string(reinterpret_cast<const char*>(wide.data()), 2 * wide.size()),
  };
  for (const std::string& text : texts) {
    SCOPED_TRACE(text);
    const std::vector<Utterance> utterances = ReadManifest(Write(text)).value();
    ASSERT_EQ(utterances.size(), 2);
    EXPECT_EQ(utterances[0].audio, folder_ / "x/a.wav");
    EXPECT_EQ(utterances[0].text, "say \"hi\", Zoë");
    EXPECT_EQ(utterances[0].end, std::nullopt);
    EXPECT_EQ(utterances[1].id, "b");
    EXPECT_EQ(utterances[1].text, "");
  }
}

TEST_F(ManifestTest, AQuoteThatOpensATranscriptSwallowsNoRows) {
  const auto utterances =
      ReadManifest(Write("path\ttext\na\t\"Well\nb\tthen\"\nc\t\"No\" he said\n")).value();
  ASSERT_EQ(utterances.size(), 3);
  EXPECT_EQ(utterances[0].text, "\"Well");
  EXPECT_EQ(utterances[2].text, "\"No\" he said");
}

TEST_F(ManifestTest, ListsEachRecordingOnceInOrder) {
  const fs::path path = Write("audio;offset;duration\nz.wav;0;1,5\n/a.wav;;\nz.wav;1,5;2\n");
  EXPECT_THAT(ListedFiles(path).value(), ElementsAre(folder_ / "z.wav", "/a.wav"));
  const Utterance last = ReadManifest(path).value().back();
  EXPECT_EQ(last.id, "z@1.5");
  EXPECT_EQ(last.end, 3.5);
}

TEST_F(ManifestTest, ErrorsNameTheLine) {
  EXPECT_THAT(Error(Write("{\"audio\": \"a\"}\n\n{\"audio\": ")),
              HasSubstr("list:3: expected one JSON"));
  EXPECT_THAT(Error(Write("audio,text\na,\"x\ny\"\nb,one, two\n")),
              HasSubstr("list:4: the row has 3 cells"));
  EXPECT_THAT(Error(Write("audio\na.wav\na.flac\n")),
              HasSubstr("list:3: the id 'a' is also that of line 2"));
  EXPECT_THAT(Error(Write("audio,text\na,gr\xfc\xdf\n")), HasSubstr("list:2: this is not UTF-8"));
  EXPECT_THAT(Error(Write("audio,start\na,0:05\n")), HasSubstr("list:2: '0:05' is not a time"));
  EXPECT_THAT(Error(Write("audio,start,end\na,2,1\n")), HasSubstr("not after the start"));
  EXPECT_THAT(Error(Write("a.wav,one\n")), HasSubstr("header row"));
}

TEST_F(ManifestTest, KaldiFolders) {
  Write("r1 /audio/with blank.wav\n", "wav.scp");
  Write("u1 r1 0.5 -1\n", "segments");
  Write("u1\tone two\r\n", "text");
  Write("u1 ann\n", "utt2spk");
  const Utterance utterance = ReadManifest(folder_).value().at(0);
  EXPECT_EQ(utterance.audio, "/audio/with blank.wav");
  EXPECT_EQ(utterance.start, 0.5);
  EXPECT_EQ(utterance.end, std::nullopt);
  EXPECT_EQ(utterance.text, "one two");
  EXPECT_EQ(utterance.speaker, "ann");
  Write("u1 a\nu2 b\n", "text");
  EXPECT_THAT(Error(folder_), HasSubstr("text:2: 'u2' has no line in"));
  Write("r1 sox a.sph -t wav - |\n", "wav.scp");
  EXPECT_THAT(Error(folder_), HasSubstr("runs no commands"));
}

}  // namespace
}  // namespace cairn::formats
