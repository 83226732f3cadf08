// Converts a model graph to ONNX. It needs neither LibTorch nor Python.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/graph/program.h"

namespace cairn::exporter {

class Builder;
class Dispatcher;

inline constexpr int kOldestOpset = 18;
inline constexpr int kNewestOpset = 23;

struct PassOptions {
  bool remove_unused = true;
  bool remove_identity = true;
  bool constant_folding = true;
  bool remove_duplicates = true;                     // Equal initializers, and equal nodes.
  std::optional<std::vector<std::string>> patterns;  // By default, all of PatternNames().
  int max_iterations = 10;
};

struct FunctionOptions {
  // Weights of fewer bytes than this are embedded in a function; the others are its last inputs.
  int64_t embed_below = 0;
  bool merge_allowed = true;   // Equal functions of one name become one.
  bool rename_allowed = true;  // Different functions of one name get numbers.
};

struct Options {
  int opset = 21;
  std::map<std::string, int> other_opsets;  // By domain.
  // By default inputs keep the graph's names, and outputs are output_0, output_1...
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  // For each input and output, names for its varying axes.
  std::vector<std::map<int, std::string>> input_axes;
  std::vector<std::map<int, std::string>> output_axes;
  // Conditions on the inputs' sizes, written like graph::Program::guards, which they replace. A run
  // of the model fails if one is false.
  std::optional<std::vector<std::string>> guards;
  std::map<std::string, std::string> metadata;

  bool optimize = true;
  PassOptions passes;
  // Whether an output may lack a type or a rank, as the result of a node that ONNX does not know
  // does. It matters only for a graph that records no types, such as one of built-in layers. A
  // captured graph records those of all results.
  bool allow_untyped_output = false;

  // Modules (by full class name) and operators that become local functions; "*" means all.
  std::set<std::string> module_functions;
  std::set<std::string> operator_functions;
  FunctionOptions functions;

  const Dispatcher* dispatcher = nullptr;
  std::set<std::string> stop_at;  // Making a value of such a name is an error that shows the graph.
  std::function<void(size_t done, size_t total, const graph::Node& node)> on_node;
};

// What one pass did in one iteration. `added` and `removed` count nodes.
struct PassRecord {
  std::string name;
  int iteration = 0;
  int matches = 0;
  int added = 0;
  int removed = 0;
  double seconds = 0;
};

struct Report {
  std::map<std::string, int> operators;  // How often each was converted.
  std::vector<PassRecord> passes;
  std::vector<std::string> guards;  // Those that the model enforces.
  // Buffers and inputs that the module writes to. An ONNX model has no state, so it does not.
  std::vector<std::string> dropped_updates;
  double convert_seconds = 0;
  double optimize_seconds = 0;
  int nodes = 0;
};

struct Exported {
  std::shared_ptr<Builder> builder;
  FunctionOptions functions;
  Report report;
};

// If operators cannot be converted, the status is kUnimplemented and lists them all. Its payload
// under kUnsupportedPayload has their names, one on each line.
absl::StatusOr<Exported> Convert(const graph::Program& program, const Options& options);
inline constexpr char kUnsupportedPayload[] = "cairn/unsupported-operators";

// One of a module's programs, which is right at some sizes of the inputs. Conditions are written as
// a program's guards are.
struct Branch {
  // Programs are read one at a time, since each has a copy of the weights.
  std::function<absl::StatusOr<graph::Program>()> read;
  std::string condition;
};

struct Requirement {
  std::string condition;
  std::string message;  // It follows "the model requires".
};

// A model that runs the first branch whose condition holds, or else the last. It fails where one of
// the requirements is false. The first branch has all the inputs, and `options.input_axes` names
// each of their varying axes. All give outputs of the same types and ranks.
absl::StatusOr<Exported> ConvertBranches(const std::vector<Branch>& branches,
                                         const std::vector<Requirement>& requirements,
                                         const Options& options);

// Writes the model, once ONNX's checker has accepted it. Tensors of `external_threshold` bytes or
// more go to PATH.data; with no threshold, that happens only to a model too large for one file.
absl::Status Save(const Exported& model, const std::filesystem::path& path,
                  std::optional<int64_t> external_threshold = std::nullopt);

struct Initializer {
  std::string name;
  formats::TensorType type;
  graph::Bytes data;
  int64_t offset = 0;  // In the side file.
};

struct Serialized {
  std::string model;                 // A ModelProto.
  std::vector<Initializer> tensors;  // Those that it does not hold.
};

// Like Save, but in memory. An external tensor's location is "#NAME".
absl::StatusOr<Serialized> Serialize(const Exported& model,
                                     std::optional<int64_t> external_threshold = std::nullopt);
// A model of functions alone, of which the last is the whole graph. Weights of `embed_below` bytes
// or more are its last inputs.
absl::StatusOr<Serialized> SerializeAsFunction(const Exported& model, const std::string& domain,
                                               const std::string& name, int64_t embed_below);

std::vector<std::string> PatternNames();

}  // namespace cairn::exporter
