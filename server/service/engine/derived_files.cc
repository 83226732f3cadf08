#include "server/service/engine/derived_files.h"

#include <spdlog/spdlog.h>

#include <cmath>
#include <map>

#include "absl/time/time.h"
#include "base/status.h"
#include "server/service/ledger/summaries.h"
#include "storage/db/software.h"

namespace cairn::server {
namespace {

// What the ledger knows of one job. It is a copy, so that the engine can go on while the job's
// files are written. Whatever takes time, such as parsing the recipe, is left to the writing
// thread.
struct JobFacts {
  struct Name {
    std::string experiment;
    std::string text;
    uint32_t length;
    bool done;
  };

  std::string id;
  std::string recipe;
  db::JobHistory history;
  db::Sources sources;
  std::vector<Name> names;
  std::vector<Provenance::Use> uses;
  std::vector<db::Attempt> attempts;
  std::vector<db::Output> outputs;
  std::map<uint32_t, std::string> software;  // By attempt.
};

JobFacts GatherFacts(const Ledger& ledger, core::JobIndex index) {
  const core::Graph& graph = ledger.graph();
  const core::Job& job = graph.job(index);
  JobFacts facts = {.id = job.id.ToHex(),
                    .recipe = ledger.db.Recipe(index),
                    .history = job.history(),
                    .sources = graph.sources(job.history().sources),
                    .attempts = ledger.db.Attempts(index),
                    .outputs = ledger.db.Outputs(index),
                    .software = db::ReadSoftware(ledger.db, index)};
  for (const core::NameRef ref : job.names) {
    const db::JobName& name = graph.name(ref);
    facts.names.push_back({graph.experiments()[ref.experiment].record.name, name.text, name.length,
                           job.HasFinished(name.length)});
  }
  if (job.uses.empty()) return facts;
  for (const core::Use& use : job.uses) {
    facts.uses.push_back({graph.job(use.producer).id.ToHex(), ShortName(ledger, use.producer),
                          graph.text(use.output)});
  }
  for (db::Consumed& consumed : ledger.db.ConsumedBy(index, job.history().result_attempt)) {
    if (consumed.use < facts.uses.size())
      facts.uses[consumed.use].digest = std::move(consumed.digest);
  }
  return facts;
}

Provenance::Attempt ProvenanceOfAttempt(const db::Attempt& attempt, const JobFacts& job) {
  const absl::Time started = absl::FromUnixSeconds(std::llround(attempt.started_unix_seconds));
  Provenance::Attempt entry = {
      .number = attempt.number,
      .outcome = OutcomeText(attempt.ending.outcome),
      .started = absl::FormatTime(absl::RFC3339_sec, started, absl::UTCTimeZone()),
      .seconds = attempt.ending.seconds,
      .code = attempt.code};
  for (const db::Place& place : attempt.places) entry.workers.push_back(place.worker_name);
  if (const auto software = job.software.find(attempt.number); software != job.software.end()) {
    entry.software = nlohmann::json::parse(software->second, nullptr, /*allow_exceptions=*/false);
  }
  return entry;
}

absl::Status WriteProvenanceOf(const Store& store, const JobFacts& job) {
  CAIRN_ASSIGN_OR_RETURN(const spec::Recipe recipe, spec::Recipe::Parse(job.recipe));
  const db::JobHistory& history = job.history;
  Provenance record = {.id = job.id,
                       .kind = recipe.kind->name,
                       .canonical_form = recipe.CanonicalForm(),
                       .revision = history.revision,
                       .finished = history.finished,
                       .last_attempt = history.last_attempt,
                       .result_attempt = history.result_attempt,
                       .mixed = history.mixed,
                       .basis = history.basis,
                       .superseded = history.superseded,
                       .accepted = history.accepted,
                       .sources = job.sources,
                       .uses = job.uses,
                       .outputs = job.outputs};
  if (history.discarded_through > 0) record.discarded_through = history.discarded_through;
  std::map<std::string_view, std::string_view> name_by_id;
  for (const Provenance::Use& use : job.uses) name_by_id[use.job_id] = use.job_name;
  record.params =
      recipe.ReadableParams([&](const std::string& id) { return std::string(name_by_id[id]); });
  for (const spec::RecipeInput& input : recipe.inputs) {
    record.inputs[input.path] = {input.id, input.digest};
  }
  for (const JobFacts::Name& name : job.names) {
    record.names.push_back(name.experiment + "/" + name.text);
  }
  for (const db::Attempt& attempt : job.attempts) {
    record.attempts.push_back(ProvenanceOfAttempt(attempt, job));
  }
  return store.WriteProvenance(std::move(record));
}

absl::Status WriteFilesOf(const Store& store, const JobFacts& job) {
  // This comes first since it needs no room: even on a full disk, results/ must stop showing a
  // result that has been discarded.
  for (const JobFacts::Name& name : job.names) {
    if (!name.done) store.HideResult(name.experiment, name.text);
  }
  if (job.history.last_attempt > 0) CAIRN_RETURN_IF_ERROR(WriteProvenanceOf(store, job));
  for (const JobFacts::Name& name : job.names) {
    if (!name.done) continue;
    std::vector<const db::Output*> shown;
    for (const db::Output& output : job.outputs) {
      if (!output.removed && IsAtLength(output, name.length)) shown.push_back(&output);
    }
    CAIRN_RETURN_IF_ERROR(store.ShowResult(name.experiment, name.text, job.id, shown));
  }
  return absl::OkStatus();
}

}  // namespace

DerivedFiles::DerivedFiles(const Store& store)
    : store_(store), thread_(&DerivedFiles::Loop, this) {}

DerivedFiles::~DerivedFiles() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void DerivedFiles::Update(const Ledger& ledger, const std::vector<core::JobIndex>& jobs,
                          uint64_t serial) {
  std::vector<JobFacts> facts;
  facts.reserve(jobs.size());
  for (const core::JobIndex job : jobs) facts.push_back(GatherFacts(ledger, job));
  Queue([this, facts = std::move(facts), serial] {
    absl::Status status;
    for (const JobFacts& job : facts) status.Update(WriteFilesOf(store_, job));
    if (status.ok() && !failed_ && serial > 0) done_serial_ = serial;
    return status;
  });
}

void DerivedFiles::RemoveResults(const std::string& experiment) {
  Queue([this, experiment] {
    store_.ReleaseInputs(experiment);
    store_.RemoveResults(experiment);
    return absl::OkStatus();
  });
}

void DerivedFiles::RemoveResults(const std::string& experiment, std::vector<std::string> names) {
  Queue([this, experiment, names = std::move(names)] {
    store_.RemoveResults(experiment, names);
    return absl::OkStatus();
  });
}

void DerivedFiles::Queue(std::function<absl::Status()> work) {
  {
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(work));
    ++queued_;
  }
  changed_.notify_all();
}

void DerivedFiles::Flush() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this, target = queued_] { return finished_ >= target; });
}

void DerivedFiles::Loop() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    if (queue_.empty()) return;
    const std::function<absl::Status()> work = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    if (const absl::Status status = work(); !status.ok() && !std::exchange(failed_, true)) {
      spdlog::error("results/ is behind until the next submit: {}", status.message());
    }
    lock.lock();
    ++finished_;
    changed_.notify_all();
  }
}

}  // namespace cairn::server
