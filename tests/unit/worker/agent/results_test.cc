// Events, outputs and the verdict on how a job's processes ended.
#include <sys/wait.h>

#include <cmath>
#include <csignal>
#include <random>
#include <variant>

#include "absl/strings/str_cat.h"
#include "tests/unit/worker/agent/attempt_fixture.h"
#include "worker/agent/common/assignment.h"
#include "worker/agent/results/event.h"
#include "worker/agent/results/event_reader.h"
#include "worker/agent/results/outputs.h"
#include "worker/agent/results/verdict.h"

namespace cairn::worker {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

TEST(ParseEvent, ReadsProgressAndLeavesOutUnknownFigures) {
  const auto event = std::get<ProgressEvent>(
      ParseEvent(R"({"event": "progress", "done": 3, "total": Infinity, "rate": null,)"
                 R"( "unit": "epoch", "usage": {"data_wait": 0.25, "gpu_utilization": NaN}})"));
  EXPECT_EQ(event.progress.done(), 3);
  EXPECT_EQ(event.progress.total(), 0);
  EXPECT_FALSE(event.progress.has_rate());
  EXPECT_EQ(event.progress.unit(), "epoch");
  EXPECT_EQ(event.usage.value().data_wait(), 0.25);
  EXPECT_FALSE(event.usage.value().has_gpu_utilization());
}

TEST(ParseEvent, SaysWhyItSkipsALine) {
  const auto skipped = [](std::string_view line) {
    return std::get<SkippedLine>(ParseEvent(line));
  };
  EXPECT_EQ(skipped("[1]").problem, "it is not a JSON object");
  EXPECT_EQ(skipped(R"({"event": "resume"})").problem, "key 'path' not found");
  EXPECT_TRUE(skipped(R"({"event": "publish", "output": 1, "path": "a"})").is_malformed);
  EXPECT_THAT(skipped(R"({"event": "metrik"})").problem, HasSubstr("'metric'"));
  EXPECT_FALSE(skipped(R"({"event": "metrik"})").is_malformed);
  EXPECT_THAT(skipped(R"({"event": "progress", "usage": {"data_wait": 2}})").problem,
              HasSubstr("a share from 0 to 1"));
  EXPECT_THAT(skipped(R"({"event": "metric", "step": 1e30, "values": {}})").problem,
              HasSubstr("64 bits"));
}

class Results : public AttemptFixture {
 protected:
  Results() {
    fs::create_directories(files_.work());
    AppendTo(files_.log(), "");
    AppendTo(files_.events(), "");
  }

  EventReader NewReader() {
    return {files_.events(), files_.log(), TakenFile(store_, job_), job_, keeper_};
  }

  void Emit(std::string_view line) { AppendTo(files_.events(), absl::StrCat(line, "\n")); }

  absl::Status ReadAll(EventReader& reader, bool ended = false) {
    absl::StatusOr<bool> more = true;
    while (more.ok() && *more) more = reader.Read(report_, ended);
    return more.status();
  }

  std::string Stored(const v1::Output& output) { return ReadFile(store_ / output.path()).value(); }

