#include <chrono>
#include <random>

#include "tests/unit/worker/agent/attempt_fixture.h"
#include "worker/agent/stalls/stall_watch.h"

namespace cairn::worker {
namespace {

// A gang of two nodes with one rank each, which has stalled after 20 s. Time only seems to pass.
class Stalls : public AttemptFixture {
 protected:
  Stalls() {
    job_.set_ranks(2);
    job_.mutable_needs()->set_nodes(2);
    job_.set_stall_seconds(20);
    for (const uint32_t rank : {0U, 1U}) AppendTo(FilesOfRank(rank).job_file(), "{}");
  }

  // A look stops at the first sign of progress, so a new watch takes three to learn the state of
  // the logs, the folders and the other nodes. The one returned has, and has just seen progress.
  StallWatch WatchNode(uint32_t node) {
    constexpr pid_t kNoProcess = 5'000'000;
    job_.set_node(node);
    StallWatch watch(store_, job_, kNoProcess, now_);
    for (int look = 0; look < 3; ++look) HasStalledAfter(watch, 1);
    AppendTo(FilesOfRank(node).log(), "x");
    HasStalledAfter(watch, 1);
    return watch;
  }

  bool HasStalledAfter(StallWatch& watch, int seconds) {
    now_ += std::chrono::seconds(seconds);
    const std::optional<v1::Ending> ending = watch.Look(now_);
    return ending && ending->outcome() == v1::OUTCOME_STALLED;
  }

  StallWatch::Time now_;
};

TEST_F(Stalls, AGangHasStalledExactlyWhenNothingWasWrittenForTheLimit) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    std::mt19937 random(seed);
    const AttemptPaths own = FilesOfRank(0);
    const std::vector<fs::path> signs = {own.log(), own.events(), own.work() / "deep/file",
                                         FilesOfRank(1).job_file()};
    StallWatch watch = WatchNode(0);
    for (int quiet_seconds = 0; quiet_seconds < 20;) {
      ++quiet_seconds;
      if (random() % 10 == 0) {
        AppendTo(signs[random() % signs.size()], "x");
        quiet_seconds = 0;
      }
      ASSERT_EQ(HasStalledAfter(watch, 1), quiet_seconds == 20);
    }
  }
}

TEST_F(Stalls, TheTimeForWhichTheWorkerWasSuspendedHardlyCounts) {
  StallWatch watch = WatchNode(0);
  EXPECT_FALSE(HasStalledAfter(watch, 3600));
}

TEST_F(Stalls, ANodeThatHasNotStartedYetIsWaitedFor) {
  fs::remove(FilesOfRank(1).job_file());
  StallWatch watch = WatchNode(0);
  for (int second = 0; second < 50; ++second) ASSERT_FALSE(HasStalledAfter(watch, 1));
}

TEST_F(Stalls, ANodeTellsTheOthersOfItsProgress) {
  StallWatch watch = WatchNode(1);
  const fs::path sign = FilesOfRank(1).job_file();
  const fs::file_time_type long_ago = fs::last_write_time(sign) - std::chrono::hours(1);
  fs::last_write_time(sign, long_ago);
  HasStalledAfter(watch, 1);
  EXPECT_TRUE(fs::last_write_time(sign) == long_ago);
  AppendTo(FilesOfRank(1).log(), "x");
  HasStalledAfter(watch, 1);
  EXPECT_TRUE(fs::last_write_time(sign) > long_ago);
}

}  // namespace
}  // namespace cairn::worker
