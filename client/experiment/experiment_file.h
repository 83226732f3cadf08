// Reads an experiment file (docs/writing/experiments.md) into the flat graph that the server takes.
//
// The file's structure, references and sweeps are checked here; kinds, their parameters and
// outputs, and whether inputs exist are the server's to check. A mistake is kInvalidArgument or
// kNotFound, and starts with "FILE:LINE: ".
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cairn/v1/graph.pb.h"

namespace cairn::experiment {

struct Outline;

class ExperimentFile {
 public:
  // Each override is KEY=VALUE, as `--set` takes it. A file whose name ends in .py is a recipe
  // (docs/writing/python.md), and is executed.
  static absl::StatusOr<ExperimentFile> Load(const std::filesystem::path& path,
                                             const std::vector<std::string>& overrides = {});

  // The same for a YAML file's `bytes`, where `path` serves for messages and relative paths.
  static absl::StatusOr<ExperimentFile> Parse(std::string bytes, const std::filesystem::path& path,
                                              const std::vector<std::string>& overrides = {});

  const std::string& name() const;
  uint64_t job_count() const { return job_count_; }

  // Writes the graph out in pieces of about 1 MB, so that a large sweep is never in memory whole.
  // Stops at the first error, which may be one of `take` or, in a large file, a mistake in a job.
  absl::Status Expand(const std::function<absl::Status(const v1::Experiment& piece)>& take) const;

  // The whole graph at once.
  absl::StatusOr<v1::Experiment> ToExperiment() const;

 private:
  ExperimentFile() = default;

  // One of these two is set.
  std::shared_ptr<const Outline> outline_;
  std::shared_ptr<const std::vector<v1::Experiment>> recipe_pieces_;
  std::string origin_;  // As in v1::Experiment.
  uint64_t job_count_ = 0;
};

}  // namespace cairn::experiment