  const AttemptPaths files_ = FilesOfRank();
  OutputKeeper keeper_{store_, job_};
  v1::Report report_;
};

TEST_F(Results, EventsMeanTheSameHoweverTheirWritesAreCut) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    std::mt19937 random(seed);
    std::string text;
    std::vector<int64_t> steps;
    std::map<std::string, std::string> values;
    for (int line = 0; line < 30; ++line) {
      const auto number = static_cast<int64_t>(random() % 1000);
      if (const auto sort = random() % 4; sort == 0) {
        const std::string name = absl::StrCat("n", number % 3);
        values[name] = absl::StrCat(number);
        absl::StrAppend(&text, "\n", R"({"event": "value", "output": ")", name, R"(", "value": )",
                        number, "}");
      } else if (sort == 1) {
        text += number % 2 == 0 ? "\n \r" : "\n{\"event\": \xff";
      } else {
        steps.push_back(number);
        absl::StrAppend(&text, "\n", R"({"event": "metric", "values": {"loss": NaN}, "step": )",
                        number, "}");
      }
    }
    ASSERT_TRUE(WriteFile(files_.events(), "").ok());
    report_.Clear();
    EventReader reader = NewReader();
    for (size_t at = 0; at < text.size();) {
      const size_t size = random() % 150;
      AppendTo(files_.events(), std::string_view(text).substr(at, size));
      at += size;
      ASSERT_TRUE(ReadAll(reader).ok());
    }
    ASSERT_TRUE(ReadAll(reader, /*ended=*/true).ok());
    std::vector<int64_t> read_steps;
    for (const v1::Point& point : report_.points()) {
      EXPECT_TRUE(std::isnan(point.value()));
      read_steps.push_back(point.step());
    }
    EXPECT_EQ(read_steps, steps);
    EXPECT_EQ(reader.values(), values);
  }
}

TEST_F(Results, AValueWhoseReplacementIsUnreadableIsForgotten) {
  for (const char* broken : {R"({"event": "value", "output": "wer", "value": })",
                             R"({"event": "value", "output": "wer"})"}) {
    Emit(R"({"event": "value", "output": "wer", "value": 99})");
    Emit(R"({"event": "value", "output": "size", "value": 5})");
    Emit(broken);
    EventReader reader = NewReader();
    ASSERT_TRUE(ReadAll(reader).ok());
    EXPECT_THAT(reader.values(), ElementsAre(Pair("size", "5"))) << broken;
  }
  EXPECT_THAT(ReadFile(files_.log()).value(), HasSubstr("skipped line 6 of $CAIRN_EVENTS: key"));
}

TEST_F(Results, AnOverlongLineIsSkippedAndTheNextIsRead) {
  Emit(std::string(spec::kLongestEventLine + 10, 'x'));
  Emit(R"({"event": "value", "output": "n", "value": 1})");
  EventReader reader = NewReader();
  ASSERT_TRUE(ReadAll(reader).ok());
  EXPECT_THAT(reader.values(), ElementsAre(Pair("n", "1")));
  EXPECT_THAT(ReadFile(files_.log()).value(), HasSubstr("line 1 of $CAIRN_EVENTS: it is longer"));
}

TEST_F(Results, OnlyAFatalErrorEndsTheJob) {
  EventReader reader = NewReader();
  Emit(R"({"event": "error", "message": "first"})");
  EXPECT_TRUE(ReadAll(reader).ok());
  EXPECT_EQ(LastError(files_.events()), "first");
  Emit(R"({"event": "error", "message": "second", "fatal": true})");
  EXPECT_EQ(ReadAll(reader).message(), "second");
}

TEST_F(Results, APublishedPartIsCopiedBeforeTheJobIsToldToGoOn) {
  job_.add_parts("model");
  AppendTo(files_.work() / "m", "one");
  Emit(R"({"event": "publish", "output": "model.1", "path": "m"})");
  EventReader reader = NewReader();
  ASSERT_TRUE(ReadAll(reader).ok());
  EXPECT_EQ(fs::file_size(TakenFile(store_, job_)), fs::file_size(files_.events()));
  AppendTo(files_.work() / "m", " more");
  ASSERT_EQ(report_.published_size(), 1);
  EXPECT_EQ(Stored(report_.published(0)), "one");
  EXPECT_EQ(report_.published(0).digest(), DigestOf("one"));

  Emit(R"({"event": "publish", "output": "other.1", "path": "m"})");
  EXPECT_THAT(ReadAll(reader).message(), HasSubstr("cannot publish 'other.1': declare it"));
}

TEST_F(Results, AFileThatWasWrittenAfterItWasPublishedIsRefused) {
  AppendTo(files_.work() / "m", "one");
  EXPECT_THAT(keeper_.Publish("model.1", "m", /*asked=*/{.tv_sec = 1}).status().message(),
              HasSubstr("m was written after it was published"));
}

