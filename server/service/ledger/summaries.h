// Jobs, in the words and messages that clients get.
#pragma once

#include <string>
#include <vector>

#include "cairn/v1/client.pb.h"
#include "server/service/ledger/addresses.h"
#include "server/service/ledger/edits.h"

namespace cairn::server {

// These give "experiment/name" and "name". A job that no experiment has any more is shown by the
// start of its id, with the name that it once had.
std::string DisplayName(const Ledger& ledger, core::JobIndex job);
std::string ShortName(const Ledger& ledger, core::JobIndex job);
// What a command takes for the job: "experiment/name", or the start of its id.
std::string AddressOf(const Ledger& ledger, core::JobIndex job);
std::string NameForId(const Ledger& ledger, const std::string& id);

std::string StateText(core::State state);
std::string OutcomeText(db::Outcome outcome);

core::State StateOf(const Ledger& ledger, const Named& named);
// The job's recipe, with the number of epochs that this name asks for.
absl::StatusOr<spec::Recipe> RecipeAsNamed(const Ledger& ledger, const Named& named);

// Why the output that `use` names is not there, as in "needs train.model_dir, but train failed".
std::string DescribeUnmet(const Ledger& ledger, const core::Use& use);

v1::Needs ToMessage(const spec::Settings& settings);
v1::Point ToMessage(const db::Point& point);
void AddSources(const db::Sources& sources,
                google::protobuf::RepeatedPtrField<v1::SourceFile>& message);
v1::Output ForClient(const Ledger& ledger, const db::Output& output);
void AddValues(const Ledger& ledger, const Named& named, v1::JobSummary& summary);
void AddCounts(const core::StateCounts& counts,
               google::protobuf::RepeatedPtrField<v1::StateCount>& message);
core::StateCounts CountStates(const Ledger& ledger, const Selection& selection);

// Describes jobs as the rows of `cairn status` do.
class Summarizer {
 public:
  // With this constructor, no job counts as stale.
  explicit Summarizer(const Ledger& ledger) : ledger_(ledger) {}
  // Finding stale jobs takes a pass over the whole graph.
  Summarizer(const Ledger& ledger, const Edits& edits);

  v1::JobSummary operator()(const Named& named) const;
  bool IsStale(core::JobIndex job) const { return job < stale_.size() && stale_[job]; }
  // Gives at least one reason for a job that is stale.
  std::vector<std::string> WhyStale(core::JobIndex job) const;

 private:
  void AddActivity(core::JobIndex job, v1::JobSummary& summary) const;

  const Ledger& ledger_;
  const Edits* edits_ = nullptr;
  std::vector<bool> stale_;
};

}  // namespace cairn::server
