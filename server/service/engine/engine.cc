#include "server/service/engine/engine.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/status.h"

namespace cairn::server {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr size_t kMostChanged = 1000;
// Derived files are written in batches, unless a caller may be about to look at them.
constexpr core::Time kUpdatePeriod = 100ms;

// The job whose derived files a change outdates, if any.
std::optional<core::JobIndex> OutdatedBy(const db::Change& change) {
  if (const auto* set = std::get_if<db::SetOutput>(&change)) return set->job;
  if (const auto* removal = std::get_if<db::RemoveOutput>(&change)) return removal->job;
  if (const auto* discard = std::get_if<db::DiscardResults>(&change)) return discard->job;
  if (const auto* consumed = std::get_if<db::Consumed>(&change)) return consumed->job;
  const auto* update = std::get_if<db::UpdateAttempt>(&change);
  if (update == nullptr || update->attempt.ending.outcome != db::Outcome::kSucceeded) return {};
  return update->attempt.job;
}

bool ReportsAFullDisk(const v1::WorkRequest& message) {
  return std::ranges::any_of(message.reports(), [](const v1::Report& report) {
    return BlamesAFullDisk(report.ending().message());
  });
}

}  // namespace

Engine::Subscription::Subscription(Engine& engine) : engine_(engine) {
  const std::lock_guard lock(engine_.mutex_);
  engine_.subscriptions_.push_back(this);
}

Engine::Subscription::~Subscription() {
  const std::lock_guard lock(engine_.mutex_);
  engine_.subscriptions_.remove(this);
}

void Engine::Subscription::Wait(std::chrono::milliseconds least, std::chrono::milliseconds most) {
  std::unique_lock lock(engine_.mutex_);
  wake_.wait_for(lock, least, [&] { return urgent_; });
  wake_.wait_for(lock, most - least, [&] { return urgent_ || has_news_; });
  urgent_ = has_news_ = false;
}

std::vector<core::NameRef> Engine::Subscription::TakeChanged() {
  const std::lock_guard lock(engine_.mutex_);
  return std::exchange(changed_, {});
}

Engine::Engine(const Store& store, WorkspaceLock& lock, core::Policy policy,
               std::unique_ptr<db::Database> db)
    : store_(store),
      database_lock_(lock),
      policy_(std::move(policy)),
      derived_files_(store_),
      db_(std::move(db)) {}

absl::StatusOr<std::unique_ptr<Engine>> Engine::Start(const Store& store, WorkspaceLock& lock,
                                                      core::Policy policy, Listener* listener) {
  CAIRN_ASSIGN_OR_RETURN(auto db, db::Database::Open(store.workspace().database()));
  std::unique_ptr<Engine> engine(new Engine(store, lock, std::move(policy), std::move(db)));
  CAIRN_RETURN_IF_ERROR(engine->Load());
  engine->listener_ = listener;

  engine->go_round_again_ = true;
  engine->thread_ = std::thread(&Engine::Loop, engine.get());
  return engine;
}

Engine::~Engine() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
  database_lock_.Confirm();
  db_.reset();  // Frees the room of its log.
  store_.FillReserve();
}

absl::Status Engine::Load() {
  CAIRN_ASSIGN_OR_RETURN(db::Snapshot snapshot, db_->Load());
  scheduler_.reset();
  scheduler_ = std::make_unique<core::Scheduler>(
      std::move(snapshot), policy_, std::chrono::duration_cast<core::Time>(running_time_));
  outdated_jobs_ = db_->JobsWithOutdatedFiles();
  return absl::OkStatus();
}

absl::Status Engine::Read(Task task) { return Enqueue(&Batch::reads, task); }

absl::Status Engine::Write(Task task) { return Enqueue(&Batch::writes, task); }

absl::Status Engine::WriteAside(Task task) {
  return Read([&](Ledger& ledger) {
    absl::Status status = task(ledger);
    status.Update(Commit());
    return status;
  });
}

absl::Status Engine::Enqueue(std::vector<Call> Batch::* list, Task task) {
  std::future<absl::Status> done;
  {
    const std::lock_guard lock(mutex_);
    if (inbox_.empty()) inbox_.since = Clock::now();
    done = (inbox_.*list).emplace_back(Call{task}).done.get_future();
  }
  wake_.notify_one();
  return done.get();
}

void Engine::Deliver(std::shared_ptr<WorkerLink> link, std::unique_ptr<v1::WorkRequest> message) {
  {
    const std::lock_guard lock(mutex_);
    if (inbox_.empty()) inbox_.since = Clock::now();
    inbox_.messages.emplace_back(std::move(link), std::move(message));
  }
  wake_.notify_one();
}

