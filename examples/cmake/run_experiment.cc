// Runs an experiment on the workspace's server, and prints one of its values.
#include <iostream>

#include "base/status.h"
#include "client/experiment/experiment_file.h"
#include "client/lib/client.h"

namespace {

absl::Status Run(const char* path, const char* address) {
  CAIRN_ASSIGN_OR_RETURN(const auto file, cairn::experiment::ExperimentFile::Load(path));
  CAIRN_ASSIGN_OR_RETURN(const cairn::v1::Experiment graph, file.ToExperiment());
  cairn::client::Client client;
  CAIRN_RETURN_IF_ERROR(client.Submit(graph).status());
  CAIRN_RETURN_IF_ERROR(client.Watch({graph.name()}).status());
  CAIRN_ASSIGN_OR_RETURN(const cairn::v1::Output output, client.GetOutput(address));
  std::cout << (output.path().empty() ? output.json() : output.path()) << "\n";
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 3 ? Run(argv[1], argv[2]) : cairn::Invalid("usage: run_experiment FILE JOB.OUTPUT");
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
