#include "server/service/engine/worker_desk.h"

#include <spdlog/spdlog.h>

#include "base/status.h"
#include "proto/workspace/endpoint.h"
#include "server/service/engine/assignment.h"
#include "server/service/ledger/software.h"
#include "server/service/ledger/summaries.h"
#include "server/service/ledger/usage.h"

namespace cairn::server {
namespace {

core::AttemptKey FromMessage(const v1::AttemptKey& key) {
  return {core::JobId::FromHex(key.job_id()).value_or(core::JobId{}), key.number()};
}

core::Time ToTime(double seconds) {
  constexpr double kCentury = 3e9;
  return core::Time(seconds > 0 ? std::llround(std::ceil(std::min(seconds, kCentury) * 1000)) : 0);
}

void Fill(const core::AttemptKey& key, v1::AttemptKey& message) {
  message.set_job_id(key.job.ToHex());
  message.set_number(key.number);
}

db::Output FromMessage(const v1::Output& output, uint32_t length) {
  return {.name = IsPart(output.name()) ? output.name() : spec::NameAtLength(output.name(), length),
          .path = output.path(),
          .json = output.json(),
          .digest = output.digest(),
          .stamp = output.stamp(),
          .size_bytes = static_cast<int64_t>(output.size_bytes()),
          .is_folder = output.is_folder()};
}

db::Ending FromMessage(const v1::Ending& ending) {
  const bool known = v1::Outcome_IsValid(ending.outcome()) && ending.outcome() != 0;
  std::optional<double> gpu_busy_seconds;
  if (ending.has_gpu_busy_seconds()) gpu_busy_seconds = ending.gpu_busy_seconds();
  return {.outcome = known ? static_cast<db::Outcome>(ending.outcome()) : db::Outcome::kError,
          .message = ending.message(),
          .failed_rank = ending.failed_rank(),
          .seconds = ending.seconds(),
          .cpu_seconds = ending.cpu_seconds(),
          .peak_memory_bytes = static_cast<int64_t>(ending.peak_memory_bytes()),
          .gpu_busy_seconds = gpu_busy_seconds};
}

// A worker that cannot find an output may be the one at fault, and its word alone must not have a
// long job done again.
void JudgeLoss(const Ledger& ledger, const core::Attempt& attempt, const v1::Ending& ending,
               core::Report& report) {
  for (const core::Use& use : ledger.graph().job(attempt.record.job).uses) {
    const auto output = ledger.db.FindOutput(use.producer, ledger.graph().text(use.output));
    if (!output || output->removed || output->path != ending.lost_path()) continue;
    std::error_code error;
    const bool gone = !fs::exists(ledger.store.PathOf(output->path), error) && !error;
    if (gone || ending.lost_is_altered()) {
      report.lost = {use.producer, output->name};
      spdlog::warn("{}; {} will run again", ending.message(), DisplayName(ledger, use.producer));
    } else {
      report.ending->outcome = db::Outcome::kLaunchFailed;
      report.ending->message += "; the server sees it, so check that machine's mounts";
    }
    return;
  }
}

void NoteProgress(Ledger& ledger, const db::Attempt& attempt, v1::Progress& progress) {
  Ledger::Live& live = ledger.live[attempt.job];
  if (!progress.unit().empty() && progress.unit() != live.progress.unit()) {
    ledger.db.SetStepUnit(attempt.job, progress.unit());
  }
  if (live.attempt != attempt.number) live = {attempt.number};
  live.progress = std::move(progress);
}

void NoteIdleGpu(Ledger& ledger, const db::Attempt& attempt, core::WorkerId worker,
                 double seconds) {
  Ledger::Live& live = ledger.live[attempt.job];
  if (live.attempt != attempt.number) live = {attempt.number};
  live.idle_gpu_seconds.erase(worker);
  if (seconds > 0) live.idle_gpu_seconds[worker] = seconds;
}

std::set<uint64_t> FingerprintsOf(const v1::Staged& staged) {
  std::set<uint64_t> fingerprints;
  for (const std::string& key : staged.keys()) fingerprints.insert(db::Fingerprint(key));
  return fingerprints;
}

}  // namespace

void WorkerDesk::Receive(Ledger& ledger, const std::shared_ptr<WorkerLink>& link,
                         v1::WorkRequest& message) {
  if (message.has_hello() && !workers_.contains(link.get())) {
    if (const absl::Status refusal = Greet(ledger, link, message.hello()); !refusal.ok()) {
      spdlog::warn("refused a worker: {}", refusal.message());
      link->Close(refusal);
    }
  }
  const auto known = workers_.find(link.get());
  if (known == workers_.end()) return link->Close(absl::UnavailableError("say hello first"));
  const core::WorkerId worker = known->second;
  ledger.scheduler.Renew(worker, ledger.now);
  if (message.leaving()) ledger.scheduler.Drain(worker);
  if (message.has_staged()) ledger.scheduler.NoteStaged(worker, FingerprintsOf(message.staged()));
  for (const v1::Gpu& gpu : message.gpus()) {
    ledger.scheduler.NoteGpu(worker, gpu.id(), gpu.unavailable());
    has_news_ = true;
  }
  for (v1::Report& report : *message.mutable_reports()) TakeReport(ledger, worker, report);
}

absl::Status WorkerDesk::Greet(Ledger& ledger, const std::shared_ptr<WorkerLink>& link,
                               const v1::Hello& hello) {
  const std::string& root = ledger.store.workspace().root().native();
  CAIRN_ASSIGN_OR_RETURN(const std::string identity,
                         ReadSecret(ledger.store.workspace().identity_file()));
  if (hello.workspace_identity() != identity || hello.workspace_path() != root) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the workspace at ", hello.workspace_path(), " on ", hello.host(), " is not the server's ",
        root, "; mount the same file system at the same path on both machines"));
  }
  if (hello.instance().empty() || hello.name().empty()) return Invalid("a worker needs a name");
  const v1::Resources& resources = hello.resources();
  core::WorkerOffer offer = {.instance = hello.instance(),
                             .name = hello.name(),
                             .host = hello.host(),
                             .cpu = resources.cpu(),
                             .memory_bytes = static_cast<int64_t>(resources.memory_bytes()),
                             .labels = {resources.labels().begin(), resources.labels().end()},
                             .embedded = hello.embedded(),
                             .connection = hello.connection(),
                             .allocation = hello.allocation(),
                             .span = ToTime(hello.span_seconds()),
                             .idle_limit = ToTime(hello.idle_seconds())};
  if (hello.has_seconds_left()) offer.deadline = ledger.now + ToTime(hello.seconds_left());
  for (const v1::Gpu& gpu : resources.gpus()) {
    offer.gpus.push_back({gpu.id(), gpu.uuid(), gpu.model(),
                          static_cast<int64_t>(gpu.memory_bytes()), gpu.exclusive(),
                          gpu.unavailable()});
  }
  std::vector<core::AttemptKey> held;
  for (const v1::AttemptKey& key : hello.attempts()) held.push_back(FromMessage(key));
  const core::WorkerId id =
      ledger.scheduler.Join(std::move(offer), held, hello.draining(), ledger.now);
  absl::Status replaced = absl::UnavailableError("replaced by a newer connection");
  if (id == 0) return replaced;
  Drop(id, replaced);
  links_[id] = link;
  workers_[link.get()] = id;
  v1::Welcome& welcome = *outgoing_[id].mutable_welcome();
  welcome.set_lease_seconds(std::chrono::duration<double>(ledger.scheduler.policy().lease).count());
  welcome.set_name(ledger.scheduler.cluster().worker(id).offer.name);
  spdlog::info("worker {} joined with {} cpu and {} GPU", welcome.name(), resources.cpu(),
               resources.gpus_size());
  has_news_ = true;
  return absl::OkStatus();
}

