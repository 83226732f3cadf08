// A scheduler with helpers to feed it, for the tests of its choices.
#pragma once

#include <gmock/gmock.h>

#include "server/core/scheduler.h"
#include "storage/files/digest.h"

namespace cairn::core {

class Scheduling : public testing::Test {
 protected:
  struct TestJob {
    std::string name;
    Settings settings;
    std::vector<db::Use> uses;
    uint32_t length = 0;
  };

  static JobId IdOf(const std::string& name) { return *JobId::FromHex(DigestOf(name)); }
  JobIndex IndexOf(const std::string& name) const {
    return *scheduler_.graph().FindJob(IdOf(name));
  }
  const Job& JobOf(const std::string& name) const { return scheduler_.graph().job(IndexOf(name)); }

  static std::vector<TestJob> Many(const std::string& prefix, int count,
                                   const Settings& settings = {}) {
    std::vector<TestJob> jobs;
    jobs.reserve(count);
    for (int i = 0; i < count; ++i) jobs.push_back({prefix + std::to_string(i), settings});
    return jobs;
  }

  void Submit(const std::string& experiment, const std::vector<TestJob>& jobs,
              std::string request = "") {
    uint32_t next = 0;
    Submission submission = {.name = experiment, .request_id = std::move(request)};
    for (const TestJob& job : jobs) submission.settings.push_back(job.settings);
    submission.job_count = jobs.size();
    submission.next_job = [&]() -> Submission::Entry {
      const TestJob& job = jobs[next];
      names_[IdOf(job.name).ToHex()] = job.name;
      return {job.name, {IdOf(job.name), "kind", job.settings.nodes, job.uses}, next++, job.length};
    };
    scheduler_.Submit(std::move(submission));
  }

  WorkerId Join(uint32_t cpu, std::vector<Gpu> gpus = {}) {
    const std::string name = std::to_string(scheduler_.cluster().workers().size());
    return scheduler_.Join({name, name, "", cpu, 1000, std::move(gpus)}, {}, false, {});
  }

  // The names of the jobs that start now.
  std::vector<std::string> Starts() {
    scheduler_.Dispatch(now_);
    std::vector<std::string> names;
    for (const Command& command : scheduler_.TakeEffects().commands) {
      if (command.type == Command::Type::kStart)
        names.push_back(names_.at(command.key.job.ToHex()));
    }
    return names;
  }

  void End(const std::string& name, Outcome outcome = Outcome::kSucceeded,
           const std::string& output = "") {
    const Attempt attempt = scheduler_.attempts().at(IndexOf(name));
    Report report = {.key = {IdOf(name), attempt.record.number},
                     .ending = db::Ending{.outcome = outcome, .seconds = 60}};
    if (outcome == Outcome::kGpuFault) report.faulty_gpus = attempt.record.places[0].gpus;
    if (!output.empty()) report.outputs.push_back({.name = output, .digest = DigestOf(output)});
    scheduler_.Receive(attempt.nodes[0].worker, report, now_);
  }

  const Attempt& AttemptOf(const std::string& name) const {
    return scheduler_.attempts().at(IndexOf(name));
  }
  WorkerId WorkerOf(const std::string& name) const { return AttemptOf(name).nodes[0].worker; }
  std::string GpuOf(const std::string& name) const {
    return AttemptOf(name).record.places[0].gpus.at(0);
  }

  Time now_{};
  Scheduler scheduler_{{}, {.revisions = {{"kind", 1}}}, {}};
  std::map<std::string, std::string> names_;
};

}  // namespace cairn::core
