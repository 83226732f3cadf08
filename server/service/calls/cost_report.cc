// `cairn usage`: the sums of attempts' costs, read in steps between which the scheduler goes on.
#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <set>

#include "absl/strings/strip.h"
#include "base/status.h"
#include "server/service/calls/calls.h"
#include "server/service/costs/cost.h"
#include "server/service/engine/engine.h"
#include "server/service/ledger/summaries.h"

namespace cairn::server {
namespace {

// A step looks at so many jobs, which takes a few milliseconds. Asking the database for a job's
// attempts takes as long as several looks.
constexpr int kLooksInAStep = 20'000;
constexpr int kLooksInAQuery = 20;

// A name that a job's cost counts for.
struct Payer {
  core::ExperimentIndex experiment;
  uint32_t length;
  std::string name;
};

Payer PayerOf(const core::Graph& graph, core::NameRef ref) {
  return {ref.experiment, graph.name(ref).length, graph.name(ref).text};
}

// Keeps one name for each experiment: the first of those with the greatest length.
void AddPayer(Payer payer, std::vector<Payer>& payers) {
  const auto known = std::ranges::find(payers, payer.experiment, &Payer::experiment);
  if (known == payers.end()) {
    payers.push_back(std::move(payer));
  } else if (payer.length > known->length) {
    *known = std::move(payer);
  }
}

template <typename Key>
std::vector<std::pair<Key, Cost>> CostliestFirst(const std::map<Key, Cost>& costs) {
  std::vector<std::pair<Key, Cost>> sorted(costs.begin(), costs.end());
  std::ranges::stable_sort(sorted,
                           [](const auto& a, const auto& b) { return a.second.Exceeds(b.second); });
  return sorted;
}

class CostReport {
 public:
  explicit CostReport(const v1::GetUsageRequest& request) : request_(request) {}

  absl::Status Begin(const Ledger& ledger) {
    since_ = request_.has_last_seconds() ? ledger.unix_seconds - request_.last_seconds()
                                         : request_.since_unix_seconds();
    for (const std::string& target : request_.targets()) {
      CAIRN_RETURN_IF_ERROR(AddTarget(ledger, target));
    }
    // Jobs that are submitted meanwhile are left out, so that it ends.
    end_ = ledger.graph().job_count();
    return absl::OkStatus();
  }

  // Returns false once all jobs have been looked at.
  bool Step(const Ledger& ledger) {
    const bool only_named_jobs = !request_.targets().empty() && chosen_experiments_.empty();
    for (int looks = 0; looks < kLooksInAStep; ++next_) {
      if (only_named_jobs) {
        const auto chosen = chosen_jobs_.lower_bound(next_);
        next_ = chosen == chosen_jobs_.end() ? end_ : chosen->first;
      }
      if (next_ >= end_) return false;
      looks += AddJob(ledger, next_) ? kLooksInAQuery : 1;
    }
    return true;
  }

  // Drops the jobs that will not be listed, so that memory does not grow with them.
  void KeepCostliestJobs() {
    if (!request_.has_max_jobs() || jobs_.size() <= request_.max_jobs()) return;
    std::nth_element(jobs_.begin(), jobs_.begin() + request_.max_jobs(), jobs_.end(), ComesFirst);
    jobs_.resize(request_.max_jobs());
  }

  void Send(Replies<v1::GetUsageResponse> replies) {
    *reply_.mutable_total() = total_.ToMessage();
    for (const auto& [index, cost] : CostliestFirst(by_experiment_)) {
      v1::ExperimentCost& entry = *reply_.add_experiments();
      entry.set_name(experiments_.at(index).name);
      entry.set_forgotten(experiments_.at(index).submission == 0);
      *entry.mutable_cost() = cost.ToMessage();
    }
    for (const auto& [outcome, cost] : CostliestFirst(by_outcome_)) {
      v1::OutcomeCost& entry = *reply_.add_outcomes();
      entry.set_outcome(static_cast<v1::Outcome>(outcome));
      *entry.mutable_cost() = cost.ToMessage();
    }
    std::ranges::sort(jobs_, ComesFirst);
    for (const JobRow& job : jobs_) {
      if (reply_.jobs_size() == kJobsPerReply) {
        if (!replies.send(reply_)) return;
        reply_.Clear();
      }
      v1::JobCost& entry = *reply_.add_jobs();
      entry.set_experiment(experiments_.at(job.experiment).name);
      entry.set_name(job.name);
      entry.set_id(job.id.ToHex());
      *entry.mutable_cost() = job.cost.ToMessage();
    }
    replies.send(reply_);
  }

 private:
  struct JobRow {
    core::JobIndex index = 0;
    core::JobId id;
    core::ExperimentIndex experiment = 0;
    std::string name;
    Cost cost;
  };

  static bool ComesFirst(const JobRow& a, const JobRow& b) {
    return a.cost.Exceeds(b.cost) || (!b.cost.Exceeds(a.cost) && a.index < b.index);
  }

