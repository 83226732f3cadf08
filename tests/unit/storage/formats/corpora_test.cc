#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "storage/files/random_hex.h"
#include "storage/formats/corpora/audio_command.h"
#include "storage/formats/corpora/manifest.h"

namespace cairn::formats {
namespace {

std::string MeaningOfCommand(std::string_view line) {
  const absl::StatusOr<AudioCommand> command = ParseAudioCommand(line);
  if (!command.ok()) return std::string(command.status().message());
  std::string meaning = command->file;
  if (command->channels)
    absl::StrAppend(&meaning, " [", absl::StrJoin(*command->channels, ","), "]");
  if (command->start > 0) absl::StrAppend(&meaning, " from ", command->start);
  if (command->end) absl::StrAppend(&meaning, " to ", *command->end);
  return meaning;
}

TEST(AudioCommand, TheUsualLinesAreUnderstood) {
  for (const auto& [line, meaning] : std::vector<std::pair<std::string, std::string>>{
           {"flac -c -d -s a.flac |", "a.flac"},
           {"flac -dcs 'a b.flac'|", "a b.flac"},
           {"$KALDI_ROOT/tools/sph2pipe -f wav a.wv1 |", "a.wv1"},
           {"sph2pipe -f wav -p -c 2 a.sph |", "a.sph [1]"},
           {"sph2pipe -f rif -t 1.5:4 a\\ b.sph |", "a b.sph from 1.5 to 4"},
           {"sph2pipe -f wav -p -c 1 a.sph | sox - -r 16000 -t wav - |", "a.sph [0]"},
           {"sox a.mp3 -t wav -r 16k -b16 -e signed-integer - |", "a.mp3"},
           {"sox -t wav a.wav --channels=1 -t wav - 2>/dev/null |", "a.wav []"},
           {"sox a.wav -t wav -c 1 - remix 2 rate -v 8000 |", "a.wav [1]"},
           {"sox a.wav -p trim 1 =5 | sox -p -t wav - trim 0:01 2 remix 1,3 |",
            "a.wav [0,2] from 2 to 4"},
           {"ffmpeg -i a.mp3 -f wav -ar 16000 -ab 16 -ac 1 - |", "a.mp3 []"},
           {"ffmpeg -nostdin -ss 2 -i a.ogg -to 3 -map_channel 0.0.1 -c:a pcm_s16le -f wav pipe:1",
            "a.ogg [1] from 2 to 5"},
           {"cat a.wav | cat", "a.wav"},
       }) {
    EXPECT_EQ(MeaningOfCommand(line), meaning) << line;
  }
}

TEST(AudioCommand, WhatWouldChangeTheAudioIsRefusedByItsName) {
  for (const auto& [line, cause] : std::vector<std::pair<std::string, std::string>>{
           {"sox a.wav -t wav - speed 0.9 |", "`speed` of sox (a training has"},
           {"sox a.wav -t wav - rate 8000 gain -3 |", "`gain`"},
           {"sox --vol 1.2 -t wav a.wav -t wav - |", "`--vol 1.2`"},
           {"sox -r 8000 a.wav -t wav - |", "`-r 8000`"},
           {"sox a.wav -e u-law -t wav - |", "`-e u-law`"},
           {"sox a.wav -t wav - trim 800s |", "`trim`"},
           {"sox a.wav -t wav - remix 1 2 |", "`remix`"},
           {"sox a.wav b.wav -t wav - |", "several files"},
           {"sox -m a.wav b.wav -t wav - |", "`-m`"},
           {"sox -n -t wav - synth 1 |", "`--null`"},
           {"sph2pipe -u a.sph |", "`-u`"},
           {"flac -cd --skip=5 a.flac |", "`--skip=5`"},
           {"ffmpeg -i a.wav -af loudnorm -f wav - |", "`-af loudnorm`"},
           {"ffmpeg -i a.wav -f mp3 - |", "`-f mp3`"},
           {"cat a.wav | wav-reverberate - - |", "`wav-reverberate`"},
           {"cat a.wav; cat b.wav |", "';'"},
           {"cat $(ls) |", "'('"},
           {"cat 'a.wav |", "incomplete"},
           {"|", "incomplete"},
       }) {
    EXPECT_THAT(MeaningOfCommand(line), ::testing::HasSubstr(cause)) << line;
  }
}

class CorpusFilesTest : public ::testing::Test {
 protected:
  CorpusFilesTest() { fs::create_directories(folder_); }
  ~CorpusFilesTest() override { RemoveAll(folder_).IgnoreError(); }

  fs::path Put(const std::string& name, std::string_view text) {
    fs::remove(folder_ / name);  // Overwriting would wait for the disk.
    EXPECT_TRUE(WriteFile(folder_ / name, text).ok());
    return folder_ / name;
  }

