#include "server/service/ledger/addresses.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "proto/spec/names.h"

namespace cairn::server {
namespace {

using core::ExperimentIndex;

constexpr size_t kShortestIdPrefix = 4;

// Where the job's name starts, which is after "experiment/" if there is one. A slash inside a label
// does not count.
size_t NameStart(std::string_view address) {
  const size_t slash = address.substr(0, address.find('[')).find('/');
  return slash == std::string_view::npos ? 0 : slash + 1;
}

std::vector<Named> MatchIn(const core::Graph& graph, ExperimentIndex experiment,
                           const std::string& name) {
  const std::optional<spec::FullName> pattern = spec::FullName::Parse(name);
  if (!pattern) return {};
  const std::string sweep = pattern->name + "[";
  const std::vector<db::JobName>& names = graph.experiments()[experiment].names;
  std::vector<Named> matches;
  for (uint32_t position = 0; position < names.size(); ++position) {
    const std::string& candidate = names[position].text;
    if (candidate == name) return {Named::Of(graph, core::NameRef{experiment, position})};
    if (!candidate.starts_with(sweep)) continue;
    const spec::FullName full = spec::FullName::Parse(candidate).value_or(spec::FullName());
    const auto has = [&](const auto& label) { return std::ranges::count(full.labels, label) > 0; };
    if (std::ranges::all_of(pattern->labels, has)) {
      matches.push_back(Named::Of(graph, core::NameRef{experiment, position}));
    }
  }
  return matches;
}

absl::StatusOr<std::vector<Named>> MatchId(const core::Graph& graph, const std::string& prefix) {
  std::vector<Named> matches;
  if (prefix.size() < kShortestIdPrefix || prefix.size() > 64) return matches;
  const auto padded = core::JobId::FromHex(prefix + std::string(64 - prefix.size(), '0'));
  if (!padded) return matches;
  for (core::JobIndex job = 0; job < graph.job_count(); ++job) {
    const core::JobId& id = graph.job(job).id;
    if (id.bytes[0] != padded->bytes[0] || id.bytes[1] != padded->bytes[1]) continue;
    if (!id.ToHex().starts_with(absl::AsciiStrToLower(prefix))) continue;
    matches.emplace_back(Named::Of(graph, job)).by_id = true;
  }
  if (matches.size() <= 1) return matches;
  return Invalid(matches.size(), " jobs have an id that starts with ", prefix,
                 "; give more digits");
}

absl::Status NoSuch(const core::Graph& graph, const std::vector<ExperimentIndex>& searched,
                    const std::string& address, const std::string& name) {
  if (searched.empty()) {
    return absl::NotFoundError(
        absl::StrCat("there is no job '", address,
                     "': nothing has been submitted to this workspace; see `cairn run`"));
  }
  const std::string base = name.substr(0, name.find('['));
  std::set<std::string> names;
  for (const ExperimentIndex index : searched) {
    const core::Experiment& experiment = graph.experiments()[index];
    if (name == address) names.insert(experiment.record.name);
    for (const db::JobName& known : experiment.names) {
      const std::string_view its_base =
          std::string_view(known.text).substr(0, known.text.find('['));
      if (names.size() < 5000) names.emplace(its_base == base ? known.text : its_base);
    }
  }
  return absl::NotFoundError(absl::StrCat("there is no job '", address, "'; ",
                                          Suggest(name, {names.begin(), names.end()})));
}

absl::StatusOr<std::vector<Named>> Match(const Ledger& ledger, const std::string& address) {
  const core::Graph& graph = ledger.graph();
  std::vector<ExperimentIndex> searched = LiveExperiments(graph);
  const size_t start = NameStart(address);
  const std::string name = address.substr(start);
  if (start > 0) {
    CAIRN_ASSIGN_OR_RETURN(const ExperimentIndex only,
                           FindExperiment(graph, address.substr(0, start - 1)));
    searched = {only};
  }
  for (const ExperimentIndex experiment : searched) {
    if (auto matches = MatchIn(graph, experiment, name); !matches.empty()) return matches;
  }
  const std::vector<db::RetiredName> retired = ledger.db.FindRetired(name);
  for (const ExperimentIndex experiment : searched) {
    const auto found = std::ranges::find(retired, experiment, &db::RetiredName::experiment);
    if (found != retired.end()) return std::vector<Named>{{found->job, found->length}};
  }
  CAIRN_ASSIGN_OR_RETURN(std::vector<Named> by_id, MatchId(graph, address));
  if (!by_id.empty()) return by_id;
  return NoSuch(graph, searched, address, name);
}

}  // namespace

std::vector<ExperimentIndex> LiveExperiments(const core::Graph& graph) {
  std::vector<ExperimentIndex> live;
  for (ExperimentIndex index = 0; index < graph.experiments().size(); ++index) {
    if (graph.experiments()[index].record.submission != 0) live.push_back(index);
  }
  std::ranges::sort(live, std::greater(), [&](ExperimentIndex index) {
    return graph.experiments()[index].record.submission;
  });
  return live;
}

absl::StatusOr<ExperimentIndex> FindExperiment(const core::Graph& graph, const std::string& name) {
  if (const std::optional<ExperimentIndex> found = graph.FindExperiment(name)) return *found;
  std::vector<std::string> names;
  for (const ExperimentIndex index : LiveExperiments(graph)) {
    names.push_back(graph.experiments()[index].record.name);
  }
  return absl::NotFoundError(
      absl::StrCat("there is no experiment '", name, "'; ", Suggest(name, names)));
}

Named Named::Of(const core::Graph& graph, core::NameRef ref) {
  return {graph.name(ref).job, graph.name(ref).length, ref};
}

Named Named::Of(const core::Graph& graph, core::JobIndex index) {
  const core::Job& job = graph.job(index);
  if (job.names.empty()) {
    return {index, job.history().finished.empty() ? job.next_length
                                                  : std::ranges::max(job.history().finished)};
  }
  return Of(graph, *std::ranges::max_element(job.names, {}, [&](core::NameRef ref) {
              return graph.experiments()[ref.experiment].record.submission;
            }));
}

void Selection::ForEach(const core::Graph& graph,
                        absl::FunctionRef<void(const Named&)> visit) const {
  for (const ExperimentIndex experiment : experiments) {
    for (uint32_t position = 0; position < graph.experiments()[experiment].names.size();
         ++position) {
      visit(Named::Of(graph, core::NameRef{experiment, position}));
    }
  }
  for (const Named& named : jobs) visit(named);
}

bool Selection::Contains(core::NameRef ref) const {
  return std::ranges::binary_search(experiments, ref.experiment) ||
         std::ranges::binary_search(jobs, std::optional(ref), {}, &Named::name);
}

absl::StatusOr<Selection> Select(const Ledger& ledger, const Targets& targets) {
  Selection selection;
  if (targets.empty()) selection.experiments = LiveExperiments(ledger.graph());
  for (const std::string& target : targets) {
    const std::string_view name = absl::StripSuffix(target, "/");
    if (const std::optional<ExperimentIndex> experiment = ledger.graph().FindExperiment(name)) {
      selection.experiments.push_back(*experiment);
      continue;
    }
    CAIRN_ASSIGN_OR_RETURN(const std::vector<Named> matches, Match(ledger, target));
    selection.jobs.insert(selection.jobs.end(), matches.begin(), matches.end());
  }
  auto& [experiments, jobs] = selection;
  std::ranges::sort(experiments);
  experiments.erase(std::ranges::unique(experiments).begin(), experiments.end());
  const auto identity = [](const Named& named) { return std::pair(named.name, named.job); };
  std::ranges::sort(jobs, {}, identity);
  jobs.erase(std::ranges::unique(jobs, {}, identity).begin(), jobs.end());
  std::erase_if(jobs, [&](const Named& named) {
    return named.name && std::ranges::binary_search(selection.experiments, named.name->experiment);
  });
  return selection;
}

absl::StatusOr<Named> FindJob(const Ledger& ledger, const std::string& address) {
  CAIRN_ASSIGN_OR_RETURN(const std::vector<Named> matches, Match(ledger, address));
  if (matches.size() == 1) return matches[0];
  return Invalid("'", address, "' is a sweep of ", matches.size(), " jobs; name one, as in '",
                 ledger.graph().name(*matches[0].name).text, "'");
}

OutputAddress SplitOutputAddress(const std::string& address) {
  size_t end = NameStart(address);
  for (bool in_labels = false; end < address.size() && (in_labels || address[end] != '.'); ++end) {
    if (in_labels && address[end] == '\\') {
      ++end;
    } else if (address[end] == '[' || address[end] == ']') {
      in_labels = address[end] == '[';
    }
  }
  if (end >= address.size()) return {address};
  const size_t dot = address.find('.', end + 1);
  if (dot == std::string::npos) return {address.substr(0, end), address.substr(end + 1)};
  return {address.substr(0, end), address.substr(end + 1, dot - end - 1), address.substr(dot + 1)};
}

}  // namespace cairn::server