TEST_F(Results, AnOutputIsReadOnlyAndInsideTheWorkingFolder) {
  AppendTo(files_.work() / "out/a", "text");
  const v1::Output output = keeper_.Collect("a", files_.work() / "out/./a").value();
  EXPECT_EQ(output.path(), "ab/ab12/attempt-1/out/a");
  EXPECT_EQ(fs::status(store_ / output.path()).permissions() & fs::perms::owner_write,
            fs::perms::none);
  EXPECT_TRUE(keeper_.Collect("out", "out/").value().is_folder());
  EXPECT_TRUE(absl::IsNotFound(keeper_.Collect("a", "missing").status()));
  for (const std::string& outside : {std::string("../attempt-1.log"), files_.log().native()}) {
    EXPECT_THAT(keeper_.Collect("a", outside).status().message(), HasSubstr("is outside"));
  }
}

TEST_F(Results, OnlyResumeStatesBeforeTheRecordedOneAreDropped) {
  std::vector<v1::Output> states;
  for (const char* text : {"1", "2", "3"}) {
    AppendTo(files_.work() / "state", text);
    states.push_back(keeper_.KeepResumeState("state", /*move=*/true).value());
  }
  keeper_.DropResumeStatesBefore("");
  EXPECT_EQ(Stored(states[0]), "1");
  keeper_.DropResumeStatesBefore(states[1].path());
  EXPECT_FALSE(fs::exists(store_ / states[0].path()));
  EXPECT_EQ(Stored(states[1]), "2");
  EXPECT_EQ(Stored(states[2]), "3");
}

TEST_F(Results, OnlyAPlainExitWithZeroIsASuccess) {
  using Reason = supervisor::Result::Reason;
  job_.add_outputs()->set_path("out");
  const auto outcome = [&](Reason reason) {
    return JudgeResult({.reason = reason}, job_, store_, /*in_allocation=*/false).outcome();
  };
  EXPECT_EQ(outcome(Reason::kExited), v1::OUTCOME_SUCCEEDED);
  EXPECT_EQ(outcome(Reason::kStopped), v1::OUTCOME_CANCELLED);
  EXPECT_EQ(outcome(Reason::kOutOfTime), v1::OUTCOME_OUT_OF_TIME);
  EXPECT_EQ(outcome(Reason::kOutOfMemory), v1::OUTCOME_OUT_OF_MEMORY);
  EXPECT_EQ(outcome(Reason::kKilledForMemory), v1::OUTCOME_OUT_OF_MEMORY);
  EXPECT_EQ(outcome(Reason::kSilent), v1::OUTCOME_SILENT);
  EXPECT_EQ(outcome(Reason::kLeftWriting), v1::OUTCOME_ERROR);
  EXPECT_EQ(outcome(Reason::kWriterFailed), v1::OUTCOME_ERROR);
}

TEST_F(Results, AFailureNamesItsRankAndPrefersThatRanksOwnWords) {
  job_.set_ranks(4);
  job_.mutable_needs()->set_nodes(2);
  job_.set_node(1);
  const auto judge = [&](int32_t status) {
    return JudgeResult({.process = 1, .wait_status = status}, job_, store_, false);
  };
  EXPECT_EQ(judge(W_EXITCODE(7, 0)).message(), "rank 3: exit status 7");
  EXPECT_EQ(judge(W_EXITCODE(7, 0)).failed_rank(), 3U);
  EXPECT_THAT(judge(SIGKILL).message(), HasSubstr("killed by signal 9"));
  AppendTo(FilesOfRank(3).events(), R"({"event": "error", "message": "no data"})");
  EXPECT_EQ(judge(W_EXITCODE(7, 0)).message(), "rank 3: no data");
}

}  // namespace
}  // namespace cairn::worker