void WorkerDesk::TakeReport(Ledger& ledger, core::WorkerId worker, v1::Report& message) {
  core::Report report = {.key = FromMessage(message.key()),
                         .master_address = message.master_address(),
                         .master_port = message.master_port(),
                         .back_off = message.ending().back_off(),
                         .at_deadline = message.ending().at_deadline()};
  if (message.has_ending()) report.ending = FromMessage(message.ending());
  for (const std::string& gpu : message.ending().faulty_gpus()) report.faulty_gpus.push_back(gpu);
  if (const core::Attempt* attempt = ledger.scheduler.Current(worker, report.key)) {
    const db::Attempt& record = attempt->record;
    for (const v1::Point& point : message.points()) {
      report.points.push_back({point.curve(), point.step(), point.value()});
    }
    for (const v1::Output& output : message.published()) {
      report.published.push_back(FromMessage(output, record.length));
    }
    if (message.has_resume()) {
      report.published.emplace_back(FromMessage(message.resume(), 0)).name = db::kResumeName;
    }
    for (const v1::Output& output : message.outputs()) {
      report.outputs.push_back(FromMessage(output, record.length));
    }
    for (const v1::SourceFile& file : message.sources()) {
      report.sources.push_back({file.path(), file.digest(), file.is_input()});
    }
    if (message.has_progress()) NoteProgress(ledger, record, *message.mutable_progress());
    if (message.has_usage()) NoteUsage(ledger, record, message);
    if (message.has_software()) NoteSoftware(ledger.db, record, message);
    if (message.has_gpu_idle_seconds()) {
      NoteIdleGpu(ledger, record, worker, message.gpu_idle_seconds());
    }
    if (message.has_ending()) ledger.live.erase(record.job);
    if (message.ending().outcome() == v1::OUTCOME_OUTPUT_LOST) {
      JudgeLoss(ledger, *attempt, message.ending(), report);
    } else if (!message.ending().message().empty()) {
      spdlog::info("{}: {}", DisplayName(ledger, record.job), message.ending().message());
    }
    has_news_ = true;
  }
  ledger.scheduler.Receive(worker, std::move(report), ledger.now);
}

