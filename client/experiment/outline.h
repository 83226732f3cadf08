// An experiment file with its structure checked, before its sweeps are written out.
#pragma once

#include <deque>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "cairn/v1/graph.pb.h"
#include "client/experiment/document.h"
#include "client/experiment/table.h"

namespace cairn::experiment {

struct Input {
  std::string_view name;
  std::string path;
  std::string id;
  bool manifest = false;
  bool stage = false;
  uint32_t line = 0;
};

// How `over` collapses axes of the jobs that a job refers to: such a reference becomes a list, with
// an item for each value of those axes. Axes that vary together share one Gathering.
struct Gathering {
  Table table;      // The points of the jobs that are referred to.
  Axes kept;        // The axes of `table` that `over` does not name. The job is swept over these.
  RowIndex groups;  // The rows of `table` that make up one list, by their values on `kept`.
};

// One entry of `jobs`.
struct Job {
  std::string_view name;
  uint32_t line = 0;
  const Node* node = nullptr;
  bool is_select = false;
  Table own;  // The points that its own `for` lists, without those that it inherits.
  Axes over;
  // ResolveSweeps sets these two. Each row of `points` becomes one job.
  std::shared_ptr<const Table> points;
  std::vector<Gathering> gatherings;
};

// Its parts point into each other, so it stays where it is made.
struct Outline {
  Outline(std::string file_name, std::filesystem::path file_folder)
      : document(std::move(file_name)), folder(std::move(file_folder)) {}
  Outline(const Outline&) = delete;
  Outline& operator=(const Outline&) = delete;

  // Fills in all but the jobs' points and gatherings.
  absl::Status Read(const Node& root);

  // Makes a path absolute. A relative one starts from the file's folder, or from the current folder
  // if `--set` gave it.
  absl::StatusOr<std::string> PathOf(const Node& scalar) const;

  // Reads the value of an `environment` key, which is a path, `none` or a map.
  absl::StatusOr<v1::Environment> EnvironmentOf(const Node& node) const;

  const Job* FindJob(std::string_view job_name) const;

  Document document;
  std::filesystem::path folder;
  std::string name;
  std::optional<v1::Environment> environment;
  std::vector<Input> inputs;
  absl::flat_hash_set<std::string_view> input_names;
  std::vector<Job> jobs;
  absl::flat_hash_map<std::string_view, size_t> job_indexes;
  std::deque<AxisValue> axis_values;
  uint64_t written_bytes = 0;  // Of all jobs, as limits.h counts; ResolveSweeps sets it.
};

}  // namespace cairn::experiment
