#include "client/experiment/sweep.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/text.h"
#include "base/units.h"
#include "client/experiment/limits.h"
#include "client/experiment/reference.h"
#include "client/experiment/written_size.h"
#include "proto/spec/names.h"

namespace cairn::experiment {
namespace {

// A reference to a job.
struct Use {
  size_t job;
  std::string_view labelled;
  uint32_t line;
};

// One of the tables that are joined to give a job's points: its own `for`, or the points of a job
// that it refers to.
struct Source {
  std::shared_ptr<const Table> table;
  std::string_view name;  // Empty for the job's own `for`.
  uint32_t line;
};

std::vector<Use> UsesOf(const Outline& outline, const Job& job, ReferenceCounter& counter) {
  ReferenceCounter::Tallies references;
  for (const char* key : {"for", "with"}) {
    if (const Node* node = job.node->Find(key)) counter.Count(*node, references);
  }
  std::vector<Use> uses;
  for (const ReferenceCounter::Tally* tally : ReferenceCounter::InOrder(references)) {
    const Reference reference = *AsReference(*tally->first);
    const auto found = outline.job_indexes.find(reference.name);
    if (reference.field.empty() || found == outline.job_indexes.end()) continue;
    uses.push_back({found->second, reference.labelled, tally->first->line});
  }
  return uses;
}

std::string SuggestAxis(std::string_view given, const Axes& axes) {
  return Suggest(given, {axes.begin(), axes.end()});
}

std::string SuggestLabel(std::string_view given, const Table& table, std::string_view axis) {
  std::vector<std::string> labels;
  for (const AxisValue* value : Project(table, {axis}).cells) labels.push_back(value->label);
  return Suggest(given, labels);
}

class JobResolver {
 public:
  JobResolver(const Outline& outline, Job& job)
      : outline_(outline), document_(outline.document), job_(job) {}

