#include "worker/agent/gpus/monitor.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "worker/agent/common/ending.h"
#include "worker/agent/gpus/nvml.h"
#include "worker/agent/gpus/occupants.h"

namespace cairn::worker {
namespace {

using namespace std::chrono_literals;
using SteadyClock = std::chrono::steady_clock;
using Duration = std::chrono::duration<double>;

// The driver measures a card's utilisation over at most a second.
constexpr auto kBetweenLooks = 1s;
// If the driver takes longer than this to answer, a launch or an ending goes by what was last seen.
constexpr auto kPatienceWithDriver = 10s;
constexpr Duration kBetweenIdleReports = 1min;
// A job that does less than this with its card counts as idle.
constexpr double kLeastUse = 0.02;
// An empty slice reports this much at most, and any program on it more.
constexpr int64_t kMostInEmptySlice = int64_t{128} << 20;

// The Xids that NVIDIA's catalogue puts down to the card, its links or its firmware. Left out are
// those that a program can cause, such as 13 and 31 (an illegal instruction or address), 43 and 45
// (a program was stopped) and 109 (a kernel that never yields), and mere notices such as 63.
std::string_view HardwareErrorOf(uint64_t xid) {
  switch (xid) {
    case 48:
    case 94:
    case 95:
    case 140:
    case 171:
    case 172:
      return "an uncorrectable memory error";
    case 64:
      return "a failure to retire bad memory";
    case 74:
    case 136:
      return "an NVLink error";
    case 79:
      return "a fall off the bus";
    case 46:
    case 158:
      return "a timeout that needs a reset";
    case 62:
    case 119:
    case 120:
    case 143:
      return "an error of its firmware";
    default:
      return "";
  }
}

// The ways in which a broken card shows: a program fails on it, or hangs. If it is a rank that
// hangs, its peer on another node may fail first, and this node is then told to stop.
bool MayComeFromACard(v1::Outcome outcome) {
  return outcome == v1::OUTCOME_ERROR || outcome == v1::OUTCOME_SILENT ||
         outcome == v1::OUTCOME_STALLED || outcome == v1::OUTCOME_CANCELLED;
}

}  // namespace

struct GpuMonitor::Watched {
  Watched(const Card& own, bool share) : card(own), occupants(own, share) {}

  void NoteError(const std::string& text) {
    spdlog::warn("GPU {} {}", card.id, text);
    ++errors;
    last_error = text;
  }

  // The driver may have no samples yet of the last second, and those before it then stand.
  void UpdateUse() {
    const auto by_process =
        occupants.can_tell_jobs_apart() ? ReadUseByProcess(card, sampled_until) : std::nullopt;
    if (!by_process || !by_process->empty()) use.clear();
    if (!by_process) return;
    for (const auto& [pid, amount] : *by_process) {
      const pid_t supervisor = SupervisorOf(pid);
      if (supervisor == 0 && !occupants.IsOther(pid)) return use.clear();
      use[supervisor] += amount;
    }
  }

  const Card& card;
  std::string unavailable;
  std::string told_unavailable;  // What the server has.
  bool is_lost = false;
  uint64_t errors = 0;  // Of its hardware, since the worker started.
  std::string last_error;

  // The rest is the thread's own.
  Occupants occupants;
  CardReading reading;
  std::optional<uint64_t> uncorrected_errors;
  uint64_t sampled_until = 0;
  // How the work was last divided, by supervisor; 0 stands for others. Empty if that is not known.
  std::map<pid_t, double> use;
};

struct GpuMonitor::Tenant {
  struct Place {
    const Watched* watched = nullptr;
    uint64_t errors_before = 0;
    Time counted_until;
    Time last_busy;
    double utilization = 0;  // The job's part, at the last look.
  };

  Place* PlaceOn(const Watched& watched) {
    const auto found = std::ranges::find(places, &watched, &Place::watched);
    return found == places.end() ? nullptr : &*found;
  }

