#include "worker/toolkit/job/job.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "tests/unit/worker/toolkit/data/text_files.h"

namespace cairn::job {
namespace {

using ::testing::HasSubstr;

using JobTest = TextFiles;

TEST_F(JobTest, AValueThatIsNoFiniteNumberIsAnError) {
  absl::StatusOr<Job> job = Job::Open(
      Written(R"({"format": 1, "kind": "command", "params": {"run": ["true"]}})", "job.json"));
  ASSERT_TRUE(job.ok()) << job.status();
  for (const double value : {NAN, INFINITY, -INFINITY})
    EXPECT_THAT(job->ReportValue("wer", value).message(), HasSubstr("'wer' came out as"));
  EXPECT_TRUE(job->ReportValue("wer", 1e308).ok());
}

}  // namespace
}  // namespace cairn::job
