// The messages that need GPUs or hours to come about. tests/e2e/server/test_notifications.py has
// the rest.
#include "server/service/notify/observer.h"

#include <gmock/gmock.h>

#include "storage/db/outbox.h"
#include "storage/files/digest.h"

namespace cairn::notify {
namespace {

using server::Ledger;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr double kHour = 3600;

absl::StatusOr<Settings> WithACommand(const Workspace&) { return Settings{.command = {"true"}}; }

// Does what the engine does, with a real scheduler and database, and a clock that the test sets.
class Observing : public testing::Test {
 protected:
  Observing() { Restart(); }

  void Restart() { observer_ = std::make_unique<Observer>(WithACommand); }

  void Submit(int jobs) {
    worker_ = scheduler_.Join({.instance = "w", .name = "w", .cpu = 100}, {}, false, {});
    core::Submission submission = {.name = "e", .settings = {{}}};
    submission.job_count = jobs;
    submission.next_job = [next = 0]() mutable -> core::Submission::Entry {
      const std::string name = "job" + std::to_string(next++);
      return {name, {.id = *core::JobId::FromHex(DigestOf(name)), .kind = "kind", .recipe = "{}"}};
    };
    observer_->StatesMayHaveChanged(ledger_);
    scheduler_.Submit(std::move(submission));
    observer_->ClientHasWritten(ledger_);
    ASSERT_THAT(Told(), IsEmpty());
  }

  void End(core::JobIndex job, db::Outcome outcome) {
    const uint32_t attempt = scheduler_.attempts().at(job).record.number;
    scheduler_.Receive(worker_,
                       {.key = {scheduler_.graph().job(job).id, attempt},
                        .ending = db::Ending{.outcome = outcome, .message = "why", .seconds = 60}},
                       {});
  }

  void Idle(core::JobIndex job) {
    live_[job] = {.attempt = scheduler_.attempts().at(job).record.number,
                  .idle_gpu_seconds = {{worker_, 900}}};
  }

  // The new messages, after so many seconds more.
  std::vector<std::string> Told(double later = 0) {
    ledger_.unix_seconds += later;
    scheduler_.Dispatch({});
    core::Effects effects = scheduler_.TakeEffects();
    for (const db::Change& change : effects.changes) {
      const auto* update = std::get_if<db::UpdateAttempt>(&change);
      if (update != nullptr && !update->attempt.open) observer_->AttemptEnded(update->attempt);
    }
    database_->Apply(std::move(effects.changes), ledger_.unix_seconds);
    observer_->StatesMayHaveChanged(ledger_);
    observer_->LookForStalls(ledger_, {});
    EXPECT_EQ(database_->Commit(), absl::OkStatus());
    std::vector<std::string> texts;
    for (const db::OutboxEntry& entry : db::ReadOutbox(*database_, last_number_)) {
      const Message message = *ParseMessage(entry.json);
      texts.push_back(message.event + ": " + message.subject + "\n" + message.body);
      last_number_ = entry.number;
    }
    return texts;
  }

  const server::Store store_{Workspace("/workspace")};
  std::unique_ptr<db::Database> database_ = *db::Database::Open(":memory:");
  core::Scheduler scheduler_{*database_->Load(), {}, {}};
  std::map<core::JobIndex, Ledger::Live> live_;
  const std::string alarm_;
  Ledger ledger_{store_, *database_, scheduler_, live_, alarm_, {}, 1e9};
  std::unique_ptr<Observer> observer_;
  core::WorkerId worker_ = 0;
  int64_t last_number_ = 0;
};

TEST_F(Observing, AnIdleGpuIsToldOfOnceForEachAttempt) {
  Submit(3);
  Idle(0);
  EXPECT_THAT(Told(), ElementsAre(AllOf(HasSubstr("stalled: e may have stalled"),
                                        HasSubstr("job0: for at least 15m"),
                                        HasSubstr("cairn cancel e/job0"))));
  Restart();
  Idle(1);
  Idle(2);
  EXPECT_THAT(Told(kHour - 1), IsEmpty());
  EXPECT_THAT(Told(1), ElementsAre(HasSubstr("a GPU sits idle in 2 jobs")));
  EXPECT_THAT(Told(100 * kHour), IsEmpty());
  End(0, db::Outcome::kPreempted);
  EXPECT_THAT(Told(), IsEmpty());
  Idle(0);
  EXPECT_THAT(Told(), ElementsAre(HasSubstr("a GPU sits idle in 1 job")));
}

TEST_F(Observing, AStallIsToldOfUnlessItIsTheJobsFailure) {
  Submit(1);
  End(0, db::Outcome::kStalled);
  EXPECT_THAT(Told(), ElementsAre(AllOf(HasSubstr("a gang made no progress"),
                                        HasSubstr("job0: why"), HasSubstr("--attempt 1 e/job0"))));
  End(0, db::Outcome::kStalled);
  EXPECT_THAT(Told(2 * kHour), ElementsAre(HasSubstr("--attempt 2 e/job0")));
  End(0, db::Outcome::kStalled);
  EXPECT_THAT(Told(4 * kHour), ElementsAre(HasSubstr("failed: e has failed after 6h00m")));
}

TEST_F(Observing, ASweepThatKeepsFailingIsToldOfEverMoreRarely) {
  Submit(100);
  std::vector<int> hours;
  for (int hour = 0; hour < 50; ++hour) {
    End(hour, db::Outcome::kError);
    if (!Told(kHour).empty()) hours.push_back(hour);
    if (hour % 5 == 0) Restart();
  }
  EXPECT_THAT(hours, ElementsAre(0, 1, 3, 7, 15, 31, 47));
}

}  // namespace
}  // namespace cairn::notify
