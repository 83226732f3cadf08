#include "worker/agent/common/mailbox.h"

#include <gmock/gmock.h>

#include <map>
#include <random>
#include <set>

namespace cairn::worker {
namespace {

// The number tells one attempt's reports apart.
v1::Report NumberedReport(const Key& key, uint32_t number, bool is_last = false) {
  v1::Report report;
  report.mutable_key()->set_job_id(key.first);
  report.mutable_key()->set_number(key.second);
  report.set_master_port(number);
  if (is_last) report.mutable_ending()->set_outcome(v1::OUTCOME_SUCCEEDED);
  return report;
}

// The deadline has passed already, so this does not wait.
v1::WorkRequest CollectAtOnce(Mailbox& mailbox) {
  v1::WorkRequest message;
  mailbox.Collect(Clock::time_point(), message);
  return message;
}

TEST(Mailbox, HoldsAnAttemptUntilItsEndingIsAcknowledged) {
  Mailbox mailbox;
  const Key key("a", 1);
  ASSERT_TRUE(mailbox.Open(key));
  EXPECT_FALSE(mailbox.Open(key));
  mailbox.Post(NumberedReport(key, 0, /*is_last=*/true));
  mailbox.Acknowledge(key);  // Nothing has been sent, so this cannot be meant for the ending.
  EXPECT_FALSE(mailbox.IsAcknowledged(key));
  EXPECT_EQ(CollectAtOnce(mailbox).reports_size(), 1);
  EXPECT_FALSE(mailbox.IsEmpty());
  mailbox.Acknowledge(key);
  EXPECT_TRUE(mailbox.IsEmpty());
  EXPECT_TRUE(mailbox.Open(key));
}

TEST(Mailbox, LosesAndReordersNoReportWhileConnectionsBreak) {
  constexpr uint32_t kAttempts = 4;
  constexpr uint32_t kReportsOfEach = 6;
  for (unsigned seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    std::mt19937 random(seed);
    Mailbox mailbox;
    std::map<Key, uint32_t> posted;
    std::map<Key, uint32_t> acknowledged;
    std::set<Key> on_the_way;
    for (uint32_t number = 0; number < kAttempts; ++number) mailbox.Open({"job", number});

    for (int step = 0; step < 100'000 && !mailbox.IsEmpty(); ++step) {
      const Key key("job", random() % kAttempts);
      const auto action = random() % 10;
      if (action < 3 && posted[key] < kReportsOfEach) {
        const uint32_t number = posted[key]++;
        mailbox.Post(NumberedReport(key, number, /*is_last=*/number + 1 == kReportsOfEach));
      } else if (action < 6) {
        const v1::WorkRequest message = CollectAtOnce(mailbox);
        for (const v1::Report& report : message.reports()) {
          ASSERT_TRUE(on_the_way.insert(KeyOf(report.key())).second);
          ASSERT_EQ(report.master_port(), acknowledged[KeyOf(report.key())]);
        }
      } else if (action < 9) {
        acknowledged[key] += on_the_way.erase(key);
        mailbox.Acknowledge(key);
      } else {
        on_the_way.clear();
        v1::Hello hello;
        mailbox.Reopen(hello);
        std::set<Key> held;
        for (const v1::AttemptKey& listed : hello.attempts()) held.insert(KeyOf(listed));
        ASSERT_EQ(held.contains(key), acknowledged[key] < kReportsOfEach);
      }
    }
    ASSERT_TRUE(mailbox.IsEmpty());
    for (uint32_t number = 0; number < kAttempts; ++number) {
      EXPECT_EQ(acknowledged[Key("job", number)], kReportsOfEach);
    }
  }
}

}  // namespace
}  // namespace cairn::worker
