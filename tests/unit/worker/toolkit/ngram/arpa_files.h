// What the tests of n-gram models share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "storage/files/random_hex.h"
#include "worker/toolkit/ngram/model.h"

namespace cairn::ngram {

inline constexpr std::string_view kSmallArpa = R"(\data\
ngram 1=5
ngram 2=3
ngram 3=1

\1-grams:
-1	</s>
-99	<s>	-0.5
-0.75	a	-0.25
-1.5	b
-2	<unk>

\2-grams:
-0.5	<s> a	-0.125
-0.25	a b
-1.25	a </s>

\3-grams:
-0.0625	<s> a b

\end\
)";
// Of "a b".
inline constexpr float kSmallScore = -0.5 - 0.0625 - 1;

inline float ScoreOf(const Model& model, std::initializer_list<std::string_view> words) {
  Model::Step step = {0, model.start()};
  float total = 0;
  for (const std::string_view word : words) {
    step = model.Score(step.next, model.Find(word).value_or(model.unknown()));
    total += step.log10_probability;
  }
  return total + model.Score(step.next, model.sentence_end()).log10_probability;
}

class ArpaFiles : public testing::Test {
 protected:
  ArpaFiles() { fs::create_directory(folder_); }
  ~ArpaFiles() override { fs::remove_all(folder_); }

  fs::path Write(std::string_view text, const std::string& name = "lm.arpa") const {
    EXPECT_TRUE(WriteFile(folder_ / name, text).ok());
    return folder_ / name;
  }

  const fs::path folder_ = fs::path(testing::TempDir()) / ("ngram-" + RandomHex(8));
};

}  // namespace cairn::ngram
