#include "worker/agent/common/mailbox.h"

namespace cairn::worker {

bool Mailbox::Open(const Key& key) {
  const std::lock_guard lock(mutex_);
  return slots_.try_emplace(key).second;
}

void Mailbox::Post(v1::Report report, Clock::duration patience) {
  const Key key = KeyOf(report.key());
  const std::lock_guard lock(mutex_);
  std::deque<v1::Report>& reports = slots_.at(key).reports;
  reports.push_back(std::move(report));
  if (reports.size() == 1) MakeDue(key, Clock::now() + patience);
}

void Mailbox::MakeDue(const Key& key, Clock::time_point when) {
  unsent_.push_back(key);
  if (when >= due_) return;
  due_ = when;
  wake_.notify_one();
}

void Mailbox::Acknowledge(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto slot = slots_.find(key);
  if (slot == slots_.end() || !std::exchange(slot->second.sent, false)) return;
  std::deque<v1::Report>& reports = slot->second.reports;
  if (reports.front().has_ending()) {
    slots_.erase(slot);
    return;
  }
  reports.pop_front();
  if (!reports.empty()) MakeDue(key, Clock::now());
}

bool Mailbox::IsAcknowledged(const Key& key) {
  const std::lock_guard lock(mutex_);
  return slots_.at(key).reports.empty();
}

bool Mailbox::IsEmpty() {
  const std::lock_guard lock(mutex_);
  return slots_.empty();
}

void Mailbox::Reopen(v1::Hello& hello) {
  const std::lock_guard lock(mutex_);
  unsent_.clear();
  for (auto& [key, slot] : slots_) {
    v1::AttemptKey& held = *hello.add_attempts();
    held.set_job_id(key.first);
    held.set_number(key.second);
    slot.sent = false;
    if (!slot.reports.empty()) MakeDue(key, Clock::now());
  }
}

void Mailbox::Collect(Clock::time_point deadline, v1::WorkRequest& message) {
  std::unique_lock lock(mutex_);
  while (Clock::now() < std::min(deadline, due_)) wake_.wait_until(lock, std::min(deadline, due_));
  due_ = Clock::time_point::max();
  for (const Key& key : std::exchange(unsent_, {})) {
    Slot& slot = slots_.at(key);
    slot.sent = true;
    *message.add_reports() = slot.reports.front();
  }
}

void Mailbox::Nudge() {
  const std::lock_guard lock(mutex_);
  due_ = Clock::now();
  wake_.notify_one();
}

}  // namespace cairn::worker
