#include "client/cli/verbs/completion.h"

#include <unistd.h>

#include <set>

#include "base/status.h"
#include "client/cli/console/terminal.h"
#include "client/cli/session/session.h"
#include "client/cli/verbs/verbs.h"
#include "proto/spec/kinds/kinds.h"

namespace cairn {

std::string_view EmbeddedFile(std::string_view name);

namespace cli {
namespace {

using Words = std::set<std::string>;

constexpr int kMostJobsOfSweep = 500;

void AddJobsOfSweep(client::Client& client, const std::string& sweep, const std::string& prefix,
                    Words& words) {
  v1::GetStatusRequest request;
  request.add_targets(sweep);
  request.set_limit(kMostJobsOfSweep);
  const auto status = client.GetStatus(request).value_or(v1::GetStatusResponse());
  for (const v1::JobSummary& job : status.jobs()) words.insert(prefix + job.name());
}

// The jobs of a sweep are listed one by one only once the sweep's name has been typed.
Words Addresses(client::Client& client, bool targets, const std::string& start) {
  Words words;
  const auto all = client.ListExperiments().value_or(v1::ListExperimentsResponse());
  for (const v1::ExperimentSummary& experiment : all.experiments()) {
    const std::string folder = experiment.name() + "/";
    if (targets) words.insert(experiment.name());
    const std::string prefix = start.starts_with(folder) ? folder : "";
    const auto graph = client.GetGraph(experiment.name()).value_or(v1::GetGraphResponse());
    for (const v1::GraphNode& node : graph.nodes()) {
      const std::string name = prefix + node.name();
      const bool spelt_out = !node.axes().empty() && start.starts_with(name);
      if (spelt_out) AddJobsOfSweep(client, folder + node.name(), prefix, words);
      if (!spelt_out || targets) words.insert(node.axes().empty() || targets ? name : name + "[");
    }
  }
  return words;
}

Words Outputs(client::Client& client, const std::string& start) {
  Words words;
  for (const std::string& job : Addresses(client, /*targets=*/false, start)) {
    if (!start.starts_with(job + ".")) {
      words.insert(job.ends_with('[') ? job : job + ".");
      continue;
    }
    const auto details = client.GetJob(job).value_or(v1::GetJobResponse());
    for (const v1::Output& output : details.outputs()) words.insert(job + "." + output.name());
  }
  return words;
}

}  // namespace

std::vector<std::string> CandidatesFor(const std::string& argument, const std::string& start) {
  alarm(3);  // A busy workspace must not freeze the shell.
  Session session;
  Words words;
  if (argument == "SHELL") words = {"bash", "fish", "zsh"};
  if (argument == "JOB.OUTPUT") words = Outputs(session.client(), start);
  if (argument == "JOB" || argument == "OTHER" || argument == "TARGET") {
    words = Addresses(session.client(), argument == "TARGET", start);
  }
  if (argument == "KIND") {
    for (const spec::Kind& kind : spec::AllKinds()) words.insert(kind.name);
  }
  return {words.begin(), words.end()};
}

absl::Status Completion(const Arguments& arguments) {
  const std::string_view script = EmbeddedFile("completion." + arguments.subject);
  if (script.empty()) {
    return Invalid("there is no completion for '", arguments.subject,
                   "'; choose bash, fish or zsh");
  }
  Write(script);
  return absl::OkStatus();
}

}  // namespace cli
}  // namespace cairn
