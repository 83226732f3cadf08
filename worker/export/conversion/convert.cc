// The steps from a program to a finished model.
#include <algorithm>
#include <chrono>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "worker/export/conversion/branches.h"
#include "worker/export/conversion/passes.h"
#include "worker/export/conversion/walk.h"
#include "worker/export/export.h"

namespace cairn::exporter {
namespace {

// Returns the names of the outputs. No other value can then take one of them, or an input's.
absl::StatusOr<std::vector<std::string>> ReserveNames(const graph::Graph& graph,
                                                      const Options& options, Builder& builder) {
  for (const auto& [names, count, what] :
       {std::tuple{&options.input_names, graph.inputs.size(), "input"},
        std::tuple{&options.output_names, graph.outputs.size(), "output"}}) {
    if (names->empty() || names->size() == count) continue;
    return Invalid(what, "_names has ", names->size(), " names, but the model has ", count, " ",
                   what, count == 1 ? "" : "s", "; give one for each tensor, in order");
  }
  std::vector<std::string> output_names = options.output_names;
  for (size_t i = output_names.size(); i < graph.outputs.size(); ++i) {
    output_names.push_back(absl::StrCat("output_", i));
  }
  for (const auto* names : {&options.input_names, &std::as_const(output_names)}) {
    for (const std::string& name : *names) {
      if (!name.empty() && builder.UniqueName(name) == name) continue;
      return Invalid("each input and output needs a name of its own, which '", name, "' is not");
    }
  }
  return output_names;
}

// Converts and optimises the program as the model's main graph, and adds to the report.
absl::Status FillMainGraph(const graph::Program& program, const Options& options, Exported& model) {
  using Clock = std::chrono::steady_clock;
  Report& report = model.report;
  const auto started = Clock::now();
  CAIRN_RETURN_IF_ERROR(ConvertGraph(program, options, *model.builder, report));
  const auto converted = Clock::now();
  if (options.optimize) {
    std::ranges::move(Optimize(*model.builder, options.passes), std::back_inserter(report.passes));
  }
  report.convert_seconds += std::chrono::duration<double>(converted - started).count();
  report.optimize_seconds += std::chrono::duration<double>(Clock::now() - converted).count();
  return absl::OkStatus();
}

// Saves memory: where `known` has an equal weight of the same name, the program shares its bytes.
// The program's other weights are added to `known`.
void ShareBytes(graph::Program& program, std::map<std::string, graph::Bytes>& known) {
  for (size_t i = 0; i < program.weights.size(); ++i) {
    graph::Bytes& own = program.weights[i];
    const graph::Bytes& first = known.try_emplace(program.graph.weights[i].name, own).first->second;
    if (own && first && *own == *first) own = first;
  }
}

// Makes an empty model for `fill`, and turns what that throws into a status.
absl::StatusOr<Exported> MakeModel(const Options& options,
                                   const std::function<absl::Status(Exported&)>& fill) {
  if (options.opset < kOldestOpset || options.opset > kNewestOpset) {
    return Invalid("the opset must be from ", kOldestOpset, " to ", kNewestOpset, ", not ",
                   options.opset);
  }
  const std::vector<std::string> known = PatternNames();
  for (const std::string& name : options.passes.patterns.value_or(known)) {
    if (std::ranges::count(known, name) > 0) continue;
    return Invalid("there is no pattern '", name, "'; choose from ", absl::StrJoin(known, ", "));
  }
  Exported model{.builder = std::make_shared<Builder>(options.opset),
                 .functions = options.functions};
  Builder& builder = *model.builder;
  builder.opsets.insert(options.other_opsets.begin(), options.other_opsets.end());
  builder.metadata = options.metadata;
  builder.stop_at = options.stop_at;
  try {
    CAIRN_RETURN_IF_ERROR(fill(model));
  } catch (const Stopped& stopped) {
    return absl::AbortedError(stopped.what());
  } catch (const ConversionError& error) {
    return Invalid(error.what());
  }
  // Several branches may have the same guards and updates, which the report lists once.
  const auto each_once = [](std::vector<std::string> all) {
    std::set<std::string> seen;
    std::erase_if(all, [&](const std::string& it) { return !seen.insert(it).second; });
    return all;
  };
  model.report.guards = each_once(builder.requirements);
  model.report.dropped_updates = each_once(model.report.dropped_updates);
  return model;
}

}  // namespace

absl::StatusOr<Exported> Convert(const graph::Program& program, const Options& options) {
  return MakeModel(options, [&](Exported& model) -> absl::Status {
    Builder& builder = *model.builder;
    CAIRN_ASSIGN_OR_RETURN(const auto output_names, ReserveNames(program.graph, options, builder));
    CAIRN_RETURN_IF_ERROR(FillMainGraph(program, options, model));
    NameOutputs(builder, output_names, options.output_axes);
    model.report.nodes = CountNodes(builder.main);
    OutlineFunctions(builder, options.functions.embed_below);
    return absl::OkStatus();
  });
}

absl::StatusOr<Exported> ConvertBranches(const std::vector<Branch>& branches,
                                         const std::vector<Requirement>& requirements,
                                         const Options& options) {
  if (branches.size() < 2) return Invalid("a choice needs at least two branches");
  // A branch needs no guards, since it runs only under its condition. The user's names go to the
  // inputs of the joined model, and not to those of each branch.
  Options of_branch = options;
  of_branch.guards.emplace();
  of_branch.input_names.clear();
  of_branch.input_axes.clear();
  return MakeModel(options, [&](Exported& model) -> absl::Status {
    Builder& builder = *model.builder;
    BranchJoiner joiner(builder, options);
    std::vector<std::string> output_names;
    std::map<std::string, graph::Bytes> weights;
    for (const Branch& branch : branches) {
      CAIRN_ASSIGN_OR_RETURN(graph::Program program, branch.read());
      ShareBytes(program, weights);
      if (&branch == &branches.front()) {
        CAIRN_ASSIGN_OR_RETURN(output_names, ReserveNames(program.graph, options, builder));
      }
      CAIRN_RETURN_IF_ERROR(FillMainGraph(program, of_branch, model));
      OutlineFunctions(builder, options.functions.embed_below);
      joiner.Take(program.graph, branch.condition);
    }
    joiner.Join(requirements);
    NameOutputs(builder, output_names, options.output_axes);
    model.report.nodes = CountNodes(builder.main);
    return absl::OkStatus();
  });
}

}  // namespace cairn::exporter