void Engine::BeginShutdown() {
  shutting_down_ = true;
  const std::lock_guard lock(mutex_);
  for (Subscription* subscription : subscriptions_) {
    subscription->urgent_ = true;
    subscription->wake_.notify_one();
  }
}

Ledger Engine::MakeLedger() {
  const std::chrono::duration<double> unix_time =
      std::chrono::system_clock::now().time_since_epoch();
  return {store_,           *db_,
          *scheduler_,      live_,
          alarm_,           std::chrono::duration_cast<core::Time>(running_time_),
          unix_time.count()};
}

// Returns false when it is time to stop.
bool Engine::AwaitBatch(Batch& batch) {
  std::optional<Clock::duration> patience;
  if (const auto deadline = scheduler_->NextDeadline(); deadline && fatal_.ok()) {
    patience = std::clamp<Clock::duration>(*deadline - running_time_, 1ms, policy_.lease / 4);
  }
  if (!alarm_.empty() && fatal_.ok()) patience = 1s;
  // Derived files are updated only after a commit, so it is no use waiting for that while commits
  // fail.
  const bool owes_update = !outdated_jobs_.empty() && alarm_.empty();
  if (owes_update) patience = kUpdatePeriod;
  if (std::exchange(go_round_again_, false)) patience = 0s;

  std::unique_lock lock(mutex_);
  const auto has_work = [&] { return stopping_ || !inbox_.empty(); };
  if (patience) {
    wake_.wait_for(lock, *patience, has_work);
  } else {
    wake_.wait(lock, has_work);
  }
  batch = std::exchange(inbox_, {});
  // Leases run on the time that we were listening. A server that was suspended, or stuck on its
  // disk, must not blame its workers for the silence.
  const Clock::time_point now = Clock::now();
  if (batch.empty()) batch.since = now;
  running_time_ +=
      std::min<Clock::duration>(now - std::exchange(last_tick_, now), policy_.lease / 3);
  if (stopping_) next_update_at_ = {};
  return !stopping_ || !batch.empty() || owes_update;
}

void Engine::Loop() {
  for (Batch batch; AwaitBatch(batch);) {
    database_lock_.Confirm();
    const absl::Status committed = fatal_.ok() ? Advance(batch) : fatal_;
    if (!committed.ok()) Recover(committed);
    for (Call& call : batch.writes) call.done.set_value(call.status.ok() ? committed : call.status);
    for (Call& call : batch.reads) {
      Ledger ledger = MakeLedger();
      call.status = fatal_.ok() ? call.task(ledger) : fatal_;
      // To the task, a query that failed looks like one that found nothing. So the database's error
      // counts before what the task returned.
      absl::Status query = db_->Commit();
      call.done.set_value(query.ok() ? call.status : query);
    }
  }
  derived_files_.Flush();
  NoteDerivedSerial();
  Commit().IgnoreError();  // At worst the next server writes some derived files again.
}

// Nothing is written, or acknowledged, by a process that has lost the database to another.
absl::Status Engine::Commit() {
  database_lock_.Confirm();
  absl::Status status = db_->Commit();
  database_lock_.Confirm();
  return status;
}

absl::Status Engine::Advance(Batch& batch) {
  Ledger ledger = MakeLedger();
  for (auto& [link, message] : batch.messages) {
    if (message == nullptr) {
      desk_.Closed(ledger, *link);
    } else if (ledger.now < retry_at_) {
      link->Close(absl::UnavailableError(alarm_));
    } else {
      // The database is probably on the same disk, and needs room to record the job's failure.
      if (ReportsAFullDisk(*message)) store_.SpendSomeReserve();
      desk_.Receive(ledger, link, *message);
    }
    Flush();
  }
  for (Call& call : batch.writes) {
    if (listener_ != nullptr) listener_->StatesMayHaveChanged(ledger);
    call.status = call.task(ledger);
    Flush();
    if (listener_ != nullptr) listener_->ClientHasWritten(ledger);
  }
  scheduler_->Dispatch(ledger.now);
  Flush();
  if (listener_ != nullptr) listener_->StatesMayHaveChanged(ledger);
  if (db_->has_uncommitted()) NoteDerivedSerial();
  const bool tries_to_end_alarm = MayEndAlarm(batch);
  if (tries_to_end_alarm) db_->Touch();
  CAIRN_RETURN_IF_ERROR(Commit());
  if (tries_to_end_alarm) {
    alarm_.clear();
    spdlog::info("the database can be written again");
  }

  const auto starts =
      std::ranges::count(commands_, core::Command::Type::kStart, &core::Command::type);
  go_round_again_ = desk_.CarryOut(ledger, std::exchange(commands_, {}));
  tally_.AddDispatches(starts, std::chrono::duration<double>(Clock::now() - batch.since).count());
  if (!outdated_jobs_.empty() &&
      (ledger.now >= next_update_at_ || !batch.reads.empty() || !batch.writes.empty())) {
    std::ranges::sort(outdated_jobs_);
    outdated_jobs_.erase(std::ranges::unique(outdated_jobs_).begin(), outdated_jobs_.end());
    derived_files_.Update(ledger, std::exchange(outdated_jobs_, {}), db_->serial());
    next_update_at_ = ledger.now + kUpdatePeriod;
  }
  Announce();
  return absl::OkStatus();
}