  absl::Status AddTarget(const Ledger& ledger, const std::string& target) {
    const core::Graph& graph = ledger.graph();
    Targets alone;
    *alone.Add() = target;
    const absl::StatusOr<Selection> selection = Select(ledger, alone);
    if (!selection.ok()) {
      // No other verb knows a forgotten experiment, but its hours were spent all the same.
      for (core::ExperimentIndex index = 0; index < graph.experiments().size(); ++index) {
        if (graph.experiments()[index].record.name != absl::StripSuffix(target, "/")) continue;
        chosen_experiments_.insert(index);
        return absl::OkStatus();
      }
      return selection.status();
    }
    chosen_experiments_.insert(selection->experiments.begin(), selection->experiments.end());
    for (const Named& named : selection->jobs) {
      std::vector<Payer>& payers = chosen_jobs_[named.job];
      if (named.name && !named.by_id) {
        AddPayer(PayerOf(graph, *named.name), payers);
        continue;
      }
      for (const core::NameRef ref : graph.job(named.job).names) {
        AddPayer(PayerOf(graph, ref), payers);
      }
    }
    return absl::OkStatus();
  }

  bool IsChosen(core::ExperimentIndex experiment) const {
    return request_.targets().empty() || chosen_experiments_.contains(experiment);
  }

  // Returns whether it had to ask the database.
  bool AddJob(const Ledger& ledger, core::JobIndex index) {
    const core::Graph& graph = ledger.graph();
    const core::Job& job = graph.job(index);
    if (job.history().last_attempt == 0) return false;
    const auto chosen = chosen_jobs_.find(index);
    const bool is_chosen = chosen != chosen_jobs_.end();
    std::vector<Payer> payers = is_chosen ? chosen->second : std::vector<Payer>();
    uint32_t longest = 0;
    for (const core::NameRef ref : job.names) {
      longest = std::max(longest, graph.name(ref).length);
      if (IsChosen(ref.experiment)) AddPayer(PayerOf(graph, ref), payers);
    }
    if (payers.empty() && !job.names.empty()) return false;

    JobRow row = {index, job.id};
    std::set<core::ExperimentIndex> charged;
    bool is_adopted = !job.history().finished.empty();
    for (const db::AttemptCost& attempt : db::ReadAttemptCosts(ledger.db, index)) {
      is_adopted = is_adopted && attempt.number != job.history().result_attempt;
      // A job that has no name any more counts for the experiment on whose account it ran.
      if (job.names.empty()) {
        payers.clear();
        if (is_chosen || IsChosen(attempt.experiment)) payers.push_back({attempt.experiment});
      }
      const std::optional<Cost> cost = CostOf(ledger, index, attempt, since_);
      bool counts = false;
      for (const Payer& payer : payers) {
        // A name that asks for 10 epochs is not charged for the attempt that went on to another
        // name's 20.
        if (!cost || payer.length < std::min(attempt.length, longest)) continue;
        experiments_.try_emplace(payer.experiment, graph.experiments()[payer.experiment].record);
        by_experiment_[payer.experiment] += *cost;
        charged.insert(payer.experiment);
        if (std::exchange(counts, true)) continue;
        row.experiment = payer.experiment;
        row.name = payer.name;
      }
      if (!counts) continue;
      row.cost += *cost;
      by_outcome_[attempt.open ? db::Outcome::kNone : attempt.outcome] += *cost;
    }
    if (is_adopted && (!job.names.empty() || is_chosen)) {
      reply_.set_adopted_job_count(reply_.adopted_job_count() + 1);
    }
    if (charged.empty()) return true;
    if (charged.size() > 1) reply_.set_shared_job_count(reply_.shared_job_count() + 1);
    reply_.set_job_count(reply_.job_count() + 1);
    if (job.names.empty()) row.name = ShortName(ledger, index);
    total_ += row.cost;
    jobs_.push_back(std::move(row));
    return true;
  }

  const v1::GetUsageRequest& request_;
  double since_ = 0;
  std::set<core::ExperimentIndex> chosen_experiments_;
  std::map<core::JobIndex, std::vector<Payer>> chosen_jobs_;
  core::JobIndex next_ = 0;
  core::JobIndex end_ = 0;

  std::map<core::ExperimentIndex, db::Experiment> experiments_;
  Cost total_;
  std::map<core::ExperimentIndex, Cost> by_experiment_;
  std::map<db::Outcome, Cost> by_outcome_;
  std::deque<JobRow> jobs_;
  v1::GetUsageResponse reply_;
};

}  // namespace

absl::Status GetUsage(Engine& engine, const v1::GetUsageRequest& request,
                      Replies<v1::GetUsageResponse> replies) {
  if (request.has_since_unix_seconds() && request.has_last_seconds()) {
    return Invalid("give the start as a time or as a duration, not as both");
  }
  if (!std::isfinite(request.since_unix_seconds()) || !std::isfinite(request.last_seconds()) ||
      request.last_seconds() < 0) {
    return Invalid("`since` must be a time, or a duration that is not negative");
  }
  CostReport report(request);
  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) { return report.Begin(ledger); }));
  for (bool has_more = true; has_more;) {
    if (engine.shutting_down()) return absl::UnavailableError("the server is shutting down");
    if (replies.cancelled()) return absl::CancelledError();
    CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) {
      has_more = report.Step(ledger);
      return absl::OkStatus();
    }));
    report.KeepCostliestJobs();
  }
  report.Send(replies);
  return absl::OkStatus();
}

}  // namespace cairn::server
