#include "server/core/placement.h"

#include <algorithm>
#include <limits>
#include <tuple>

namespace cairn::core {
namespace {

// How many jobs a worker may hold for each that it can run. Enough to last through a slow commit.
constexpr uint32_t kDepthAhead = 24;

// Time alone can change what fits, as when a card that was set aside comes back. So placing is
// tried this often even if nothing else has changed.
constexpr Time kLongestBetweenRounds = std::chrono::seconds(1);

}  // namespace

void Placer::Update(JobIndex job, WorkerId avoided) {
  queue_of_.resize(graph_.job_count());
  const Job& node = graph_.job(job);
  std::optional<Key> key;
  if (node.state == State::kReady && node.runs_for) {
    key = {*node.runs_for, node.settings(), avoided, node.IsSuspect()};
  }
  Queues::value_type*& queue = queue_of_[job];
  if (queue == nullptr ? !key : queue->first == key) return;
  seen_version_.reset();
  if (queue != nullptr) {
    queue->second.jobs.erase(job);
    if (queue->second.jobs.empty()) queues_.erase(Key(queue->first));
  }
  queue = key ? &*queues_.try_emplace(*key).first : nullptr;
  if (queue != nullptr) queue->second.jobs.insert(queue->second.jobs.end(), job);
}

void Placer::Charge(ExperimentIndex experiment, const Settings& needs, int sign) {
  Usage& usage = usage_[experiment];
  usage.cpu += sign * int64_t{needs.cpu} * needs.nodes;
  usage.gpu_share += sign * int64_t{needs.gpu} * needs.gpu_share * needs.nodes;
}

void Placer::NoteBrevity(ExperimentIndex experiment, SettingsIndex settings, bool brief) {
  if (brief) {
    brief_.emplace(experiment, settings);
  } else {
    brief_.erase({experiment, settings});
  }
}

// The queue with the lowest rank goes first.
auto Placer::Rank(const Queues::value_type& queue) const {
  const Cluster::Totals& capacity = cluster_.totals();
  const auto usage = usage_.find(queue.first.experiment);
  const auto fraction = [](int64_t used, int64_t all) {
    return static_cast<double>(used) / static_cast<double>(std::max<int64_t>(all, 1));
  };
  const double share = usage == usage_.end()
                           ? 0
                           : std::max(fraction(usage->second.cpu, capacity.cpu),
                                      fraction(usage->second.gpu_share, capacity.gpu_share));
  const uint64_t overtaken = queue.second.overtaken;
  return std::tuple(-int64_t{graph_.settings(queue.first.settings).priority},
                    overtaken == 0 ? std::numeric_limits<uint64_t>::max() : overtaken, share,
                    *queue.second.jobs.begin());
}

SeatFinder Placer::FinderFor(const Queues::value_type& queue) const {
  const auto& [key, waiting] = queue;
  const bool has_choice =
      key.avoided != 0 && cluster_.CouldFit(graph_.settings(key.settings), key.avoided);
  return {graph_, cluster_, graph_.job(*waiting.jobs.begin()), has_choice ? key.avoided : 0};
}

JobIndex Placer::Pop(Queues::iterator queue) {
  const JobIndex job = *queue->second.jobs.begin();
  queue->second.jobs.erase(queue->second.jobs.begin());
  queue_of_[job] = nullptr;
  queue->second.overtaken = 0;
  if (queue->second.jobs.empty()) queues_.erase(queue);
  return job;
}

void Placer::Place(absl::FunctionRef<void(const Placement&)> start) {
  if (queues_.empty() || (cluster_.totals().free_cpu == 0 && brief_.empty())) return;
  if (seen_version_ == cluster_.version() && cluster_.now() < seen_at_ + kLongestBetweenRounds) {
    return;
  }
  PlaceInOrder(start);
  seen_version_ = cluster_.version();
  seen_at_ = cluster_.now();
}

void Placer::PlaceInOrder(absl::FunctionRef<void(const Placement&)> start) {
  using Entry = std::pair<decltype(Rank(*queues_.begin())), Queues::iterator>;
  const auto later = [](const Entry& a, const Entry& b) { return a.first > b.first; };
  std::vector<Entry> order;
  order.reserve(queues_.size());
  for (auto queue = queues_.begin(); queue != queues_.end(); ++queue) {
    if (queue->second.overtaken == 0 && FinderFor(*queue).AwaitsPeers()) {
      queue->second.overtaken = ++overtakings_;
    }
    order.emplace_back(Rank(*queue), queue);
  }
  std::ranges::make_heap(order, later);
  const auto push = [&](Queues::iterator queue) {
    order.emplace_back(Rank(*queue), queue);
    std::ranges::push_heap(order, later);
  };

  Reservations reservations;
  while (!order.empty()) {
    std::ranges::pop_heap(order, later);
    const auto [rank, queue] = order.back();
    order.pop_back();
    if (rank != Rank(*queue)) {  // Its experiment's share has grown meanwhile.
      push(queue);
      continue;
    }
    if (cluster_.totals().free_cpu == 0) {
      if (!cluster_.CouldFit(graph_.settings(queue->first.settings))) continue;
      if (reservations.empty()) PlaceAhead(queue, start);
      return;
    }
    const SeatFinder finder = FinderFor(*queue);
    if (std::vector<Seat> seats = finder.Find(reservations); !seats.empty()) {
      const bool has_more = queue->second.jobs.size() > 1;
      start({Pop(queue), std::move(seats)});
      if (has_more) push(queue);
    } else if (finder.Reserve(reservations) && queue->second.overtaken == 0) {
      queue->second.overtaken = ++overtakings_;
    }
  }
}

void Placer::PlaceAhead(Queues::iterator queue, absl::FunctionRef<void(const Placement&)> start) {
  const Key key = queue->first;
  const Settings& needs = graph_.settings(key.settings);
  if (!brief_.contains({key.experiment, key.settings}) || needs.gpu > 0 || needs.nodes > 1 ||
      key.avoided != 0 || key.suspect) {
    return;
  }
  // Each worker takes at most its part, so that one of them does not hoard the last jobs.
  const size_t part = queue->second.jobs.size() / cluster_.workers().size() + 1;
  for (const auto& [id, worker] : cluster_.workers()) {
    if (!worker.TakesJobs() || !cluster_.CouldFit(worker, needs)) continue;
    for (size_t given = 0;
         given < part && worker.used_cpu + needs.cpu <= worker.offer.cpu * kDepthAhead; ++given) {
      const bool is_last = queue->second.jobs.size() == 1;
      start({Pop(queue), {{id}}, /*ahead=*/true});
      if (is_last) return;
    }
  }
}

std::vector<JobIndex> Placer::Misfits() const {
  std::vector<JobIndex> misfits;
  for (const auto& [key, queue] : queues_) {
    if (cluster_.CouldEverFit(graph_.settings(key.settings))) continue;
    misfits.insert(misfits.end(), queue.jobs.begin(), queue.jobs.end());
  }
  return misfits;
}

std::vector<Placer::Backlog> Placer::Backlogs() const {
  std::vector<Backlog> backlogs;
  backlogs.reserve(queues_.size());
  for (const auto& [key, queue] : queues_) {
    backlogs.push_back({key.settings, *queue.jobs.begin(), queue.jobs.size()});
  }
  std::ranges::sort(backlogs, {}, [&](const Backlog& backlog) {
    return std::pair(-int64_t{graph_.settings(backlog.settings).priority}, backlog.first);
  });
  return backlogs;
}

std::optional<JobIndex> Placer::Reserving() const {
  const Queue* first = nullptr;
  for (const auto& [key, queue] : queues_) {
    if (queue.overtaken != 0 && (first == nullptr || queue.overtaken < first->overtaken)) {
      first = &queue;
    }
  }
  return first == nullptr ? std::nullopt : std::optional(*first->jobs.begin());
}

}  // namespace cairn::core