  std::vector<Place> places;
  double share = 1;
  pid_t supervisor = 0;
  std::optional<double> busy_seconds;
  std::optional<Time> warned_at;
};

GpuMonitor::GpuMonitor() = default;
GpuMonitor::~GpuMonitor() = default;

void GpuMonitor::Start(const Options& options, const v1::Resources& resources,
                       std::function<void()> on_change) {
  idle_limit_ = Duration(options.gpu_idle_seconds);
  on_change_ = std::move(on_change);
  for (const v1::Gpu& gpu : resources.gpus()) {
    const Card* card = FindCard(gpu.id());
    if (card == nullptr) continue;
    cards_.push_back(std::make_unique<Watched>(*card, options.share_gpus));
    cards_.back()->unavailable = gpu.unavailable();
    if (!gpu.unavailable().empty()) spdlog::info("GPU {} {}", gpu.id(), gpu.unavailable());
  }
  if (!cards_.empty()) thread_ = std::jthread([this](const std::stop_token& stop) { Watch(stop); });
}

void GpuMonitor::Describe(v1::Resources& resources) {
  const std::lock_guard lock(mutex_);
  for (const auto& watched : cards_) {
    watched->told_unavailable = watched->unavailable;
    std::ranges::find(*resources.mutable_gpus(), watched->card.id, &v1::Gpu::id)
        ->set_unavailable(watched->unavailable);
  }
}

void GpuMonitor::TakeChanges(v1::WorkRequest& message) {
  const std::lock_guard lock(mutex_);
  for (const auto& watched : cards_) {
    if (watched->told_unavailable == watched->unavailable) continue;
    watched->told_unavailable = watched->unavailable;
    v1::Gpu& gpu = *message.add_gpus();
    gpu.set_id(watched->card.id);
    gpu.set_unavailable(watched->unavailable);
  }
}

void GpuMonitor::Watch(const std::stop_token& stop) {
  std::vector<const Card*> cards;
  cards.reserve(cards_.size());
  for (const auto& watched : cards_) cards.push_back(&watched->card);
  XidListener listener(cards);
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    const uint64_t asked_for = looks_asked_for_;
    const bool is_asked_for = asked_for > looks_taken_;
    lock.unlock();
    for (const auto& watched : cards_) Look(*watched, is_asked_for);
    const std::vector<XidListener::Xid> xids = listener.Take();
    lock.lock();
    for (const XidListener::Xid& xid : xids) {
      const std::string_view error = HardwareErrorOf(xid.number);
      for (const auto& watched : cards_) {
        const Card& card = watched->card;
        if (error.empty() || card.whole_handle != xid.whole_handle) continue;
        if (card.is_slice() && xid.gpu_instance && *xid.gpu_instance != card.gpu_instance) continue;
        watched->NoteError(absl::StrCat("had ", error, " (Xid ", xid.number, ")"));
      }
    }
    looks_taken_ = asked_for;
    wake_.notify_all();
    wake_.wait_for(lock, stop, kBetweenLooks, [&] { return looks_asked_for_ > looks_taken_; });
  }
}

// Slices of one GPU instance share its memory, so each sees the jobs of all.
bool GpuMonitor::HasJobsAround(const Watched& watched) const {
  return std::ranges::any_of(tenants_, [&](const Tenant& tenant) {
    return std::ranges::any_of(tenant.places, [&](const Tenant::Place& place) {
      const Card& card = place.watched->card;
      return card.whole_id == watched.card.whole_id &&
             card.gpu_instance == watched.card.gpu_instance;
    });
  });
}

void GpuMonitor::Look(Watched& watched, bool is_asked_for) {
  const auto has_jobs_now = [&] {
    const std::lock_guard lock(mutex_);
    return HasJobsAround(watched);
  };
  // A job may end, or begin, while the driver lists its processes.
  const bool had_jobs = has_jobs_now();
  watched.reading = ReadCard(watched.card, /*closely=*/had_jobs || is_asked_for);
  const CardReading& reading = watched.reading;
  watched.occupants.Update(reading, had_jobs || has_jobs_now());

  if (had_jobs && reading.utilization) watched.UpdateUse();

  std::unique_lock lock(mutex_);
  if (reading.is_lost && !watched.is_lost) watched.NoteError(reading.defect);
  watched.is_lost = reading.is_lost;
  if (const std::optional<uint64_t> errors = reading.uncorrected_errors) {
    if (*errors > std::exchange(watched.uncorrected_errors, errors).value_or(*errors)) {
      watched.NoteError("had an uncorrectable memory error");
    }
  }
  Apportion(watched, SteadyClock::now());
  const std::string& why = watched.occupants.why_unavailable();
  if (std::exchange(watched.unavailable, why) == why) return;
  lock.unlock();
  if (!reading.is_lost) spdlog::info("GPU {} {}", watched.card.id, why.empty() ? "is free" : why);
  on_change_();
}

// The card's utilisation is divided as its processes have used it. Where that is not known, it is
// divided by the jobs' shares.
void GpuMonitor::Apportion(const Watched& watched, Time now) {
  const CardReading& reading = watched.reading;
  double all_shares = 0;
  int jobs = 0;
  for (Tenant& tenant : tenants_) {
    if (tenant.PlaceOn(watched) == nullptr) continue;
    all_shares += tenant.share;
    ++jobs;
  }
  double all_use = 0;
  if (jobs > 1 || watched.occupants.has_others()) {
    for (const auto& [supervisor, use] : watched.use) all_use += use;
  }
  for (Tenant& tenant : tenants_) {
    Tenant::Place* place = tenant.PlaceOn(watched);
    if (place == nullptr) continue;
    const Duration span = now - std::exchange(place->counted_until, now);
    if (!reading.utilization) {
      // Of a slice it is only known whether anything is on it at all.
      const bool is_empty = reading.processes.empty() && reading.used_bytes &&
                            *reading.used_bytes <= kMostInEmptySlice;
      if (!is_empty) place->last_busy = now;
      continue;
    }
    double part = tenant.share / all_shares;
    double judged = *reading.utilization;  // Without figures by process, all count as busy.
    if (all_use > 0) {
      const auto own = watched.use.find(tenant.supervisor);
      part = own == watched.use.end() || tenant.supervisor == 0 ? 0 : own->second / all_use;
      judged *= part;
    }
    place->utilization = *reading.utilization * part;
    tenant.busy_seconds = tenant.busy_seconds.value_or(0) + place->utilization * span.count();
    if (judged >= kLeastUse) place->last_busy = now;
  }
}

