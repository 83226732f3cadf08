// Finds the jobs that a user means by a name, a sweep, an experiment or the start of an id.
// client.proto describes these forms.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/service/ledger/ledger.h"

namespace cairn::server {

// A job as it was addressed.
struct Named {
  core::JobIndex job;
  uint32_t length = 0;
  std::optional<core::NameRef> name;  // Unset if it has no name, or only one that is retired.
  bool by_id = false;

  static Named Of(const core::Graph& graph, core::NameRef ref);
  // Gives the job under that one of its names which was submitted last.
  static Named Of(const core::Graph& graph, core::JobIndex job);
};

// The jobs that some targets mean. A whole experiment is one entry and not a list of its jobs, so
// that counting them takes no time.
struct Selection {
  std::vector<core::ExperimentIndex> experiments;
  std::vector<Named> jobs;  // Outside those experiments.

  void ForEach(const core::Graph& graph, absl::FunctionRef<void(const Named&)> visit) const;
  bool Contains(core::NameRef ref) const;
};

// The experiments that are not forgotten. The one that was submitted last comes first.
std::vector<core::ExperimentIndex> LiveExperiments(const core::Graph& graph);
absl::StatusOr<core::ExperimentIndex> FindExperiment(const core::Graph& graph,
                                                     const std::string& name);

using Targets = google::protobuf::RepeatedPtrField<std::string>;

// No targets means every experiment.
absl::StatusOr<Selection> Select(const Ledger& ledger, const Targets& targets);

absl::StatusOr<Named> FindJob(const Ledger& ledger, const std::string& address);

struct OutputAddress {
  std::string job;
  std::string output;  // Empty if there is none.
  std::string key;
};
OutputAddress SplitOutputAddress(const std::string& address);

}  // namespace cairn::server
