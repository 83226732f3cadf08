#include "storage/formats/corpora/manifest.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <random>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "storage/files/random_hex.h"
#include "storage/formats/text/text_file.h"

namespace cairn::formats {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr RecordingShape kCall = {.sample_rate = 8000, .channels = 2, .frames = 82640};  // 10.33 s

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

  // The part of the recording that the first row means, or the error.
  static std::string Meant(const fs::path& path, const RecordingShape& recording = kCall) {
    const auto utterances = ReadManifest(path);
    if (!utterances.ok()) return std::string(utterances.status().message());
    const absl::StatusOr<Segment> segment = utterances->at(0).excerpt.In(recording);
    if (!segment.ok()) return std::string(segment.status().message());
    return absl::StrCat(
        segment->start, " to ", segment->end ? absl::StrCat(*segment->end) : "the end",
        segment->channels.empty() ? "" : " of ", absl::StrJoin(segment->channels, "+"));
  }

  // The same for further `columns` of one row, both as a table and as JSON.
  std::string MeantBy(const std::string& columns, const RecordingShape& recording = kCall) {
    const auto row =
        nlohmann::ordered_json::parse(R"({"audio": "a.wav", "text": "a b", )" + columns + "}");
    std::string header, cells;
    for (const auto& [name, value] : row.items()) {
      header += name + "\t";
      cells += (value.is_string() ? value.get<std::string>() : value.dump()) + "\t";
    }
    std::string meant = Meant(Write("\n" + row.dump()), recording);
    EXPECT_EQ(Meant(Write(header + "\n" + cells), recording), meant) << columns;
    return meant;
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
      "audio\ttext\t\t\nx/a.wav\t\"say\u3000\"\"hi\"\",\nZoë\"\nb.flac\t\t\t\t\n",
      "audio,text\nx/a.wav,\"say \"\"hi\"\",\nZoë\"\nb.flac,\n",
      "sep=;\rMy corpus;\r\r Transcript ;File Name\rsay \"hi\",\u00a0Zoë;x\\a.wav\r;\r;b.flac\r",
      "client_id\tpath\tsentence\n7\tx/a.wav\tsay \"hi\", Zoë\n8\tb.flac\t",
      std::string(reinterpret_cast<const char*>(wide.data()), 2 * wide.size()),
  };
  for (const std::string& text : texts) {
    SCOPED_TRACE(text);
    const std::vector<Utterance> utterances = ReadManifest(Write(text)).value();
    ASSERT_EQ(utterances.size(), 2);
    EXPECT_EQ(utterances[0].audio, folder_ / "x/a.wav");
    EXPECT_EQ(utterances[0].text, "say \"hi\", Zoë");
    EXPECT_EQ(utterances[0].excerpt.In({16000, 1, 16000})->end, std::nullopt);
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

TEST_F(ManifestTest, QuotationsOverSeveralRowsAndCellsOfSeveralLinesAreToldApart) {
  constexpr int kSeed = 5;
  SCOPED_TRACE(kSeed);
  std::mt19937 random(kSeed);  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  const auto pick = [&](const std::vector<std::string>& all) { return all[random() % all.size()]; };
  for (int round = 0; round < 300; ++round) {
    const std::string separator = pick({",", ";", "|", "\t"});
    const bool text_first = random() % 2, is_escaped = random() % 2;
    const auto line = [&](const std::string& audio, const std::string& text) {
      return (text_first ? text + separator + audio : audio + separator + text) + "\n";
    };
    std::string table = line("audio", "text");
    std::vector<std::string> expected;
    for (int row = 0; row < 5; ++row) {
      const std::string text = pick({"\"", ""}) + "it is" +
                               (is_escaped ? pick({"\nlate, sir", ", late\n\nnow", ""}) : "");
      const std::string whole = text + pick({text[0] == '"' ? "" : "\"", ""});
      expected.push_back(CollapseSpaces(whole));
      table +=
          line(absl::StrCat(row, ".wav"),
               is_escaped ? "\"" + absl::StrReplaceAll(whole, {{"\"", "\"\""}}) + "\"" : whole);
    }
    const auto utterances = ReadManifest(Write(table));
    ASSERT_TRUE(utterances.ok()) << table << utterances.status();
    std::vector<std::string> found;
    for (const Utterance& utterance : *utterances) found.push_back(*utterance.text);
    ASSERT_EQ(found, expected) << table;
  }
  EXPECT_EQ(ReadManifest(Write("id|text\nu1|\"Well\nu2|then\"\n"))->size(), 2);
  EXPECT_EQ(ReadManifest(Write("id,text\nu1,\"Well\nand then, no\"\n"))->size(), 1);
  EXPECT_THAT(Error(Write("id,text\nu1,\"Well\nu2,then\"\n")), HasSubstr("list:2: the quote"));
  EXPECT_THAT(Error(Write("text,id\n\"Well,u1\nthen\",u2\n")), HasSubstr("list:2: the quote"));
}

TEST_F(ManifestTest, TimesAreReadUnderTheNamesOfOtherTools) {
  for (const char* columns : {
           R"("start": 1, "stop": 2.5)",
           R"("begin": 1, "end": 2.5)",
           R"("onset": 1, "offset": 2.5)",
           R"("from": 1, "to": 2.5)",
           R"x("Start Time (s)": 1, "End Time (s)": 2.5)x",
           R"("startTime": 1, "endtime": 2.5)",
           R"("audio_start_sec": 1, "duration": 1.5)",
           R"("tbeg": 1, "tdur": 1.5)",
           R"("start_ms": 1000, "duration[ms]": 1500)",
           R"("start_sample": 8000, "end_sample": 20000)",
           R"("start_sample": 16000, "end_sample": 40000, "sample_rate": 16000)",
           R"("offset": 1, "duration_samples": 12000)",
           R"("start": 8000, "stop": 20000, "duration": 1.5)",
           R"("start": 1, "start_sample": 8000, "end": 2.5, "duration": 1.5, "snr": 3)",
           R"("segment_start": 1, "segment_end": 2.5, "duration": 10.33)",
       }) {
    EXPECT_EQ(MeantBy(columns), "1 to 2.5") << columns;
  }
  EXPECT_EQ(Meant(Write(R"({"audio": "a", "segment": {"start": 1, "end": 2.5}})")), "1 to 2.5");
}

TEST_F(ManifestTest, ADurationAloneEndsTheUtteranceUnlessItIsTheRoundedWhole) {
  EXPECT_EQ(MeantBy(R"("duration": 1)"), "0 to 1");
  EXPECT_EQ(MeantBy(R"("duration": 10.2)"), "0 to 10.2");
  EXPECT_EQ(MeantBy(R"("duration": 10.31)"), "0 to 10.31");
  EXPECT_EQ(MeantBy(R"("duration_ms": 9500)"), "0 to 9.5");
  for (const std::string whole : {"10.33", "10.3", "10.4", "11", "0"})
    EXPECT_EQ(MeantBy("\"duration\": " + whole), "0 to the end") << whole;
  EXPECT_THAT(MeantBy(R"("duration": 10)"), HasSubstr("may be the recording's 10.33 s rounded"));
  EXPECT_THAT(MeantBy(R"("duration": 10330)"), HasSubstr("the recording ends at 10.33 s"));
}

TEST_F(ManifestTest, ChannelsAreChosen) {
  for (const char* columns :
       {R"("channel": 1)", R"("Channel": "B")", R"("channel": [1])", R"("channels": [1])",
        R"("channel_selector": 1)", R"("channel_id": "right")", R"("side": "b")", R"("ch": 1.0)",
        R"("channel": 1, "channels": 2)"}) {
    EXPECT_EQ(MeantBy(columns), "0 to the end of 1") << columns;
  }
  EXPECT_EQ(MeantBy(R"("channel": [0, 1])"), "0 to the end of 0+1");
  const auto sides = ReadManifest(Write("audio,channel\na.wav,0\na.wav,1\nb.wav,1\n")).value();
  EXPECT_THAT((std::vector{sides[0].id, sides[1].id, sides[2].id}), ElementsAre("a#0", "a#1", "b"));
}

TEST_F(ManifestTest, AColumnThatMayMeanOtherAudioIsRefusedByItsName) {
  for (const auto& [columns, message] : std::vector<std::pair<std::string, std::string>>{
           {R"("channel": 2)", "counts from 0"},
           {R"("channel": -1)", "`channel` is '-1'"},
           {R"("channel": "agent")", "`channel` is 'agent'"},
           {R"("channels": 1)", "`channels` is '1'"},
           {R"("track": 1)", "`track`"},
           {R"("in": 2, "out": 3)", "`out`"},
           {R"("st": 2, "et": 3)", "may say which part"},
           {R"("start_ms": "2.000", "end_ms": "3.000")", "may separate thousands"},
           {R"("channel": 0, "side": "B")", "`side` is B"},
           {R"("start": 1, "ende": 2)", "`ende`"},
           {R"("anfang": 1, "end": 2)", "`anfang`"},
           {R"("start": 1, "length": 2)", "`length`"},
           {R"("time": 1, "duration": 2)", "`time`"},
           {R"("length": 2.5)", "`length` is 2.5"},
           {R"("num_samples": 16000)", "`num_samples` is 16000"},
           {R"("start_frame": 100, "end_frame": 200)", "_frame`"},
           {R"("speech_start": 1.5)", "`speech_start`"},
           {R"("segment": [1, 2.5])", "`segment`"},
           {R"("end": 3, "duration": 1)", "`duration` is 1 s"},
           {R"("offset": 2, "start": 1)", "keep only the column"},
           {R"("start": 8000, "stop": 16000)", "`start_sample`"},
           {R"("start_ms": "1,500")", "'1,500' is not a time"},
       }) {
    SCOPED_TRACE(columns);
    const std::string row = R"({"audio": "a.wav", )" + columns + "}";
    EXPECT_THAT(Meant(Write(row)), HasSubstr(message));
  }
  EXPECT_THAT(Meant(Write(R"({"audio": "a", "meta": {"channel": 1}})")), HasSubstr("meta.channel"));
  EXPECT_THAT(Error(Write("path,file\na.wav,b.wav\n")), HasSubstr("`file` is 'b.wav'"));
  EXPECT_THAT(Error(Write("audio,text,text\na,b,c\n")), HasSubstr("`text` is 'c'"));
}

TEST_F(ManifestTest, ColumnsThatDescribeTheRecordingChangeNothing) {
  for (const char* columns :
       {R"("up_votes": 2, "age": "teens", "segment": "Benchmark", "variant": "")",
        R"("wav_filesize": 4000, "sampling_rate": 8000, "num_channels": 2, "channels": 2)",
        R"("num_samples": 82640, "n_frames": 1031, "length": 3, "speech_duration": 4.5)",
        R"("from": "en", "to": "de", "start_date": 2020, "timestamp": 1700000000)",
        R"("channel": "average", "segment_id": 7, "word_start": [0.1, 0.5], "path": "long.mp3")"}) {
    EXPECT_EQ(MeantBy(columns), "0 to the end") << columns;
  }
  EXPECT_EQ(MeantBy(R"("channel": "BBC One")", {8000, 1, 8000}), "0 to the end");
}

TEST_F(ManifestTest, ListsEachRecordingOnceInOrder) {
  const fs::path path = Write("audio;offset;duration\nz.wav;0;1,5\n/a.wav;;\nz.wav;1,5;2\n");
  EXPECT_THAT(ListedFiles(path).value(), ElementsAre(folder_ / "z.wav", "/a.wav"));
  const Utterance last = ReadManifest(path).value().back();
  EXPECT_EQ(last.id, "z@1.5");
  EXPECT_EQ(last.excerpt.In(kCall)->end, 3.5);
}

TEST_F(ManifestTest, ARecordingIsNotTakenForAComment) {
  Write("", "#1.wav");
  EXPECT_THAT(ListedFiles(Write("audio\n#1.wav\n#gone.wav\n")).value(),
              ElementsAre(folder_ / "#1.wav"));
}

TEST_F(ManifestTest, ATranscriptIsNeverReadInPart) {
  EXPECT_THAT(Error(Write("audio,text,,\na.wav,hi, there,\n")), HasSubstr("put double quotes"));
  EXPECT_THAT(Error(Write(R"({"audio": "a", "text": 3.10})")), HasSubstr("put it in quotes"));
}

TEST_F(ManifestTest, ErrorsNameTheLine) {
  EXPECT_THAT(Error(Write("{\"audio\": \"a\"}\n\n{\"audio\": ")),
              HasSubstr("list:3: expected one JSON"));
  EXPECT_THAT(Error(Write("audio,text\na,\"x\ny\"\nb,one, two\n")),
              HasSubstr("list:4: the row has 3 cells"));
  EXPECT_THAT(Error(Write("audio,speaker,text\na,s,one\nb,two\n")),
              HasSubstr("list:3: the row has 2 cells but the header has 3"));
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
  EXPECT_EQ(Meant(folder_), "0.5 to the end");
  EXPECT_EQ(utterance.text, "one two");
  EXPECT_EQ(utterance.speaker, "ann");
  Write("r1 call B\n", "reco2file_and_channel");
  EXPECT_EQ(Meant(folder_), "0.5 to the end of 1");
  EXPECT_EQ(Meant(folder_, {8000, 1, 8000}), "0.5 to the end");
  Write("u1 r1 0.5 2 0\n", "segments");
  EXPECT_EQ(Meant(folder_), "0.5 to 2 of 0");
  Write("u1 a\nu2 b\n", "text");
  EXPECT_THAT(Error(folder_), HasSubstr("text:2: 'u2' has no line in"));
  Write("r1 sox a.sph -t wav - |\n", "wav.scp");
  EXPECT_THAT(Error(folder_), HasSubstr("runs no commands"));
}

}  // namespace
}  // namespace cairn::formats
