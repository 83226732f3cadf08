#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "base/display.h"
#include "base/shell_word.h"
#include "client/cli/console/json.h"
#include "client/cli/console/terminal.h"
#include "client/cli/console/wording.h"

namespace cairn::cli {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

TEST(Display, SpellsOutControlCharacters) {
  EXPECT_EQ(Printable("é\x1b[2J\n\x7f\xc2\x9b\xff"), "é\\x1b[2J\\n\\x7f\\x9b\uFFFD");
  EXPECT_EQ(Indent("10%\r100%\r\na\tb\x07\n", "| "), "| 100%\n| a    b\\x07\n");
}

TEST(Display, MeasuresAndCutsByColumns) {
  EXPECT_EQ(Columns("\x1b[1mé語\x1b[0m"), 3);
  EXPECT_EQ(Shorten("\x1b[1mabcdef\x1b[0m", 4), "\x1b[1mabc…\x1b[0m");
  EXPECT_EQ(Shorten("abcd", 4), "abcd");
}

TEST(Display, RoundsNumbers) {
  EXPECT_EQ(FormatNumber(0.0123456), "0.01235");
  EXPECT_EQ(FormatNumber(48211.4), "48211");
  EXPECT_EQ(FormatNumber(1e-5), "1e-5");
}

TEST(Table, AlignsColumnsAndDropsEmptyOnes) {
  Table table({"A", "UNUSED", "B"});
  table.Add({"語語", "", "x"});
  table.Add({"é", "", ""});
  EXPECT_THAT(table.Lines().front(), HasSubstr("A     B"));
  EXPECT_THAT(table.Lines(), ElementsAre(testing::_, "語語  x", "é"));
}

TEST(Json, FollowsTheContract) {
  v1::PlanResponse plan;
  plan.add_counts()->set_state(v1::JOB_STATE_NEW);
  plan.mutable_counts(0)->set_count(2);
  EXPECT_EQ(ToJson(plan, "jobs"), R"({"counts": {"new": 2}, "notes": []})");
  v1::JobSummary job;
  job.set_name("é\"\x1b");
  job.set_state(v1::JOB_STATE_DONE);
  job.add_latest()->set_value(NAN);
  job.add_values()->set_json(R"({"a": 1})");
  EXPECT_THAT(ToJson(job),
              AllOf(HasSubstr(R"("name": "\u00e9\"\u001b")"),
                    HasSubstr(R"("state": "done", "attempts": 0)"), HasSubstr(R"("value": "NaN")"),
                    HasSubstr(R"("value": {"a":1})"), Not(HasSubstr("progress"))));
}

TEST(Json, GivesAValueAsAScriptWantsIt) {
  EXPECT_EQ(PlainValue(R"("a\"b")"), "a\"b");
  EXPECT_EQ(PlainValue("[1,2]"), "[1,2]");
}

TEST(Wording, DescribesProgress) {
  v1::Progress progress;
  progress.set_done(3);
  progress.set_total(40);
  progress.set_unit("epoch");
  progress.set_rate(9120.3);
  progress.set_rate_unit("frames/s");
  progress.set_seconds_left(125);
  EXPECT_EQ(DescribeProgress(progress), "epoch 3/40  9120 frames/s  2m05s left");
}

TEST(Wording, QuotesForTheShell) {
  EXPECT_EQ(ShellWord("asr/train"), "asr/train");
  EXPECT_EQ(ShellWord("t[n=it's]"), R"('t[n=it'\''s]')");
}

}  // namespace
}  // namespace cairn::cli
