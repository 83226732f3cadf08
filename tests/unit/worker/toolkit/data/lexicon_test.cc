#include "worker/toolkit/data/lexicon/lexicon.h"

#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "tests/unit/worker/toolkit/data/text_files.h"

namespace cairn::data {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr char kBliss[] = R"(<?xml version="1.0" encoding="utf-8"?>
<lexicon>
  <phoneme-inventory>
    <phoneme><symbol>a</symbol></phoneme> <phoneme><symbol>t</symbol></phoneme>
    <phoneme><symbol> si </symbol><variation>none</variation></phoneme>
  </phoneme-inventory>
  <lemma special="silence"><orth>[SILENCE]</orth><orth/><phon>si</phon><synt/></lemma>
  <lemma special="sentence-end"><orth>[END]</orth><synt><tok>&lt;/s&gt;</tok></synt></lemma>
  <lemma special="unknown"><orth>[UNKNOWN]</orth><phon>si</phon></lemma>
  <lemma><orth>[NOISE]</orth><phon>si</phon><synt/><eval/></lemma>
  <lemma><orth>A&amp;T</orth><orth>
    A  T</orth><phon weight="8">a t</phon><phon weight="2">a a t</phon></lemma>
  <lemma><orth>TA</orth><phon score="0.693147">t a</phon><synt><tok>TA</tok></synt></lemma>
  <lemma><orth>MUTE</orth></lemma>
</lexicon>
)";

std::vector<std::string> Shown(const std::vector<Pronunciation>& entries) {
  std::vector<std::string> lines;
  lines.reserve(entries.size());
  for (const Pronunciation& it : entries) {
    lines.push_back(absl::StrFormat("%s:%s:%.2g", it.word, absl::StrJoin(it.phonemes, " "),
                                    std::exp(it.log_probability)));
  }
  return lines;
}

class LexiconFile : public TextFiles {
 protected:
  std::vector<std::string> Entries(std::string_view text) {
    return Shown(ReadLexicon(Written(text)).value().entries);
  }
  std::string Error(std::string_view text) {
    return std::string(ReadLexicon(Written(text)).status().message());
  }
};

TEST_F(LexiconFile, Bliss) {
  const Lexicon lexicon = ReadLexicon(Written(kBliss)).value();
  EXPECT_THAT(Shown(lexicon.entries), ElementsAre("A&T:a t:1", "A&T:a a t:0.25", "A T:a t:1",
                                                  "A T:a a t:0.25", "TA:t a:0.5"));
  EXPECT_THAT(Shown(lexicon.marks), ElementsAre("[UNKNOWN]:si:1", "[NOISE]:si:1"));
  EXPECT_EQ(lexicon.entries.back().line, 13);
}

TEST_F(LexiconFile, Kaldi) {
  EXPECT_THAT(Entries("<s> SIL\n!SIL SIL\n<UNK> SPN\nA AH #1\nA EY\nA AH\n1 W AH N"),
              ElementsAre("A:AH:1", "A:EY:1", "1:W AH N:1"));
  EXPECT_THAT(Entries("A 1\tAH\nA 0.25\tEY\nB 1e-1\tB IY\n"),
              ElementsAre("A:AH:1", "A:EY:0.25", "B:B IY:0.1"));
  EXPECT_THAT(Entries("A 0.5 0.2 1.1 1 AH\n"), ElementsAre("A:AH:0.5"));
}

TEST_F(LexiconFile, Sphinx) {
  EXPECT_THAT(Entries(";;; made up\r\n## by us\r\nA  AH\r\nA(2)  EY # the letter\r\n\r\n"
                      "(2) T UW\r\n#  EY T\r\n;SEMI T\r\n"),
              ElementsAre("A:AH:1", "A:EY:1", "(2):T UW:1", "#:EY T:1", ";SEMI:T:1"));
}

TEST_F(LexiconFile, SpellingsAndWords) {
  EXPECT_THAT(Entries("ab\ta b |\nc#\tc # |\nb a\tb | a |\n"),
              ElementsAre("ab:a b |:1", "c#:c # |:1", "b a:b | a |:1"));
  EXPECT_THAT(Entries("ab\n\nc \nab\n"), ElementsAre("ab::1", "c::1"));
  EXPECT_THAT(Entries("<eps> 0\nab 1\nc 2\n#0 3\n"), ElementsAre("ab::1", "c::1"));
}

TEST_F(LexiconFile, ErrorsNameTheLine) {
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"A AH\nB\nC S IY\n", "lexicon:2: the word 'B' has no phonemes"},
           {"A\nB\nC S IY\n", "lexicon:3: 'S' follows the word 'C'"},
           {"A 1.0 AH\nB B IY\n", "lexicon:2: 'B' has 'B' where its probability is due"},
           {"A 1.5 AH\n", "lexicon:1: 'A' has '1.5'"},
           {"A 0,5 AH\n", "lexicon:1: 'A' has '0,5'"},
           {"A 0.5\nB 0.5 B\n", "lexicon:1: the word 'A' has no phonemes"},
           {"A AH\n\xe9 EY\n", "lexicon:2: this is not UTF-8"},
           {"\\data\\\nngram 1=1\n", "lexicon:1: this is an ARPA"},
           {"AT,AE T\nB,B IY\n", "lexicon:1: most lines are quoted, or split by commas"},
           {"A\tAH\n\tB IY\n", "lexicon:2: this line has no word"},
           {";;; nothing\n", "has no words"},
           {"<lexicon>\n<lemma><orth>A</lemma>", "lexicon:2: this is not well-formed"},
           {"<lexicon>\n<lemma><phon>a</phon></lemma>", "lexicon:2: the <lemma> of line 2 has no"},
           {"<lexicon><lemma>\n<phon weight='0'/>", "lexicon:2: the weight '0'"},
           {"<lexicon><symbol>a</symbol><lemma>\n<phon>b</phon>", "lexicon:2: the phoneme 'b'"},
           {"<corpus/>", "lexicon:1: this XML file holds a <corpus>"},
           {"<!DOCTYPE lexicon [<!ENTITY w SYSTEM 'word.txt'>]>\n"
            "<lexicon><lemma><orth>&w;</orth></lemma></lexicon>",
            "lexicon:1: the entity 'w'"}}) {
    EXPECT_THAT(Error(text), HasSubstr(message));
  }
}

TEST_F(LexiconFile, ADamagedOneIsReadOrNamed) {
  std::mt19937 random(1);  // NOLINT: repeatable.
  for (int i = 0; i < 600; ++i) {
    std::string text = i % 2 == 0 ? kBliss : "A 1.0 AH\nA(2) 0.5 EY # a\nB B\t1 B IY #1\n";
    for (int j = 0; j <= i % 3; ++j)
      text.replace(random() % text.size(), random() % 9, 1, text[random() % text.size()]);
    const absl::StatusOr<Lexicon> lexicon = ReadLexicon(Written(text));
    if (!lexicon.ok()) {
      EXPECT_THAT(lexicon.status().message(), HasSubstr("/lexicon:")) << text;
      continue;
    }
    for (const Pronunciation& it : lexicon->entries) {
      EXPECT_TRUE(!it.word.empty() && it.log_probability <= 0 &&
                  it.phonemes.empty() == lexicon->entries[0].phonemes.empty())
          << text;
    }
  }
}

}  // namespace
}  // namespace cairn::data
