#include "worker/agent/pool.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>
#include <system_error>
#include <utility>

#include "proto/spec/job/settings.h"
#include "worker/agent/common/ending.h"

namespace cairn::worker {
namespace {

using namespace std::chrono_literals;

// Jobs sent early go back once none has started for this long: a long one is in their way.
constexpr auto kLongestStall = 100ms;
// While this many wait for each cpu, endings are gathered into one message and one commit.
constexpr size_t kComfortableBacklog = 10;
constexpr auto kGatherFor = 50ms;
constexpr auto kShortageLasts = 10s;
constexpr double kGraceWhenCancelled = 2;
constexpr int64_t kWholeGpu = spec::Settings::kWholeGpu;

int64_t ShareOfEachGpu(const v1::Assignment& job) {
  const double share = job.needs().gpu_share();
  return share > 0 ? std::llround(share * kWholeGpu) : kWholeGpu;
}

}  // namespace

Pool::~Pool() {
  Shut(MakeEnding(v1::OUTCOME_PREEMPTED, ""), 0);
  for (std::thread& thread : threads_) thread.join();
  for (std::thread& thread : retired_) thread.join();
}

bool Pool::Accept(v1::Assignment job) {
  if (!worker_.mailbox.Open(KeyOf(job.key()))) return false;
  auto attempt = std::make_unique<Attempt>(worker_, std::move(job));
  const std::lock_guard lock(mutex_);
  const auto entry = waiting_.insert(waiting_.end(), {std::move(attempt), Clock::now()});
  if (shut_) HandBack(entry);
  StartWhatFits();
  return !waiting_.empty() && MayStall(waiting_.back().attempt->job());
}

// Whether the job may be left waiting behind others. The server does not know of slots, so it may
// send more jobs than can start while others run.
bool Pool::MayStall(const v1::Assignment& job) const {
  return job.ahead() || (running_.size() >= slots_ && slots_ < resources_.cpu());
}

// Idle threads and their supervisors hold the very processes and descriptors that a job lacked. So
// fewer jobs run for a while, and the threads beyond those end.
void Pool::NoteShortage() {
  slots_ = std::clamp<size_t>(running_.size() / 2, 1, slots_);
  last_shortage_ = Clock::now();
  wake_.notify_all();
}

bool Pool::HasRoom(const v1::Assignment& job) const {
  return used_cpu_ + job.needs().cpu() <= resources_.cpu() &&
         used_memory_bytes_ + job.needs().memory_bytes() <= resources_.memory_bytes() &&
         std::ranges::all_of(job.gpus(), [&](const std::string& gpu) {
           const auto used = used_gpus_.find(gpu);
           return used == used_gpus_.end() || used->second + ShareOfEachGpu(job) <= kWholeGpu;
         });
}

void Pool::Account(const v1::Assignment& job, int sign) {
  used_cpu_ += sign * int64_t{job.needs().cpu()};
  used_memory_bytes_ += sign * static_cast<int64_t>(job.needs().memory_bytes());
  for (const std::string& gpu : job.gpus()) used_gpus_[gpu] += sign * ShareOfEachGpu(job);
}

void Pool::StartWhatFits() {
  for (std::thread& thread : std::exchange(retired_, {})) thread.join();
  if (Clock::now() - last_shortage_ > kShortageLasts) slots_ = most_jobs_;
  for (auto entry = waiting_.begin();
       entry != waiting_.end() && used_cpu_ < resources_.cpu() && running_.size() < slots_;) {
    if (!HasRoom(entry->attempt->job())) {
      ++entry;
      continue;
    }
    try {
      if (threads_.size() == running_.size()) threads_.emplace_back(&Pool::Work, this);
    } catch (const std::system_error&) {
      NoteShortage();
      entry = HandBack(entry, /*back_off=*/true);
      continue;
    }
    Account(entry->attempt->job(), +1);
    last_start_ = Clock::now();
    awaiting_thread_.push_back(entry);
    running_.splice(running_.end(), waiting_, entry++);
  }
  if (!awaiting_thread_.empty()) wake_.notify_one();
}

Pool::Entries::iterator Pool::HandBack(Entries::iterator entry, bool back_off) {
  v1::Report report = entry->attempt->NewReport();
  report.mutable_ending()->set_outcome(v1::OUTCOME_RETURNED);
  report.mutable_ending()->set_back_off(back_off);
  worker_.mailbox.Post(std::move(report));
  return waiting_.erase(entry);
}

void Pool::Work() {
  std::unique_ptr<SupervisorLink> link;
  std::unique_lock lock(mutex_);
  while (true) {
    wake_.wait(lock, [&] {
      return shut_ || !awaiting_thread_.empty() ||
             threads_.size() > std::max(slots_, running_.size());
    });
    if (awaiting_thread_.empty()) break;
    const auto entry = awaiting_thread_.front();
    awaiting_thread_.pop_front();
    if (!awaiting_thread_.empty()) wake_.notify_one();
    lock.unlock();
    v1::Report report = entry->attempt->Run(link);
    const v1::Ending& ending = report.ending();
    const bool is_short = ending.back_off();
    if (is_short) {
      spdlog::warn("short of processes, memory or open files; waiting");
      link.reset();
    }
    if (!ending.message().empty())
      spdlog::info("{}: {}", entry->attempt->job().name(), ending.message());
    lock.lock();
    const bool has_backlog = waiting_.size() > kComfortableBacklog * resources_.cpu();
    worker_.mailbox.Post(std::move(report), has_backlog ? kGatherFor : 0ms);
    Account(entry->attempt->job(), -1);
    running_.erase(entry);
    if (is_short) NoteShortage();
    StartWhatFits();
  }
  if (!shut_) Retire();
}

void Pool::Retire() {
  const auto own = std::ranges::find(threads_, std::this_thread::get_id(), &std::thread::get_id);
  retired_.push_back(std::move(*own));
  threads_.erase(own);
}

void Pool::Stop(const Key& key, bool preempted) {
  const auto has_key = [&](const Entry& entry) { return KeyOf(entry.attempt->job().key()) == key; };
  const std::lock_guard lock(mutex_);
  if (const auto entry = std::ranges::find_if(waiting_, has_key); entry != waiting_.end())
    HandBack(entry);
  if (const auto entry = std::ranges::find_if(running_, has_key); entry != running_.end()) {
    entry->attempt->Stop(MakeEnding(v1::OUTCOME_CANCELLED, ""),
                         preempted ? worker_.options.grace_seconds : kGraceWhenCancelled);
  }
}

void Pool::Shut(const v1::Ending& ending, double grace_seconds) {
  const std::lock_guard lock(mutex_);
  shut_ = true;
  while (!waiting_.empty()) HandBack(waiting_.begin());
  for (const Entry& entry : running_) entry.attempt->Stop(ending, grace_seconds);
  wake_.notify_all();
}

bool Pool::IsIdle() {
  const std::lock_guard lock(mutex_);
  return running_.empty() && waiting_.empty();
}

Clock::time_point Pool::ReturnOverdue() {
  const std::lock_guard lock(mutex_);
  Clock::time_point next = Clock::time_point::max();
  for (auto entry = waiting_.begin(); entry != waiting_.end();) {
    const Clock::time_point due = std::max(entry->arrived, last_start_) + kLongestStall;
    const v1::Assignment& job = entry->attempt->job();
    if (MayStall(job) && due <= Clock::now()) {
      entry = HandBack(entry, /*back_off=*/!job.ahead());
      continue;
    }
    if (MayStall(job)) next = std::min(next, due);
    ++entry;
  }
  return next;
}

}  // namespace cairn::worker
