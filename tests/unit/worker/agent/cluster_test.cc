// What a worker offers, and what it makes of Slurm's variables.
#include "tests/unit/worker/agent/attempt_fixture.h"
#include "worker/agent/cluster/allocation.h"
#include "worker/agent/cluster/memory_guard.h"
#include "worker/agent/cluster/script_variables.h"
#include "worker/agent/cluster/sentinel.h"
#include "worker/agent/common/assignment.h"
#include "worker/agent/resources.h"

namespace cairn::worker {
namespace {

class InAllocation : public AttemptFixture {
 protected:
  InAllocation() {
    for (const char* name : {"SLURM_MEM_PER_CPU", "SLURM_MEM_PER_GPU", "SLURM_JOB_END_TIME",
                             "SLURM_STEP_ID", "CUDA_VISIBLE_DEVICES"}) {
      SetVariable(name, nullptr);
    }
    SetVariable("SLURM_JOB_ID", "42");
    SetVariable("SLURMD_NODENAME", "n1");
    SetVariable("SLURM_CPUS_PER_TASK", "3");
    SetVariable("SLURM_CPUS_ON_NODE", "4");
    SetVariable("SLURM_MEM_PER_NODE", "500");
  }

  static Options Fitted(Options options = {}) {
    KeepWithinAllocation(options);
    return options;
  }
};

TEST_F(InAllocation, AWorkerOffersWhatWasGrantedUnlessItIsToldOtherwise) {
  const Options options = Fitted();
  EXPECT_EQ(options.name, "n1-42");
  EXPECT_EQ(options.allocation, "42");
  const v1::Resources resources = FindResources(options).value();
  EXPECT_EQ(resources.cpu(), 3U);
  EXPECT_EQ(resources.memory_bytes() >> 20, 500U);
  EXPECT_EQ(resources.gpus_size(), 0);
  EXPECT_EQ(Fitted({.cpus = 1}).cpus, 1U);
  EXPECT_EQ(Fitted({.embedded = true}).allocation, "");
  SetVariable("SLURM_JOB_ID", nullptr);
  EXPECT_EQ(Fitted().cpus, 0U);
}

TEST_F(InAllocation, MemoryMayBeGrantedForEachCpuOrGpu) {
  SetVariable("SLURM_MEM_PER_CPU", "100");
  EXPECT_EQ(GrantedMebibytes(), 300);
  SetVariable("SLURM_MEM_PER_GPU", "1000");
  SetVariable("CUDA_VISIBLE_DEVICES", "0,1");
  EXPECT_EQ(GrantedMebibytes(), 2000);
}

TEST_F(InAllocation, TheScalersWorkerKeepsMemoryForItselfUnlessJobsNeedIt) {
  const auto offered = [&](const char* asked) {
    SetVariable(kAskedMebibytesVariable, asked);
    return Fitted().memory_bytes >> 20;
  };
  EXPECT_EQ(offered("100"), 500 - kWorkersOwnMebibytes);
  EXPECT_EQ(offered("450"), 450);
  EXPECT_EQ(offered("900"), 500);
}

TEST_F(InAllocation, MemoryIsNotGuardedWhereSlurmDoesNotPoll) {
  SetVariable(kMemoryRulesVariable, "UsePss");
  MemoryGuard guard;
  EXPECT_FALSE(guard.Start().joinable());
}

TEST_F(InAllocation, OnlyAWorkerOutsideTheStepsMayMissNotice) {
  EXPECT_TRUE(MayMissNotice(job_));
  SetVariable("SLURM_STEP_ID", "0");
  EXPECT_FALSE(MayMissNotice(job_));
  SetVariable("SLURM_STEP_ID", "4294967290");  // The shell of salloc.
  EXPECT_TRUE(MayMissNotice(job_));
  SetVariable("SLURM_JOB_ID", nullptr);
  EXPECT_FALSE(MayMissNotice(job_));
}

TEST_F(InAllocation, AJobOfAnotherRunHasThatRunsAllocation) {
  SetVariable("SLURM_STEP_ID", "0");
  job_.add_environment("PATH=/bin");
  EXPECT_EQ(AllocationOf(job_), "");
  job_.add_environment("SLURM_JOB_ID=42");
  EXPECT_FALSE(MayMissNotice(job_));
  job_.set_environment(1, "SLURM_JOB_ID=43");
  EXPECT_TRUE(MayMissNotice(job_));
  EXPECT_THAT(StepMarkFile(store_, job_).native(), testing::EndsWith(".43.srun"));
}

TEST_F(InAllocation, ItIsLateOnlyInTheLastQuarterOfAKnownTime) {
  const auto is_late = [&](int64_t seconds_gone, int64_t seconds_left) {
    const int64_t now = std::time(nullptr);
    SetVariable("SLURM_JOB_START_TIME", std::to_string(now - seconds_gone).c_str());
    SetVariable("SLURM_JOB_END_TIME", std::to_string(now + seconds_left).c_str());
    return IsLateInAllocation();
  };
  EXPECT_FALSE(is_late(7000, 3000));
  EXPECT_TRUE(is_late(8000, 2000));
  SetVariable("SLURM_JOB_START_TIME", nullptr);
  EXPECT_FALSE(IsLateInAllocation());
}

}  // namespace
}  // namespace cairn::worker
