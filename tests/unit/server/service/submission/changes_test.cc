// What `plan` says of a job that differs from the one that was submitted before.
#include <gmock/gmock.h>

#include "tests/unit/server/service/test_server.h"

namespace cairn::server {
namespace {

class Changes : public testing::Test {
 protected:
  // Why each job of the plan is new.
  std::vector<std::string> Details(const TwoJobs& jobs) {
    const v1::PlanResponse plan = server_.Plan(jobs);
    std::vector<std::string> details;
    details.reserve(plan.jobs_size());
    for (const v1::JobSummary& job : plan.jobs()) details.push_back(job.detail());
    return details;
  }

  const Scratch project_;
  TestServer server_{project_.path()};
};

TEST_F(Changes, AParameterIsShownWithBothValuesAndItsConsumerNamesTheNewJob) {
  ASSERT_EQ(server_.Submit(), absl::OkStatus());
  EXPECT_THAT(Details({.make_runs = "other"}),
              testing::ElementsAre(R"(with.run: "make" -> "other")",
                                   "with.env.IN: $make.out is another job now"));
}

TEST_F(Changes, AnInputIsToldOfWithoutItsDigests) {
  ASSERT_EQ(server_.Submit(), absl::OkStatus());
  PutText(project_.path() / "data", "other data");
  EXPECT_EQ(Details({.more_of_make = R"(salt: "s")"}).at(0),
            R"(salt: unset -> "s"; with.env.DATA: the input's content changed)");
}

TEST_F(Changes, TextThatReadsLikeAnInputIsStillText) {
  ASSERT_EQ(server_.Submit({.make_runs = "input with content a"}), absl::OkStatus());
  EXPECT_EQ(Details({.make_runs = "input with content b"}).at(0),
            R"(with.run: "input with content a" -> "input with content b")");
}

TEST_F(Changes, CodeUnderAVersionGetsANoteAndNoNewJob) {
  const TwoJobs versioned = {.more_of_make = "version: 1"};
  ASSERT_EQ(server_.Submit(versioned), absl::OkStatus());
  ASSERT_EQ(server_.RunJobs("1"), 2);
  PutText(project_.path() / "tool.sh", "another tool");
  const v1::PlanResponse plan = server_.Plan(versioned);
  EXPECT_EQ(plan.jobs(0).state(), v1::JOB_STATE_DONE);
  EXPECT_THAT(plan.notes(),
              testing::ElementsAre("the code of make has changed but its version has not: its "
                                   "result stays; raise `version` for a new job"));
}

}  // namespace
}  // namespace cairn::server