// Whether it shows that the trouble is over if this turn's commit passes.
bool Engine::MayEndAlarm(const Batch& batch) const {
  if (alarm_.empty()) return false;
  // Recovering from a failed commit ends the jobs of a `cairn run`, whose user must get to hear
  // why. So there the alarm stays on until a client asks for something new.
  if (policy_.embedded) return !batch.writes.empty();
  // A commit that fails hangs up on the workers, so it is not tried at every look at the status.
  if (running_time_ < retry_at_ && batch.writes.empty()) return false;
  // On a disk that is all but full, small commits pass while a job's end cannot be recorded.
  return store_.HasRoomForCommits();
}

// Puts the scheduler's changes into the open transaction, where the next task will see them.
void Engine::Flush() {
  core::Effects effects = scheduler_->TakeEffects();
  for (db::Change& change : effects.changes) {
    if (const std::optional<core::JobIndex> job = OutdatedBy(change))
      outdated_jobs_.push_back(*job);
    if (auto* update = std::get_if<db::UpdateAttempt>(&change); update && !update->attempt.open) {
      db::Ending& ending = update->attempt.ending;
      ++tally_.attempts[ending.outcome];
      const bool lost_in_reload =
          policy_.embedded && !alarm_.empty() && ending.outcome == db::Outcome::kWorkerLost;
      if (lost_in_reload) ending.message = alarm_;
      if (listener_ != nullptr) listener_->AttemptEnded(update->attempt);
    }
  }
  commands_.insert(commands_.end(), effects.commands.begin(), effects.commands.end());
  if (!effects.changes.empty()) db_->Apply(std::move(effects.changes), MakeLedger().unix_seconds);
}

void Engine::NoteDerivedSerial() {
  if (const uint64_t serial = derived_files_.done_serial(); serial > noted_serial_) {
    noted_serial_ = serial;
    db_->SetDerivedSerial(serial);
  }
}

// After a failed commit the scheduler knows more than the database does. So it is loaded anew, and
// all workers are hung up on. To them that looks like a restart, which they know how to come
// through.
void Engine::Recover(const absl::Status& failure) {
  if (alarm_ != failure.message()) spdlog::error("{}", failure.message());
  alarm_ = failure.message();
  if (listener_ != nullptr) listener_->CommitFailed(failure);
  retry_at_ = MakeLedger().now + 500ms;
  // `cairn run` ends at an alarm, and this lets it record that its jobs have ended.
  if (policy_.embedded && absl::IsResourceExhausted(failure)) store_.SpendSomeReserve();
  commands_.clear();
  outdated_jobs_.clear();
  desk_.HangUp(absl::UnavailableError(alarm_));
  if (absl::IsDataLoss(failure)) fatal_ = failure;
  if (fatal_.ok()) fatal_ = Load();
  const std::lock_guard lock(mutex_);
  for (Subscription* subscription : subscriptions_) {
    subscription->has_news_ = true;
    subscription->wake_.notify_one();
  }
}

// Tells the subscriptions of the names that have started, ended or become blocked in this turn.
void Engine::Announce() {
  using core::State;
  const core::Graph& graph = scheduler_->graph();
  const auto transitions = scheduler_->TakeTransitions();
  const bool has_news = desk_.TakeHasNews() || !transitions.empty();
  const std::lock_guard lock(mutex_);
  for (Subscription* subscription : subscriptions_) {
    const bool had_none = !subscription->has_news_;
    for (const auto& [ref, before] : transitions) {
      const core::StateCounts& counts = graph.experiments()[ref.experiment].counts;
      subscription->urgent_ |= counts[State::kReady] + counts[State::kRunning] == 0;
      const State now = graph.state(ref);
      const bool is_news =
          before == State::kRunning ||
          (before != State::kNew && now != State::kWaiting && now != State::kReady) ||
          now == State::kRunning;
      const size_t room = now == State::kFailed ? 10 * kMostChanged : kMostChanged;
      if (is_news && subscription->changed_.size() < room) subscription->changed_.push_back(ref);
    }
    subscription->has_news_ |= has_news;
    if (subscription->urgent_ || (has_news && had_none)) subscription->wake_.notify_one();
  }
}

}  // namespace cairn::server
