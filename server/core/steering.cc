// What users ask of the scheduler: submitting, retrying, cancelling and the like.
#include <algorithm>
#include <set>

#include "absl/container/flat_hash_set.h"
#include "base/text.h"
#include "server/core/scheduler.h"

namespace cairn::core {

// Adds the submission's jobs that the graph lacks, and returns the names of all its jobs.
std::vector<db::JobName> Scheduler::AddJobs(Submission& submission) {
  constexpr size_t kJobsInOneChange = 4096;
  std::vector<SettingsIndex> settings;
  settings.reserve(submission.settings.size());
  for (const Settings& given : submission.settings) settings.push_back(graph_.Intern(given));
  std::vector<db::JobName> names;
  names.reserve(submission.job_count);
  graph_.Reserve(submission.job_count);
  while (names.size() < submission.job_count) {
    Submission::Entry entry = submission.next_job();
    std::optional<JobIndex> job = graph_.FindJob(entry.job.id);
    if (!job) {
      for (db::Use& use : entry.job.uses) use.producer = names[use.producer].job;
      job = graph_.AddJob(std::move(entry.job));
    } else if (graph_.job(*job).recipe_fingerprint != entry.job.recipe_fingerprint) {
      graph_.SetRecipe(*job, std::move(entry.job.recipe), entry.job.recipe_fingerprint);
    }
    Revive(*job);
    names.push_back({std::move(entry.name), *job, settings[entry.settings], entry.length});
    if (submission.take_changes && names.size() % kJobsInOneChange == 0) {
      submission.take_changes(graph_.TakeChanges());
    }
  }
  return names;
}

SubmitResult Scheduler::Submit(Submission submission, const std::string& keep_earlier_as) {
  const std::optional<ExperimentIndex> earlier = graph_.FindExperiment(submission.name);
  std::vector<JobIndex> unfinished;
  std::vector<JobIndex> wanted_and_running;
  if (earlier) {
    const Experiment& experiment = graph_.experiments()[*earlier];
    if (!submission.request_id.empty() && submission.request_id == experiment.record.request_id) {
      if (policy_.embedded) environments_[*earlier] = std::move(submission.environment);
      graph_.Wake(*earlier);
      Settle();
      return {*earlier};
    }
    for (const db::JobName& name : experiment.names) {
      const State state = graph_.job(name.job).state;
      if (state == State::kWaiting || state == State::kReady || state == State::kRunning) {
        unfinished.push_back(name.job);
      }
      if (state == State::kRunning && IsWanted(name.job)) wanted_and_running.push_back(name.job);
    }
  }
  if (earlier && !keep_earlier_as.empty()) {
    const Experiment& experiment = graph_.experiments()[*earlier];
    graph_.Submit({.name = keep_earlier_as, .origin = experiment.record.origin}, experiment.names,
                  /*wake=*/!experiment.asleep);
  }
  std::vector<db::JobName> names = AddJobs(submission);
  SubmitResult result;
  if (earlier && names != graph_.experiments()[*earlier].names) {
    absl::flat_hash_set<std::string_view> kept;
    for (const db::JobName& name : names) kept.insert(name.text);
    for (const db::JobName& name : graph_.experiments()[*earlier].names) {
      if (!kept.contains(name.text)) result.retired.push_back(name);
    }
  }
  result.experiment = graph_.Submit({.name = submission.name,
                                     .request_id = std::move(submission.request_id),
                                     .origin = std::move(submission.origin)},
                                    std::move(names));
  if (submission.take_changes) submission.take_changes(graph_.TakeChanges());
  for (auto& [id, stored] : submission.stored_results) {
    const JobIndex job = *graph_.FindJob(id);
    if (!stored.IsNewerThan(graph_.job(job).history())) continue;
    // The job can count as running only if the database is a backup that was made while it ran.
    Adopt(job, std::move(stored), "the store has a later record of this job");
  }
  for (const auto& [id, sources] : submission.moved) {
    graph_.EditHistory(*graph_.FindJob(id)).sources = graph_.Intern(sources);
  }
  for (const JobId& id : submission.outdated) Discard(*graph_.FindJob(id), /*superseded=*/true);
  if (policy_.embedded) {
    just_submitted_.push_back(result.experiment);
    environments_[result.experiment] = std::move(submission.environment);
  }
  Settle();
  // An attempt that no name wants any more is left to finish. From now on it counts for this
  // experiment, so that forgetting this experiment stops it.
  for (const JobIndex job : wanted_and_running) {
    if (graph_.job(job).running && !IsWanted(job)) PassOn(attempts_.at(job), result.experiment);
  }
  for (const JobIndex job : unfinished) {
    if (!graph_.job(job).names.empty()) {
      const auto attempt = attempts_.find(job);
      if (attempt == attempts_.end() || attempt->second.stopping) continue;
      const auto is_reached = [&](NameRef ref) {
        return graph_.name(ref).length >= attempt->second.record.length;
      };
      if (std::ranges::none_of(graph_.job(job).names, is_reached))
        result.overshooting.push_back(job);
      continue;
    }
    if (graph_.job(job).running) {
      result.strays.push_back(job);
    } else {
      ++result.dropped;
    }
  }
  return result;
}

void Scheduler::PassOn(Attempt& attempt, ExperimentIndex experiment) {
  db::Attempt& record = attempt.record;
  if (record.experiment == experiment) return;
  const Settings& needs = graph_.settings(record.settings);
  placer_.Charge(std::exchange(record.experiment, experiment), needs, -1);
  placer_.Charge(experiment, needs, +1);
  graph_.Record(db::UpdateAttempt{record});
}

const std::vector<std::string>* Scheduler::EnvironmentOf(ExperimentIndex experiment) const {
  const auto found = environments_.find(experiment);
  return found == environments_.end() || found->second.empty() ? nullptr : &found->second;
}

// Gives a failed job its retries back, and returns whether it had failed. It also clears the count
// of lost workers of a job that has not.
bool Scheduler::Revive(JobIndex job) {
  if (graph_.job(job).history().losses > 0) graph_.EditHistory(job).losses = 0;
  if (graph_.job(job).history().failure.empty()) return false;
  db::JobHistory& history = graph_.EditHistory(job);
  history.failure.clear();
  history.failures = history.count_resets = 0;
  return true;
}

std::vector<NameRef> Scheduler::NamesOf(const Target& target) const {
  if (target.name) return {*target.name};
  const auto& names = graph_.job(target.job).names;
  return {names.begin(), names.end()};
}

bool Scheduler::Uncancel(const Target& target) {
  bool was_cancelled = false;
  for (const NameRef ref : NamesOf(target)) {
    was_cancelled = was_cancelled || graph_.state(ref) == State::kCancelled;
    graph_.SetCancelled(ref, false);
    graph_.Wake(ref.experiment);
  }
  return was_cancelled;
}

std::vector<Target> Scheduler::Retry(const std::vector<Target>& targets) {
  std::vector<Target> affected;
  for (const Target& target : targets) {
    // States are settled only below, so each name of a failed job still sees it as failed.
    const bool failed = graph_.job(target.job).state == State::kFailed;
    Revive(target.job);
    if (Uncancel(target) || failed) affected.push_back(target);
  }
  Settle();
  return affected;
}

std::vector<Target> Scheduler::Rerun(const std::vector<Target>& targets, bool with_followers) {
  std::vector<bool> seen(graph_.job_count());
  std::set<ExperimentIndex> experiments;
  std::vector<Target> affected;
  for (const Target& target : targets) {
    if (graph_.job(target.job).names.empty()) continue;  // Nothing would ask for it again.
    Uncancel(target);
    for (const NameRef ref : NamesOf(target)) experiments.insert(ref.experiment);
    if (!seen[target.job]) affected.push_back(target);
    seen[target.job] = true;
  }
  // Other experiments keep their results, which are flagged as stale if need be.
  const auto is_ours = [&](NameRef ref) { return experiments.contains(ref.experiment); };
  for (size_t next = 0; with_followers && next < affected.size(); ++next) {
    for (const Job::Consumer& consumer : graph_.job(affected[next].job).consumers) {
      if (seen[consumer.job] || std::ranges::none_of(graph_.job(consumer.job).names, is_ours))
        continue;
      seen[consumer.job] = true;
      affected.push_back({consumer.job});
    }
  }
  for (const Target& target : affected) {
    Revive(target.job);
    Discard(target.job, /*superseded=*/false);
  }
  Settle();
  return affected;
}

std::vector<Target> Scheduler::Cancel(const std::vector<Target>& targets) {
  std::vector<Target> affected;
  for (const Target& target : targets) {
    const Job& job = graph_.job(target.job);
    bool had_effect = job.names.empty() && job.running;
    for (const NameRef ref : NamesOf(target)) {
      const State state = graph_.state(ref);
      if (state == State::kDone || state == State::kCancelled || state == State::kFailed) continue;
      graph_.SetCancelled(ref, true);
      had_effect = true;
    }
    if (had_effect) affected.push_back(target);
    CancelIfUnwanted(target.job);
  }
  Settle();
  return affected;
}

bool Scheduler::IsWanted(JobIndex index) const {
  const Job& job = graph_.job(index);
  return std::ranges::any_of(job.names, [&](NameRef ref) {
    return !graph_.name(ref).cancelled && !job.HasFinished(graph_.name(ref).length);
  });
}

void Scheduler::CancelIfUnwanted(JobIndex index) {
  if (!graph_.job(index).running || IsWanted(index)) return;
  Attempt& attempt = attempts_.at(index);
  attempt.record.cancelled = true;
  graph_.Record(db::UpdateAttempt{attempt.record});
  Stop(attempt);
}

std::vector<Target> Scheduler::Hold(const std::vector<Target>& targets, bool held) {
  std::vector<Target> affected;
  for (const Target& target : targets) {
    const Job& job = graph_.job(target.job);
    if (job.history().held == held || (held && job.state == State::kDone)) continue;
    graph_.EditHistory(target.job).held = held;
    affected.push_back(target);
    // An attempt that was sent ahead, and still waits at its worker, can be kept from starting.
    if (const auto attempt = attempts_.find(target.job);
        held && attempt != attempts_.end() && attempt->second.ahead) {
      Stop(attempt->second);
    }
  }
  Settle();
  return affected;
}

void Scheduler::Forget(ExperimentIndex experiment) {
  const std::vector<db::JobName> names = graph_.experiments()[experiment].names;
  graph_.Forget(experiment);
  for (const db::JobName& name : names) CancelIfUnwanted(name.job);
  // This stops what an earlier submission of the experiment has left running.
  for (const auto& [job, attempt] : attempts_) {
    if (graph_.experiments()[attempt.record.experiment].record.submission == 0)
      CancelIfUnwanted(job);
  }
  Settle();
}

void Scheduler::LoseOutput(JobIndex job, std::string_view name) {
  if (graph_.FingerprintOf(job, name) == 0) return;
  graph_.RemoveOutput(job, name);
  db::JobHistory& history = graph_.EditHistory(job);
  if (db::IsPart(name)) {
    history.lost_parts.emplace_back(name);
  } else if (name != db::kResumeName) {
    const size_t at = name.find('@');
    std::erase(history.finished,
               at == name.npos ? 0 : ParseInteger(name.substr(at + 1)).value_or(0));
  }
  Settle();
}

// People delete old checkpoints, and only a fresh start of the training brings one back. So the
// training starts afresh only once another job is blocked for lack of that checkpoint.
bool Scheduler::RemakeLostParts(JobIndex consumer) {
  bool remade = false;
  for (const Use& use : graph_.job(consumer).uses) {
    const Job& producer = graph_.job(use.producer);
    if (use.standing != Use::Standing::kBroken || producer.state != State::kDone ||
        std::ranges::count(producer.history().lost_parts, graph_.text(use.output)) == 0) {
      continue;
    }
    db::JobHistory& history = graph_.EditHistory(use.producer);
    history.finished.clear();
    history.lost_parts.clear();
    graph_.RemoveOutput(use.producer, db::kResumeName);
    remade = true;
  }
  return remade;
}

void Scheduler::Collect(JobIndex job) {
  for (const Job::Made& made : std::vector(graph_.job(job).outputs())) {
    graph_.RemoveOutput(job, graph_.text(made.name));
  }
  if (!graph_.job(job).history().finished.empty()) graph_.EditHistory(job).finished.clear();
  Settle();
}

}  // namespace cairn::core
