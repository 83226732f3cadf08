#include "server/core/graph.h"

#include <algorithm>
#include <functional>

#include "absl/container/flat_hash_set.h"
#include "absl/hash/hash.h"

namespace cairn::core {
namespace {

// `unfinished` says that a name asks for a length that the job has not reached.
State Derive(const Job& job, bool unfinished) {
  if (job.running) return State::kRunning;
  if (!unfinished && !job.history().finished.empty()) return State::kDone;
  if (!job.history().failure.empty()) return State::kFailed;
  if (!unfinished) return State::kCancelled;
  if (job.broken_uses > 0) return State::kBlocked;
  if (job.history().held) return State::kHeld;
  return job.pending_uses > 0 ? State::kWaiting : State::kReady;
}

const Job::Past& PastOf(const Job& job) {
  static const Job::Past& none = *new Job::Past;
  return job.past == nullptr ? none : *job.past;
}

Job::Past& EditPast(Job& job) {
  if (job.past == nullptr) job.past = std::make_unique<Job::Past>();
  return *job.past;
}

bool MakesNothingMore(State state) {
  return state == State::kDone || state == State::kFailed || state == State::kBlocked ||
         state == State::kCancelled;
}

}  // namespace

StateCounts& StateCounts::operator+=(const StateCounts& other) {
  std::ranges::transform(counts_, other.counts_, counts_.begin(), std::plus());
  return *this;
}

const db::JobHistory& Job::history() const { return PastOf(*this).history; }

const std::vector<Job::Made>& Job::outputs() const { return PastOf(*this).outputs; }

bool Job::HasFinished(uint32_t length) const {
  return std::ranges::find(history().finished, length) != history().finished.end();
}

bool Job::IsSuspect() const {
  constexpr uint32_t kLossesOfASuspect = 5;
  return history().losses >= kLossesOfASuspect;
}

SettingsIndex Job::settings() const {
  return history().grown_from == requested ? history().grown_to.value_or(requested) : requested;
}

Graph::Graph(db::Snapshot& snapshot, bool asleep) {
  for (Settings& settings : snapshot.settings) {
    settings_by_value_.emplace(settings, settings_.size());
    settings_.push_back(std::move(settings));
  }
  if (snapshot.sources.empty()) snapshot.sources.emplace_back();
  for (db::Sources& sources : snapshot.sources) {
    sources_by_hash_.emplace(absl::HashOf(sources), sources_.size());
    sources_.push_back(std::move(sources));
  }
  job_by_id_.Reserve(snapshot.jobs.size());
  for (; !snapshot.jobs.empty(); snapshot.jobs.pop_front()) Insert(snapshot.jobs.front());
  for (auto& [job, history] : snapshot.histories) {
    EditPast(jobs_[job]).history = std::move(history);
  }
  for (const auto& made : snapshot.outputs)
    PutOutput(made.job, Intern(made.name), made.fingerprint);
  for (const db::Consumed& consumed : snapshot.consumed) {
    Job& job = jobs_[consumed.job];
    if (consumed.attempt != job.history().result_attempt) continue;
    job.uses[consumed.use].consumed = db::Fingerprint(consumed.digest);
  }
  for (db::Experiment& record : snapshot.experiments) {
    const auto index = static_cast<ExperimentIndex>(experiments_.size());
    experiment_by_name_.emplace(record.name, index);
    last_submission_ = std::max(last_submission_, record.submission);
    experiments_.push_back({.record = std::move(record), .asleep = asleep});
    ReplaceNames(index, std::move(snapshot.names[index]));
  }
}

std::optional<JobIndex> Graph::FindJob(const JobId& id) const { return job_by_id_.Find(id); }

std::optional<ExperimentIndex> Graph::FindExperiment(std::string_view name) const {
  const auto found = experiment_by_name_.find(name);
  if (found == experiment_by_name_.end()) return std::nullopt;
  if (experiments_[found->second].record.submission == 0) return std::nullopt;
  return found->second;
}

uint64_t Graph::FingerprintOf(JobIndex job, Symbol output) const {
  const std::vector<Job::Made>& outputs = jobs_[job].outputs();
  const auto made = std::ranges::lower_bound(outputs, output, {}, &Job::Made::name);
  return made != outputs.end() && made->name == output ? made->fingerprint : 0;
}

uint64_t Graph::FingerprintOf(JobIndex job, std::string_view output) const {
  const auto symbol = symbol_by_text_.find(output);
  return symbol == symbol_by_text_.end() ? 0 : FingerprintOf(job, symbol->second);
}

bool Graph::AnyCanProgress(std::vector<JobIndex> jobs) const {
  absl::flat_hash_set<JobIndex> seen;
  while (!jobs.empty()) {
    const Job& job = jobs_[jobs.back()];
    jobs.pop_back();
    if (job.running || (job.state == State::kReady && job.runs_for)) return true;
    if (job.state != State::kWaiting) continue;
    for (const Use& use : job.uses) {
      if (use.standing == Use::Standing::kPending && seen.insert(use.producer).second) {
        jobs.push_back(use.producer);
      }
    }
  }
  return false;
}

bool Graph::IsOutdated(const Use& use) const {
  const db::JobHistory& producer = jobs_[use.producer].history();
  const uint64_t now = FingerprintOf(use.producer, use.output);
  return now == 0 ? producer.superseded && producer.finished.empty() : now != use.consumed;
}

uint64_t Graph::DoubtOf(const Job& job, int revision) const {
  uint64_t doubt = job.history().revision < revision ? 2 * revision : 0;
  doubt += job.history().mixed ? 1 : 0;
  for (const Use& use : job.uses) {
    if (IsOutdated(use)) doubt = doubt * 31 + FingerprintOf(use.producer, use.output) + 1;
  }
  return doubt;
}

std::vector<bool> Graph::FindStale(const std::map<std::string, int>& revisions,
                                   absl::FunctionRef<bool(SourcesIndex)> were_edited) const {
  std::vector<int> revision_by_symbol(symbols_.size());
  for (const auto& [kind, revision] : revisions) {
    if (const auto symbol = symbol_by_text_.find(kind); symbol != symbol_by_text_.end()) {
      revision_by_symbol[symbol->second] = revision;
    }
  }
  std::vector<bool> stale(jobs_.size());
  for (JobIndex index = 0; index < jobs_.size(); ++index) {
    const Job& job = jobs_[index];
    const bool is_finished = !job.history().finished.empty();
    // The parts of an unfinished job can be out of date too.
    if (!is_finished && job.outputs().empty()) continue;
    const uint64_t doubt = is_finished ? DoubtOf(job, revision_by_symbol[job.kind]) : 0;
    stale[index] =
        (doubt != 0 && doubt != job.history().accepted) ||
        (job.history().sources != 0 && were_edited(job.history().sources)) ||
        std::ranges::any_of(job.uses, [&](const Use& use) { return stale[use.producer]; });
  }
  return stale;
}

SettingsIndex Graph::Intern(const Settings& settings) {
  const auto [entry, is_new] = settings_by_value_.try_emplace(settings, settings_.size());
  if (is_new) {
    settings_.push_back(settings);
    Record(db::AddSettings{entry->second, settings});
  }
  return entry->second;
}

SourcesIndex Graph::Intern(const db::Sources& sources) {
  const size_t hash = absl::HashOf(sources);
  for (auto [known, end] = sources_by_hash_.equal_range(hash); known != end; ++known) {
    if (sources_[known->second] == sources) return known->second;
  }
  const auto index = static_cast<SourcesIndex>(sources_.size());
  sources_by_hash_.emplace(hash, index);
  sources_.push_back(sources);
  Record(db::AddSources{index, sources});
  return index;
}

Symbol Graph::Intern(std::string_view text) {
  if (const auto known = symbol_by_text_.find(text); known != symbol_by_text_.end()) {
    return known->second;
  }
  const auto symbol = static_cast<Symbol>(symbols_.size());
  symbol_by_text_.emplace(symbols_.emplace_back(text), symbol);
  return symbol;
}

JobIndex Graph::Insert(const db::Job& record) {
  const auto index = static_cast<JobIndex>(jobs_.size());
  Job& job = jobs_.emplace_back(Job{.id = record.id,
                                    .kind = Intern(record.kind),
                                    .ranks = record.ranks,
                                    .recipe_fingerprint = record.recipe_fingerprint});
  job_by_id_.Put(index);
  touched_.push_back(Touched::kNo);
  job.pending_uses = record.uses.size();
  job.uses.reserve(record.uses.size());
  for (const db::Use& use : record.uses) {
    jobs_[use.producer].consumers.push_back({index, static_cast<uint32_t>(job.uses.size())});
    UpdateStanding(index, job.uses.emplace_back(Use{use.producer, Intern(use.output)}));
  }
  Touch(index);
  return index;
}

JobIndex Graph::AddJob(db::Job record) {
  const JobIndex index = Insert(record);
  Record(db::AddJob{index, std::move(record)});
  return index;
}

void Graph::SetRecipe(JobIndex job, std::string recipe, uint64_t fingerprint) {
  jobs_[job].recipe_fingerprint = fingerprint;
  Record(db::SetRecipe{job, std::move(recipe), fingerprint});
}

db::JobHistory& Graph::EditHistory(JobIndex job) {
  if (!std::exchange(jobs_[job].dirty, true)) dirty_.push_back(job);
  Touch(job);
  return EditPast(jobs_[job]).history;
}

void Graph::SetRunning(JobIndex job, bool running) {
  jobs_[job].running = running;
  Touch(job);
}

void Graph::SetConsumed(JobIndex job, const std::vector<uint64_t>& fingerprints) {
  for (size_t i = 0; i < fingerprints.size(); ++i) jobs_[job].uses[i].consumed = fingerprints[i];
}

void Graph::PutOutput(JobIndex job, Symbol name, uint64_t fingerprint) {
  std::vector<Job::Made>& outputs = EditPast(jobs_[job]).outputs;
  auto made = std::ranges::lower_bound(outputs, name, {}, &Job::Made::name);
  if (made != outputs.end() && made->name == name) made = outputs.erase(made);
  if (fingerprint != 0) outputs.insert(made, {name, fingerprint});
  Touch(job, /*outputs_changed=*/true);
}

// These three also mark the job's history as edited. Its row in the database then gets the serial
// of this commit, which tells the next server that the job's derived files may be out of date.
void Graph::SetOutput(JobIndex job, db::Output output) {
  EditHistory(job);
  PutOutput(job, Intern(output.name), db::Fingerprint(output.digest));
  Record(db::SetOutput{job, std::move(output)});
}

void Graph::RemoveOutput(JobIndex job, std::string_view name) {
  if (FingerprintOf(job, name) == 0) return;
  EditHistory(job);
  PutOutput(job, Intern(name), 0);
  Record(db::RemoveOutput{job, std::string(name)});
}

void Graph::DiscardResults(JobIndex job) {
  db::JobHistory& history = EditHistory(job);
  history.finished.clear();
  history.sources = 0;
  history.accepted = 0;
  EditPast(jobs_[job]).outputs.clear();
  Touch(job, /*outputs_changed=*/true);
  Record(db::DiscardResults{job});
}

ExperimentIndex Graph::Submit(db::Experiment record, std::vector<db::JobName> names, bool wake) {
  const auto [entry, is_new] = experiment_by_name_.try_emplace(record.name, experiments_.size());
  const ExperimentIndex index = entry->second;
  if (is_new) experiments_.emplace_back();
  Experiment& experiment = experiments_[index];
  experiment.record = std::move(record);
  experiment.record.submission = ++last_submission_;
  Record(db::SetExperiment{index, experiment.record});
  if (wake) Wake(index);
  experiment.asleep = !wake;
  if (names != experiment.names) {
    Record(db::SetNames{index, names, /*forget=*/false});
    ReplaceNames(index, std::move(names));
  }
  return index;
}

void Graph::Forget(ExperimentIndex experiment) {
  experiments_[experiment].record.submission = 0;
  Record(db::SetExperiment{experiment, experiments_[experiment].record});
  Record(db::SetNames{experiment, {}, /*forget=*/true});
  ReplaceNames(experiment, {});
}

void Graph::Wake(ExperimentIndex experiment) {
  if (!std::exchange(experiments_[experiment].asleep, false)) return;
  for (const db::JobName& name : experiments_[experiment].names) Touch(name.job);
}

void Graph::SetCancelled(NameRef ref, bool cancelled) {
  db::JobName& name = experiments_[ref.experiment].names[ref.position];
  if (std::exchange(name.cancelled, cancelled) == cancelled) return;
  Record(db::SetCancelled{ref.experiment, ref.position, cancelled});
  Touch(name.job);
}

void Graph::ReplaceNames(ExperimentIndex index, std::vector<db::JobName> names) {
  Experiment& experiment = experiments_[index];
  const auto is_ours = [&](NameRef ref) { return ref.experiment == index; };
  for (const db::JobName& name : experiment.names) {
    auto& refs = jobs_[name.job].names;
    refs.erase(std::ranges::remove_if(refs, is_ours).begin(), refs.end());
    Touch(name.job);
  }
  std::erase_if(transitions_, [&](const auto& transition) { return is_ours(transition.first); });
  experiment.names = std::move(names);
  experiment.states.assign(experiment.names.size(), State::kNew);
  experiment.counts = {};
  experiment.counts[State::kNew] = experiment.names.size();
  for (uint32_t position = 0; position < experiment.names.size(); ++position) {
    const JobIndex job = experiment.names[position].job;
    jobs_[job].names.push_back({index, position});
    Touch(job);
  }
}

void Graph::Touch(JobIndex job, bool outputs_changed) {
  if (touched_[job] == Touched::kNo) {
    unsettled_.push_back(job);
    std::ranges::push_heap(unsettled_, std::greater());
  }
  touched_[job] = std::max(touched_[job], outputs_changed ? Touched::kOutputsToo : Touched::kYes);
}

void Graph::Settle() {
  // A submission may touch a million jobs. A sorted list of them is quicker to go through than a
  // heap, so the heap holds only the jobs that these touch in turn.
  std::vector<JobIndex> in_order = std::exchange(unsettled_, {});
  if (!std::ranges::is_sorted(in_order)) std::ranges::sort(in_order);
  for (const JobIndex job : in_order) {
    RefreshTouchedBefore(job);
    Refresh(job);
  }
  RefreshTouchedBefore(static_cast<JobIndex>(jobs_.size()));
}

void Graph::RefreshTouchedBefore(JobIndex end) {
  while (!unsettled_.empty() && unsettled_.front() < end) {
    std::ranges::pop_heap(unsettled_, std::greater());
    const JobIndex job = unsettled_.back();
    unsettled_.pop_back();
    Refresh(job);
  }
}

void Graph::Refresh(JobIndex index) {
  const bool outputs_changed = std::exchange(touched_[index], Touched::kNo) == Touched::kOutputsToo;
  Job& job = jobs_[index];
  const State before = std::exchange(job.state, Derive(job, CombineNames(job)));
  refreshed_.push_back(index);
  UpdateNameStates(job);
  if (!outputs_changed && MakesNothingMore(before) == MakesNothingMore(job.state)) return;
  for (const Job::Consumer& consumer : job.consumers) {
    UpdateStanding(consumer.job, jobs_[consumer.job].uses[consumer.use]);
  }
}

// Sets `requested`, `runs_for` and `next_length` from the job's names. Returns whether any of them
// asks for more than the job has done.
bool Graph::CombineNames(Job& job) {
  bool is_asked_for = false;
  bool unfinished = false;
  job.runs_for.reset();
  for (const NameRef ref : job.names) {
    const db::JobName& asking = name(ref);
    if (asking.cancelled) continue;
    const bool is_first = !std::exchange(is_asked_for, true);
    job.requested =
        is_first || asking.settings == job.requested
            ? asking.settings
            : Intern(spec::Reconcile(settings_[job.requested], settings_[asking.settings]));
    if (job.HasFinished(asking.length)) continue;
    unfinished = true;
    if (experiments_[ref.experiment].asleep) continue;
    if (!job.runs_for || asking.length < job.next_length) {
      job.runs_for = ref.experiment;
      job.next_length = asking.length;
    }
  }
  if (!is_asked_for && !job.names.empty()) job.requested = name(job.names[0]).settings;
  return unfinished;
}

void Graph::UpdateStanding(JobIndex consumer, Use& use) {
  using Standing = Use::Standing;
  const Standing now = FingerprintOf(use.producer, use.output) != 0  ? Standing::kMet
                       : MakesNothingMore(jobs_[use.producer].state) ? Standing::kBroken
                                                                     : Standing::kPending;
  if (now == use.standing) return;
  Job& job = jobs_[consumer];
  job.pending_uses += int{now == Standing::kPending} - int{use.standing == Standing::kPending};
  job.broken_uses += int{now == Standing::kBroken} - int{use.standing == Standing::kBroken};
  use.standing = now;
  Touch(consumer);
}

void Graph::UpdateNameStates(const Job& job) {
  for (const NameRef ref : job.names) {
    Experiment& experiment = experiments_[ref.experiment];
    const db::JobName& asking = name(ref);
    const State now = job.HasFinished(asking.length) ? State::kDone
                      : asking.cancelled             ? State::kCancelled
                                                     : job.state;
    const State before = std::exchange(experiment.states[ref.position], now);
    if (before == now) continue;
    --experiment.counts[before];
    ++experiment.counts[now];
    transitions_.emplace_back(ref, before);
  }
}

db::Changes Graph::TakeChanges() {
  for (const JobIndex job : std::exchange(dirty_, {})) {
    jobs_[job].dirty = false;
    Record(db::SetHistory{job, jobs_[job].history()});
  }
  return std::exchange(changes_, {});
}

}  // namespace cairn::core
