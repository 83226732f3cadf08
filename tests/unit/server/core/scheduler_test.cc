// The scheduler's choices. What must hold whatever it chooses is in tests/sim.
#include "server/core/scheduler.h"

#include <gmock/gmock.h>

#include "storage/files/digest.h"
#include "tests/unit/server/core/scheduling.h"

namespace cairn::core {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST_F(Scheduling, PriorityGoesBeforeOrder) {
  Join(1);
  Submit("e", {{"early"}, {"late"}, {"urgent", {.priority = 1}}});
  EXPECT_THAT(Starts(), ElementsAre("urgent"));
  End("urgent");
  EXPECT_THAT(Starts(), ElementsAre("early"));
}

TEST_F(Scheduling, AWorkerTakesOnlyWhatCanFinishOrSaveInTime) {
  const Time span(100'000);
  scheduler_.Join({.instance = "w", .name = "w", .cpu = 9, .deadline = span, .span = span}, {},
                  false, {});
  Submit("e", {{"short", {.time_ms = 99'000}},
               {"long", {.time_ms = 101'000}},
               {"saves", {.time_ms = 900'000, .min_time_ms = 50'000}},
               {"saves late", {.time_ms = 900'000, .min_time_ms = 200'000}},
               {"training", {.time_ms = 900'000, .checkpoints = true}},
               {"unknown"}});
  EXPECT_THAT(Starts(), ElementsAre("short", "saves", "training", "unknown"));
}

TEST_F(Scheduling, AJobThatDeadlinesKeepCuttingShortAsksForMoreTimeAndThenFails) {
  const Time span(100'000);
  const WorkerId worker = scheduler_.Join(
      {.instance = "w", .name = "w", .cpu = 1, .deadline = span, .span = span}, {}, false, {});
  Submit("e", {{"job"}});
  const auto cut_after = [&](double seconds) {
    EXPECT_THAT(Starts(), ElementsAre("job"));
    scheduler_.Receive(worker,
                       {.key = {IdOf("job"), JobOf("job").history().last_attempt},
                        .ending = db::Ending{.outcome = Outcome::kPreempted, .seconds = seconds},
                        .at_deadline = true},
                       {});
    return scheduler_.graph().settings(JobOf("job").settings()).min_time_ms;
  };
  EXPECT_EQ(cut_after(10), 20'000);
  EXPECT_EQ(cut_after(60), 75'000);
  EXPECT_EQ(JobOf("job").history().failures, 0U);
  cut_after(80);
  EXPECT_THAT(JobOf("job").history().failure, testing::HasSubstr("ask for longer allocations"));
}

TEST_F(Scheduling, TheFirstWorkerOfAGangsAllocationWaitsAWhileForItsPeers) {
  const auto join = [&](const char* name) {
    const Time span(3'600'000);
    return scheduler_.Join({.instance = name,
                            .name = name,
                            .cpu = 1,
                            .allocation = "7",
                            .deadline = span,
                            .span = span,
                            .idle_limit = span},
                           {}, false, {});
  };
  Submit("e", {{"small"}, {"gang", {.nodes = 2}}, {"next gang", {.nodes = 2}}});
  const WorkerId first = join("a");
  EXPECT_THAT(Starts(), IsEmpty());
  const WorkerId second = join("b");
  EXPECT_THAT(Starts(), ElementsAre("gang"));
  const WorkerId alone = join("c");
  EXPECT_THAT(Starts(), IsEmpty());
  scheduler_.Cancel({{IndexOf("next gang")}});
  Submit("large", {{"too large", {.nodes = 4}}});
  EXPECT_THAT(Starts(), IsEmpty());
  for (const WorkerId worker : {first, second, alone}) scheduler_.Renew(worker, Time(31'000));
  scheduler_.Dispatch(Time(31'000));
  EXPECT_EQ(JobOf("small").state, State::kRunning);
}

TEST_F(Scheduling, TheWorkersOfAnAllocationLeaveTogetherOnceAllAreIdle) {
  for (const char* name : {"a", "b"}) {
    scheduler_.Join(
        {.instance = name, .name = name, .cpu = 1, .allocation = "7", .idle_limit = Time(1000)}, {},
        false, {});
  }
  const auto drained_at = [&](int64_t ms) {
    scheduler_.Dispatch(Time(ms));
    return std::ranges::count(scheduler_.TakeEffects().commands, Command::Type::kDrain,
                              &Command::type);
  };
  Submit("e", {{"job"}});
  EXPECT_EQ(drained_at(0) + drained_at(5000), 0);
  End("job");
  EXPECT_EQ(drained_at(6000) + drained_at(6999), 0);
  EXPECT_EQ(scheduler_.NextDeadline(), Time(7000));
  EXPECT_EQ(drained_at(7000), 2);
}

TEST_F(Scheduling, ALateExperimentGetsItsShare) {
  Join(4);
  Submit("first", Many("a", 100));
  EXPECT_EQ(Starts().size(), 4U);
  Submit("second", Many("b", 100));
  for (const char* name : {"a0", "a1", "a2"}) End(name);
  EXPECT_THAT(Starts(), testing::UnorderedElementsAre("b0", "b1", "a4"));
}

TEST_F(Scheduling, AGangIsNotStarvedBySmallJobs) {
  Join(2);
  Join(2);
  Submit("small", Many("s", 100));
  EXPECT_EQ(Starts().size(), 4U);
  Submit("large", {{"gang", {.cpu = 2, .nodes = 2}}});
  for (const char* name : {"s0", "s2", "s1"}) {
    End(name);
    EXPECT_THAT(Starts(), IsEmpty());
  }
  End("s3");
  EXPECT_THAT(Starts(), ElementsAre("gang"));
}

TEST_F(Scheduling, WhatCanNeverFitHoldsNothingUp) {
  Join(2);
  Submit("e",
         {{"gang", {.nodes = 2, .priority = 1}}, {"huge", {.cpu = 3, .priority = 1}}, {"small"}});
  EXPECT_THAT(Starts(), ElementsAre("small"));
}

TEST_F(Scheduling, AJobThatWaitsForAGpuKeepsOnlyItsOwnCpus) {
  Join(4, {{"0"}});
  Submit("e", Many("g", 5, {.gpu = 1}));
  EXPECT_THAT(Starts(), ElementsAre("g0"));
  Submit("f", Many("c", 5));
  EXPECT_GE(Starts().size(), 2U);
}

TEST_F(Scheduling, CpuJobsKeepOffMachinesWithFreeGpus) {
  Join(2, {{"0"}});
  const WorkerId plain = Join(8);
  Submit("e", {{"a"}});
  Starts();
  EXPECT_EQ(scheduler_.attempts().at(0).nodes[0].worker, plain);
}

TEST_F(Scheduling, MemoryGrowsUpToWhatAWorkerHas) {
  Join(1);
  Submit("e", {{"a", {.memory_bytes = 300, .retries = 3}}});
  for (const int64_t expected : {300, 600, 1000, 1000}) {
    ASSERT_THAT(Starts(), ElementsAre("a"));
    EXPECT_EQ(scheduler_.graph().settings(scheduler_.attempts().at(0).record.settings).memory_bytes,
              expected);
    End("a", Outcome::kOutOfMemory);
  }
  EXPECT_EQ(JobOf("a").state, State::kFailed);
}

TEST_F(Scheduling, ARepeatedRequestGivesNoSecondTry) {
  Join(1);
  Submit("e", {{"a"}}, "request");
  Starts();
  End("a", Outcome::kError);
  Submit("e", {{"a"}}, "request");
  EXPECT_THAT(Starts(), IsEmpty());
  Submit("e", {{"a"}}, "another");
  EXPECT_THAT(Starts(), ElementsAre("a"));
}

TEST_F(Scheduling, OneJobRunsToEachRequestedLengthInTurn) {
  Join(4);
  Submit("long", {{"train", {}, {}, 6}, {"after6", {}, {{0, "dir@6"}}}});
  Submit("short", {{"train", {}, {}, 3}, {"after3", {}, {{0, "dir@3"}}}});
  EXPECT_THAT(Starts(), ElementsAre("train"));
  EXPECT_EQ(scheduler_.attempts().at(0).record.length, 3U);
  End("train", Outcome::kSucceeded, "dir@3");
  EXPECT_THAT(Starts(), ElementsAre("train", "after3"));
  EXPECT_EQ(scheduler_.graph().state({0, 0}), State::kRunning);
  EXPECT_EQ(scheduler_.graph().state({1, 0}), State::kDone);
  End("train", Outcome::kSucceeded, "dir@6");
  EXPECT_THAT(Starts(), ElementsAre("after6"));
}

TEST_F(Scheduling, ALostPartIsMadeAgainOnlyOnceItIsNeeded) {
  const WorkerId worker = Join(1);
  Submit("e", {{"train"}});
  Starts();
  scheduler_.Receive(worker, {.key = {IdOf("train"), 1}, .published = {{"parts.1"}}}, {});
  scheduler_.LoseOutput(0, "parts.1");
  End("train");
  EXPECT_THAT(Starts(), IsEmpty());
  Submit("e", {{"train"}, {"use", {}, {{0, "parts.1"}}}});
  EXPECT_THAT(Starts(), ElementsAre("train"));
  End("train");  // Without it this time, which must not go round for ever.
  EXPECT_THAT(Starts(), IsEmpty());
  EXPECT_EQ(JobOf("use").state, State::kBlocked);
}

TEST_F(Scheduling, WhatWaitsForAJobOfAnotherExperimentCanProgress) {
  Join(1);
  Submit("a", {{"shared"}, {"next", {}, {{0, "out"}}}, {"last", {}, {{1, "out"}}}});
  Submit("b", {{"shared"}});
  const auto can_progress = [&] { return scheduler_.graph().AnyCanProgress({IndexOf("last")}); };
  scheduler_.Cancel({{IndexOf("shared"), NameRef{0, 0}}});
  EXPECT_TRUE(can_progress());
  scheduler_.Hold({{IndexOf("shared")}}, true);
  EXPECT_FALSE(can_progress());
  scheduler_.Hold({{IndexOf("shared")}}, false);
  EXPECT_THAT(Starts(), ElementsAre("shared"));
  EXPECT_TRUE(can_progress());
  End("shared", Outcome::kError);
  EXPECT_FALSE(can_progress());
}

TEST_F(Scheduling, AStrayBelongsToTheLastExperimentThatHadIt) {
  Join(1);
  Submit("first", {{"job"}});
  Starts();
  for (const char* experiment : {"last", "other"}) Submit(experiment, {{"job"}});
  const auto forget = [&](const char* experiment) {
    scheduler_.Forget(*scheduler_.graph().FindExperiment(experiment));
    return scheduler_.attempts().at(IndexOf("job")).stopping;
  };
  EXPECT_FALSE(forget("first"));
  for (const char* experiment : {"other", "last"}) Submit(experiment, {{"something else"}});
  EXPECT_FALSE(forget("other"));
  EXPECT_TRUE(forget("last"));
}

class LosingWorkers : public Scheduling {
 protected:
  void Lose(const std::string& name, int times, bool saves = false) {
    for (int i = 0; i < times; ++i) {
      ASSERT_THAT(Starts(), ElementsAre(name));
      const Attempt& attempt = scheduler_.attempts().at(IndexOf(name));
      const uint32_t number = attempt.record.number;
      const db::Output state = {.name = std::string(db::kResumeName),
                                .digest = DigestOf(std::to_string(number))};
      if (saves) {
        scheduler_.Receive(attempt.nodes[0].worker,
                           {.key = {IdOf(name), number}, .published = {state}}, {});
      }
      End(name, Outcome::kWorkerLost);
    }
  }
};

TEST_F(LosingWorkers, TenTimesInARowFailsAJobUntilItIsRetried) {
  Join(1);
  Submit("e", {{"job"}});
  for (int round = 0; round < 2; ++round) {
    Lose("job", 10);
    EXPECT_THAT(JobOf("job").history().failure, testing::HasSubstr("10 attempts in a row"));
    EXPECT_THAT(Starts(), IsEmpty());
    scheduler_.Retry({{IndexOf("job")}});
  }
}

TEST_F(LosingWorkers, IsForgivenForProgressButNotForEver) {
  Join(1);
  Submit("e", {{"job"}});
  Lose("job", 29, /*saves=*/true);
  EXPECT_EQ(JobOf("job").state, State::kReady);
  Lose("job", 1, /*saves=*/true);
  EXPECT_EQ(JobOf("job").state, State::kFailed);
}

TEST_F(LosingWorkers, FailsTheCulpritAndNotTheJobBesideIt) {
  Join(2);
  Submit("e", {{"bystander"}, {"culprit"}});
  for (int round = 0; round < 5; ++round) {
    ASSERT_THAT(Starts(), ElementsAre("bystander", "culprit"));
    for (const char* name : {"bystander", "culprit"}) End(name, Outcome::kWorkerLost);
  }
  Submit("later", {{"unsuspected"}});
  EXPECT_THAT(Starts(), ElementsAre("bystander", "unsuspected"));
  End("bystander");
  Lose("culprit", 5);
  EXPECT_EQ(JobOf("culprit").state, State::kFailed);
}

TEST(Leases, DoNotRunOutOnAServerThatWorkersCannotReach) {
  const auto attempts_left = [](const Policy& policy) {
    Scheduler scheduler({.settings = {{}},
                         .jobs = {{}},
                         .experiments = {{"e", 1}},
                         .names = {{{"a"}}},
                         .open_attempts = {{.number = 1, .places = {{"instance", "name"}}}}},
                        policy, {});
    scheduler.Dispatch(policy.lease);
    return scheduler.attempts().size();
  };
  EXPECT_EQ(attempts_left({}), 0U);
  EXPECT_EQ(attempts_left({.reachable = false}), 1U);
  EXPECT_EQ(attempts_left({.embedded = true}), 1U);
}

TEST_F(Scheduling, ACorrectedKindMakesOlderResultsStale) {
  Join(1);
  Submit("e", {{"a"}});
  Starts();
  End("a");
  const auto unedited = [](SourcesIndex) { return false; };
  EXPECT_THAT(scheduler_.graph().FindStale({{"kind", 1}}, unedited), ElementsAre(false));
  EXPECT_THAT(scheduler_.graph().FindStale({{"kind", 2}}, unedited), ElementsAre(true));
}

TEST_F(Scheduling, AFailureBlocksAVeryDeepChain) {
  Join(1);
  std::vector<TestJob> chain = Many("c", 100'000);
  for (JobIndex i = 1; i < chain.size(); ++i) chain[i].uses = {{i - 1, "out"}};
  Submit("e", chain);
  Starts();
  End("c0", Outcome::kError);
  EXPECT_EQ(scheduler_.graph().experiments()[0].counts[State::kBlocked], 99'999U);
}

}  // namespace
}  // namespace cairn::core
