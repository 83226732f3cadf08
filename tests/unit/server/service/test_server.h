// A real engine with its database and store, called as the gRPC services call it, and a worker that
// makes each job's outputs without running anything.
#pragma once

#include <google/protobuf/text_format.h>

#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/substitute.h"
#include "proto/workspace/endpoint.h"
#include "server/service/calls/calls.h"
#include "server/service/engine/engine.h"
#include "storage/files/random_hex.h"
#include "tests/unit/server/service/faulty_disk.h"

namespace cairn::server {

// The experiment "e". Its job `make` reads the file `data`, has `tool.sh` as its code and makes the
// file `out`. Its job `use` reads that, and reports the value `score`.
struct TwoJobs {
  std::string make_runs = "make";
  std::string more_of_make;  // Further fields of its v1::JobSpec.

  v1::Experiment In(const fs::path& project) const {
    constexpr std::string_view kText = R"(
      name: "e"
      inputs { name: "data" path: "$0/data" }
      jobs {
        name: "make" kind: "command" code: "$0/tool.sh" $2
        params {
          fields { name: "run" value { text: "$1" } }
          fields { name: "env" value { map { fields { name: "DATA" value { input: "data" } } } } }
          fields { name: "outputs" value { map { fields { name: "out" value { text: "out" } } } } }
        }
      }
      jobs {
        name: "use" kind: "command"
        params {
          fields { name: "run" value { text: "use" } }
          fields {
            name: "env"
            value { map { fields { name: "IN" value { output { job: "make" output: "out" } } } } }
          }
          fields { name: "values" value { list { items { text: "score" } } } }
        }
      })";
    v1::Experiment experiment;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(
        absl::Substitute(kText, project.native(), make_runs, more_of_make), &experiment));
    return experiment;
  }
};

class TestServer {
 public:
  // The workspace is `project`/.cairn. A project that is new gets the files of TwoJobs.
  explicit TestServer(const fs::path& project, Disk& disk = Disk::Real()) : project_(project) {
    const Workspace workspace(project / ".cairn");
    if (!fs::exists(workspace.root())) {
      PutText(project / "data", "data");
      PutText(project / "tool.sh", "tool");
    }
    EXPECT_EQ(workspace.Create(), absl::OkStatus());
    lock_ = WorkspaceLock::Take(workspace, Role::kDatabase, /*wait=*/false).value();
    engine_ = Engine::Start(Store(workspace, disk), *lock_, {}).value();
  }

  Engine& engine() { return *engine_; }

  absl::Status Submit(const TwoJobs& jobs = {}) {
    bool is_sent = false;
    v1::SubmitResponse response;
    return server::Submit(
        *engine_, [&](v1::SubmitRequest& request) { return SendOnce(jobs, request, is_sent); },
        response);
  }

  v1::PlanResponse Plan(const TwoJobs& jobs) {
    bool is_sent = false;
    v1::PlanResponse plan;
    const auto send = [&](const v1::PlanResponse& reply) {
      plan.MergeFrom(reply);
      return true;
    };
    const auto cancelled = [] { return false; };
    const absl::Status status = server::Plan(
        *engine_, [&](v1::PlanRequest& request) { return SendOnce(jobs, request, is_sent); },
        {send, cancelled});
    EXPECT_EQ(status, absl::OkStatus());
    return plan;
  }

  // Returns once the engine has dealt with all that came before, and the derived files are written.
  size_t CountJobs() {
    size_t count = 0;
    const absl::Status status = engine_->Read([&](Ledger& ledger) {
      count = ledger.graph().job_count();
      return absl::OkStatus();
    });
    EXPECT_EQ(status, absl::OkStatus());
    engine_->derived_files().Flush();
    return count;
  }

  // A worker joins, runs jobs until it gets no more, and leaves. Each of their files and values is
  // `number`. Returns how many jobs it ran.
  int RunJobs(const std::string& number) {
    const auto link = std::make_shared<Inbox>();
    engine_->Deliver(link, Hello());
    int count = 0;
    while (true) {
      CountJobs();
      const std::vector<v1::Assignment> jobs = link->Take();
      if (jobs.empty()) break;
      for (const v1::Assignment& job : jobs) engine_->Deliver(link, Success(job, number));
      count += static_cast<int>(jobs.size());
    }
    engine_->Deliver(link, nullptr);
    CountJobs();
    return count;
  }

 private:
  class Inbox final : public WorkerLink {
   public:
    void Send(v1::WorkResponse message) override {
      const std::lock_guard lock(mutex_);
      jobs_.insert(jobs_.end(), message.assignments().begin(), message.assignments().end());
    }
    void Close(const absl::Status& reason) override { EXPECT_EQ(reason, absl::OkStatus()); }

    std::vector<v1::Assignment> Take() {
      const std::lock_guard lock(mutex_);
      return std::exchange(jobs_, {});
    }

   private:
    std::mutex mutex_;
    std::vector<v1::Assignment> jobs_;
  };

  template <typename Request>
  absl::StatusOr<bool> SendOnce(const TwoJobs& jobs, Request& request, bool& is_sent) const {
    if (std::exchange(is_sent, true)) return false;
    *request.mutable_experiment() = jobs.In(project_);
    return true;
  }

  std::unique_ptr<v1::WorkRequest> Hello() const {
    auto message = std::make_unique<v1::WorkRequest>();
    v1::Hello& hello = *message->mutable_hello();
    hello.set_instance(RandomHex(8));
    hello.set_name("worker");
    hello.set_workspace_path(engine_->workspace().root().native());
    hello.set_workspace_identity(ReadSecret(engine_->workspace().identity_file()).value());
    hello.mutable_resources()->set_cpu(1);
    return message;
  }

  std::unique_ptr<v1::WorkRequest> Success(const v1::Assignment& job,
                                           const std::string& number) const {
    auto message = std::make_unique<v1::WorkRequest>();
    v1::Report& report = *message->add_reports();
    *report.mutable_key() = job.key();
    report.mutable_ending()->set_outcome(v1::OUTCOME_SUCCEEDED);
    report.mutable_ending()->set_seconds(1);
    for (const v1::ExpectedOutput& expected : job.outputs()) {
      v1::Output& output = *report.add_outputs();
      output.set_name(expected.name());
      output.set_digest(DigestOf(number));
      if (expected.path().empty()) {
        output.set_json(number);
        continue;
      }
      const AttemptPaths paths(job.key().job_id(), job.key().number());
      output.set_path((paths.work() / expected.path()).native());
      PutText(engine_->store().PathOf(output.path()), number);
    }
    return message;
  }

  const fs::path project_;
  std::unique_ptr<WorkspaceLock> lock_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace cairn::server