  const fs::path folder_ = fs::temp_directory_path() / ("corpora-" + RandomHex(8));
};

TEST_F(CorpusFilesTest, BadFilesAreRefusedWithTheirLine) {
  Put("words.txt", "outside");
  const std::string recording = "<corpus name='c'>\n<recording name='r' audio='a.wav'>\n";
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {recording + "<segment><orth>a & b</orth>", "f:3: this is not well-formed XML"},
           {recording + "<segment/>", "f:3: this is not well-formed XML: no element found"},
           {recording + "<segment start='1,5'/>", "f:3: `start` is '1,5'"},
           {recording + "<segment track='A'/>", "f:3: `track` is 'A'"},
           {recording + "<segmnet/>", "f:3: <segmnet> cannot stand here"},
           {recording + "<segment name='2'/>\n<segment/>", "f:4: the id 'c/r/2' is also that of"},
           {recording + "<segment start='2' end='1'/></recording></corpus>", "f:3: 'c/r/1' does"},
           {"<corpus name='c'>\n<recording name='r'/>", "f:2: <recording> needs the attribute"},
           {"<corpus name='c'>\n<include file='f'/></corpus>", "included a second time"},
           {"<corpus name='c'>\n<include file='g'/></corpus>", "f:2: there is no file"},
           {"<?xml version='1.0'?>\n<lexicon/>", "f:2: this is a <lexicon>"},
           {"<!DOCTYPE c [\n<!ENTITY x SYSTEM 'words.txt'>]><corpus/>", "f:2: the entity 'x' lies"},
           {"<!DOCTYPE c [<!ENTITY a 'x'>\n<!ENTITY b '&a;&a;'>]>", "f:2: the entity 'b' is made"},
           {"<!DOCTYPE c SYSTEM 'words.txt'><corpus name='c'>\n&x;", "f:2: the entity 'x' is not"},
           {"[\n{\"audio\": \"a\"},\n{\"audio\": }]", "f:3: expected one JSON object"},
           {"[\n{\"audio\": \"a\"},\n{\"audio\": \"b\"}", "f:3: the list does not end"},
           {R"({"id": "r", "sampling_rate": 8000, "sources": [{}]})", "f:1: this is not as Lhotse"},
           {"r A s 0 1.5 a\nr A s 2 2.5 b\nr A s c\n", "f:3: a line of an stm file"},
           {"a (1)\nb (2)\nc\n", "f:3: a line of a trn file"},
       }) {
    EXPECT_THAT(std::string(ReadManifest(Put("f", text)).status().message()),
                ::testing::HasSubstr(message))
        << text;
  }
}

TEST_F(CorpusFilesTest, FilesOfWordsAloneListNoAudio) {
  for (const char* text : {"{ a / b } c (u1)\n", "r A s 0.0 1.5 a\n"})
    EXPECT_THAT(ListedFiles(Put("f", text)).value(), ::testing::IsEmpty()) << text;
}

TEST_F(CorpusFilesTest, ADamagedFileGivesUtterancesOrNamesItself) {
  const std::string recording =
      R"({"id": "r", "sampling_rate": 8000, "transforms": null, "sources": )"
      R"([{"type": "command", "channels": [0], "source": "sox a.wav -t wav - trim 1 2"}]})";
  const std::vector<std::pair<std::string, std::string>> files = {
      {"a.xml",
       "<corpus name='c'><subcorpus name='s'><recording name='r' audio='a.wav'><speaker name='x'/>"
       "<segment start='0' end='1' track='0'><orth>a</orth></segment></recording></subcorpus>"
       "</corpus>"},
      {"a.jsonl", recording},
      {"a.json", R"([{"id": "c", "type": "MonoCut", "start": 1, "duration": 2, "recording": )" +
                     recording + R"(, "supervisions": [{"id": "s", "start": 0, "duration": 1}]}])"},
      {"b.json", R"({"u": {"wav": {"file": "{root}/a.wav", "start": 1, "stop": 9}, "wrd": "a"}})"},
      {"a.stm", ";; x\nr A s 0.5 1.5 <O> a b\n"},
      {"a.trn", "<s> a(2) </s> (u)\n"},
      {"a.fileids", "s/u\ns/v\n"},
  };
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (const auto& [name, whole] : files) {
    ASSERT_TRUE(ReadManifest(Put(name, whole)).ok()) << name;
    for (int trial = 0; trial < 200; ++trial) {
      std::string text = whole;
      text.replace(random() % text.size(), random() % 4,
                   whole.substr(random() % whole.size(), random() % 4));
      if (const absl::Status status = ReadManifest(Put(name, text)).status(); !status.ok()) {
        EXPECT_THAT(std::string(status.message()), ::testing::HasSubstr(name + ":")) << text;
      }
    }
  }
}

}  // namespace
}  // namespace cairn::formats