void WorkerDesk::Closed(Ledger& ledger, const WorkerLink& link) {
  const auto known = workers_.find(&link);
  if (known == workers_.end()) return;
  const core::WorkerId worker = known->second;
  spdlog::info("worker {} hung up", ledger.scheduler.cluster().worker(worker).offer.name);
  Drop(worker, absl::OkStatus());
  ledger.scheduler.Disconnect(worker, ledger.now);
}

void WorkerDesk::Drop(core::WorkerId worker, const absl::Status& reason) {
  const auto link = links_.find(worker);
  if (link == links_.end()) return;
  link->second->Close(reason);
  workers_.erase(link->second.get());
  links_.erase(link);
  outgoing_.erase(worker);
  has_news_ = true;
}

void WorkerDesk::HangUp(const absl::Status& reason) {
  while (!links_.empty()) Drop(links_.begin()->first, reason);
}

bool WorkerDesk::CarryOut(Ledger& ledger, const std::vector<core::Command>& commands) {
  using Type = core::Command::Type;
  bool gave_events = false;
  for (const core::Command& command : commands) {
    if (command.type == Type::kDismiss) {
      Drop(command.worker, absl::UnavailableError("the lease ran out"));
    }
    // A worker that is not connected learns all of this from the reply to its next hello.
    if (!links_.contains(command.worker)) continue;
    v1::WorkResponse& message = outgoing_[command.worker];
    if (command.type == Type::kStop || command.type == Type::kPreempt) {
      Fill(command.key, *message.add_stop());
    }
    if (command.type == Type::kPreempt) Fill(command.key, *message.add_preempted());
    if (command.type == Type::kAcknowledge) Fill(command.key, *message.add_acknowledged());
    if (command.type == Type::kDropAcknowledgements) message.clear_acknowledged();
    if (command.type == Type::kDrain) message.set_drain(true);
    if (command.type != Type::kStart) continue;
    const core::Attempt* attempt = ledger.scheduler.Current(command.worker, command.key);
    if (attempt == nullptr) continue;
    v1::Assignment& assignment = *message.add_assignments();
    Fill(command.key, *assignment.mutable_key());
    const absl::Status built = attempt->stopping
                                   ? absl::AbortedError("")
                                   : BuildAssignment(ledger, *attempt, command.node, assignment);
    if (built.ok()) continue;
    message.mutable_assignments()->RemoveLast();
    ledger.scheduler.Abandon(command.worker, command.key,
                             absl::IsAborted(built)
                                 ? db::Ending{db::Outcome::kReturned}
                                 : db::Ending{db::Outcome::kError, std::string(built.message())});
    gave_events = true;
  }
  for (auto& [worker, message] : outgoing_) links_.at(worker)->Send(std::move(message));
  outgoing_.clear();
  return gave_events;
}

}  // namespace cairn::server