void GpuMonitor::AwaitLook(std::unique_lock<std::mutex>& lock) {
  const uint64_t wanted = ++looks_asked_for_;
  wake_.notify_all();
  wake_.wait_for(lock, kPatienceWithDriver, [&] { return looks_taken_ >= wanted; });
}

std::unique_ptr<GpuMonitor::Tenancy> GpuMonitor::Admit(const v1::Assignment& job) {
  std::unique_lock lock(mutex_);
  if (!cards_.empty()) AwaitLook(lock);
  const Time now = SteadyClock::now();
  Tenant tenant;
  if (job.needs().gpu_share() > 0) tenant.share = job.needs().gpu_share();
  for (const auto& watched : cards_) {
    if (std::ranges::count(job.gpus(), watched->card.id) == 0) continue;
    if (!watched->unavailable.empty()) return nullptr;
    tenant.places.push_back({watched.get(), watched->errors, now, now});
  }
  return std::make_unique<Tenancy>(*this, tenants_.emplace_back(std::move(tenant)));
}

GpuMonitor::Tenancy::~Tenancy() {
  const std::lock_guard lock(monitor_.mutex_);
  monitor_.tenants_.remove_if([&](const Tenant& tenant) { return &tenant == &tenant_; });
}

void GpuMonitor::Tenancy::SetSupervisor(pid_t supervisor) {
  const std::lock_guard lock(monitor_.mutex_);
  tenant_.supervisor = supervisor;
}

// A warning is repeated, as its figure grows and a server that restarts forgets it.
std::optional<double> GpuMonitor::Tenancy::TakeIdleNews() {
  const std::lock_guard lock(monitor_.mutex_);
  const Duration limit = monitor_.idle_limit_;
  Duration idle{};
  for (const Tenant::Place& place : tenant_.places) {
    idle = std::max<Duration>(idle, place.counted_until - place.last_busy);
  }
  if (limit == Duration{} || idle < limit) {
    return std::exchange(tenant_.warned_at, std::nullopt) ? std::optional(0.0) : std::nullopt;
  }
  const Time now = SteadyClock::now();
  if (tenant_.warned_at && now - *tenant_.warned_at < std::min(limit, kBetweenIdleReports)) {
    return std::nullopt;
  }
  tenant_.warned_at = now;
  return idle.count();
}

std::optional<v1::Ending> GpuMonitor::Tenancy::EndingIfLost() {
  const std::lock_guard lock(monitor_.mutex_);
  const auto is_lost = [](const Tenant::Place& place) { return place.watched->is_lost; };
  if (std::ranges::none_of(tenant_.places, is_lost)) return std::nullopt;
  return MakeEnding(v1::OUTCOME_GPU_FAULT, "");
}

void GpuMonitor::Tenancy::Complete(v1::Ending& ending) {
  const bool may_be_fault =
      ending.outcome() == v1::OUTCOME_GPU_FAULT || MayComeFromACard(ending.outcome());
  std::unique_lock lock(monitor_.mutex_);
  if (std::optional<double> busy = tenant_.busy_seconds) {
    for (const Tenant::Place& place : tenant_.places) {
      *busy += place.utilization * Duration(SteadyClock::now() - place.counted_until).count();
    }
    ending.set_gpu_busy_seconds(*busy);
  }
  if (!may_be_fault || tenant_.places.empty()) return;
  monitor_.AwaitLook(lock);
  std::vector<std::string> errors;
  for (const Tenant::Place& place : tenant_.places) {
    const Watched& watched = *place.watched;
    if (watched.errors == place.errors_before) continue;
    ending.add_faulty_gpus(watched.card.id);
    errors.push_back(absl::StrCat("GPU ", watched.card.id, " ", watched.last_error));
  }
  if (errors.empty()) return;
  if (!ending.message().empty()) errors.push_back("the job: " + ending.message());
  ending.set_outcome(v1::OUTCOME_GPU_FAULT);
  ending.set_message(absl::StrJoin(errors, "; "));
}

}  // namespace cairn::worker