  // The jobs that `uses` name are resolved already.
  absl::Status Resolve(const std::vector<Use>& uses) {
    static const auto& unswept = *new std::shared_ptr<const Table>(std::make_shared<Table>());
    if (!job_.own.axes.empty()) {
      sources_.push_back({std::make_shared<Table>(job_.own), "", job_.line});
    }
    absl::flat_hash_set<std::pair<size_t, std::string_view>> seen;
    for (const Use& use : uses) {
      const bool swept = !outline_.jobs[use.job].points->axes.empty() || !use.labelled.empty();
      if (swept && seen.emplace(use.job, use.labelled).second) CAIRN_RETURN_IF_ERROR(Inherit(use));
    }
    CAIRN_RETURN_IF_ERROR(Collapse());
    job_.points = sources_.empty() ? unswept : sources_[0].table;
    for (size_t i = 1; i < sources_.size(); ++i) {
      if (sources_[i].table == job_.points) continue;
      CAIRN_ASSIGN_OR_RETURN(Table joined, Match(*job_.points, sources_[i]));
      job_.points = std::make_shared<Table>(std::move(joined));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Inherit(const Use& use) {
    const Job& target = outline_.jobs[use.job];
    Source source = {target.points, target.name, use.line};
    if (!use.labelled.empty()) {
      CAIRN_ASSIGN_OR_RETURN(Table rest, Pin(*target.points, use));
      source.table = std::make_shared<Table>(std::move(rest));
    }
    if (source.table->axes.empty()) return absl::OkStatus();
    CAIRN_RETURN_IF_ERROR(CheckOwnPointsExist(source));
    sources_.push_back(std::move(source));
    return absl::OkStatus();
  }

  // What is left of a sweep when a reference gives some of its labels.
  absl::StatusOr<Table> Pin(const Table& whole, const Use& use) const {
    const spec::FullName name = *spec::FullName::Parse(use.labelled);
    Table table;
    const Table* rest = &whole;
    for (const auto& [axis, label] : name.labels) {
      if (!rest->Has(axis)) {
        return document_.Error(use.line, "job '", name.name, "' has no axis '", axis, "'; ",
                               SuggestAxis(axis, rest->axes));
      }
      const Table chosen = Filter(*rest, axis, label);
      if (chosen.rows == 0) {
        return document_.Error(use.line, "job '", name.name, "' has no ", axis, "=", label, "; ",
                               SuggestLabel(label, *rest, axis));
      }
      table = Project(chosen, Without(chosen.axes, {axis}));
      rest = &table;
    }
    return table;
  }

  // A point that the user wrote down must not vanish in the join.
  absl::Status CheckOwnPointsExist(const Source& source) const {
    const Axes shared = SharedAxes(job_.own, *source.table);
    if (shared.empty()) return absl::OkStatus();
    const RowIndex index = IndexRows(*source.table, shared);
    for (size_t row = 0; row < job_.own.rows; ++row) {
      if (index.contains(job_.own.Key(row, shared))) continue;
      spec::FullName missing = {.name = std::string(source.name)};
      std::string remedy = "it is swept over other combinations";
      for (const std::string_view axis : shared) {
        const std::string& label = job_.own.At(row, axis)->label;
        missing.labels.emplace_back(axis, label);
        if (Filter(*source.table, axis, label).rows == 0) {
          remedy = SuggestLabel(label, *source.table, axis);
        }
      }
      return document_.Error(source.line, "job '", job_.name, "' refers to ", missing.ToString(),
                             ", which does not exist; ", remedy);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Table> Match(const Table& table, const Source& source) const {
    std::optional<Table> joined = Join(table, *source.table);
    if (!joined) {
      return document_.Error(source.line, "with the axes of '", source.name, "', job '", job_.name,
                             "' is past the limit of ", kMaxJobs, " jobs");
    }
    if (joined->rows == 0) {
      return document_.Error(source.line, "'", source.name, "' has no value of ",
                             absl::StrJoin(SharedAxes(table, *source.table), ", "),
                             " in common with the other jobs that '", job_.name,
                             "' refers to; rename the axis if they are not meant to match");
    }
    return *std::move(joined);
  }

  absl::Status CheckOverAxesExist() const {
    std::set<std::string_view> axes;
    for (const Source& source : sources_) {
      axes.insert(source.table->axes.begin(), source.table->axes.end());
    }
    for (const std::string_view axis : job_.over) {
      if (axes.contains(axis)) continue;
      return document_.Error(job_.node->Find("over")->line, "`over` names '", axis,
                             "', which is no axis of the jobs that '", job_.name, "' refers to; ",
                             SuggestAxis(axis, {axes.begin(), axes.end()}));
    }
    return absl::OkStatus();
  }

  Axes Collapsed(const Table& table) const { return SharedAxes({.axes = job_.over}, table); }

  // Replaces the sources that have collapsed axes by what is left of them. Those that share such an
  // axis are gathered together, so that their lists run in parallel; in `select` all are.
  absl::Status Collapse() {
    if (job_.over.empty()) return absl::OkStatus();
    CAIRN_RETURN_IF_ERROR(CheckOverAxesExist());
    for (size_t first = 0; first < sources_.size(); ++first) {
      if (Collapsed(*sources_[first].table).empty()) continue;
      Gathering gathering = {.table = *sources_[first].table};
      for (size_t other = first + 1; other < sources_.size(); ++other) {
        const Axes theirs = Collapsed(*sources_[other].table);
        const bool apart = Without(theirs, gathering.table.axes) == theirs;
        if (theirs.empty() || (apart && !job_.is_select)) continue;
        CAIRN_ASSIGN_OR_RETURN(gathering.table, Match(gathering.table, sources_[other]));
        sources_.erase(sources_.begin() + other);
        other = first;  // Its axes may tie in one that was passed over.
      }
      gathering.kept = Without(gathering.table.axes, job_.over);
      gathering.groups = IndexRows(gathering.table, gathering.kept);
      sources_[first].table = std::make_shared<Table>(Project(gathering.table, gathering.kept));
      job_.gatherings.push_back(std::move(gathering));
    }
    return absl::OkStatus();
  }

  const Outline& outline_;
  const Document& document_;
  Job& job_;
  std::vector<Source> sources_;
};

struct Visit {
  size_t job;
  std::vector<Use> uses;
  size_t next = 0;
};

absl::Status CycleError(const Outline& outline, const std::vector<Visit>& path,
                        const Use& closing) {
  std::string cycle;
  for (auto visit = std::ranges::find(path, closing.job, &Visit::job); visit != path.end();
       ++visit) {
    absl::StrAppend(&cycle, outline.jobs[visit->job].name, " -> ");
  }
  return outline.document.Error(closing.line, "jobs need each other in a cycle: ", cycle,
                                outline.jobs[closing.job].name);
}

absl::Status AddSize(Outline& outline, const Job& job, ReferenceCounter& counter) {
  const WrittenSize size = MeasureJob(outline, job, counter);
  if (size.largest > kMaxJobBytes) {
    return outline.document.Error(job.line, "written out, job '", job.name,
                                  "' is past the limit of ", FormatBytes(kMaxJobBytes));
  }
  outline.written_bytes += static_cast<uint64_t>(size.total);
  if (outline.written_bytes <= kMaxExperimentBytes) return absl::OkStatus();
  return outline.document.Error(job.line, "with its sweeps written out, the experiment is past ",
                                "the limit of ", FormatBytes(kMaxExperimentBytes));
}

}  // namespace

absl::StatusOr<uint64_t> ResolveSweeps(Outline& outline) {
  uint64_t count = 0;
  ReferenceCounter counter;
  // Depth first, with a stack of our own: a chain may be a million jobs deep.
  std::vector<bool> entered(outline.jobs.size());
  std::vector<Visit> path;
  const auto enter = [&](size_t index) {
    entered[index] = true;
    path.push_back({index, UsesOf(outline, outline.jobs[index], counter)});
  };
  for (size_t start = 0; start < outline.jobs.size(); ++start) {
    if (!entered[start]) enter(start);
    while (!path.empty()) {
      Visit& visit = path.back();
      if (visit.next < visit.uses.size()) {
        const Use use = visit.uses[visit.next++];
        if (outline.jobs[use.job].points != nullptr) continue;
        if (entered[use.job]) return CycleError(outline, path, use);
        enter(use.job);
        continue;
      }
      Job& job = outline.jobs[visit.job];
      CAIRN_RETURN_IF_ERROR(JobResolver(outline, job).Resolve(visit.uses));
      count += job.points->rows;
      if (count > kMaxJobs) {
        return outline.document.Error(job.line, "the experiment is past the limit of ", kMaxJobs,
                                      " jobs");
      }
      CAIRN_RETURN_IF_ERROR(AddSize(outline, job, counter));
      path.pop_back();
    }
  }
  return count;
}

}  // namespace cairn::experiment
