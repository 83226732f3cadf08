// Turns the graph that a client sent into checked jobs with ids, producers first.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/index_set.h"
#include "cairn/v1/graph.pb.h"
#include "proto/spec/compiler/compiled_experiment.h"
#include "proto/spec/compiler/content_source.h"
#include "proto/spec/compiler/environment_chooser.h"
#include "proto/spec/job/recipe.h"
#include "proto/spec/job/settings.h"

namespace cairn::spec {

// Mistakes are kInvalidArgument, and start with the file and line where those are known.
// compiler.cc puts the jobs in order, and job_builder.cc checks and hashes each.
class Compiler {
 public:
  explicit Compiler(ContentSource& content)
      : content_(content), environments_(content, content_mutex_) {}

  // A job whose references are all known is compiled at once, so a large experiment in a natural
  // order is never held twice.
  absl::Status Add(const v1::Experiment& piece);
  absl::StatusOr<CompiledExperiment> Finish() &&;

 private:
  struct Draft;
  using OutputForms = std::map<std::string, Output::Form>;

  // A job that is checked and has its id, but no place in the experiment yet.
  struct Built {
    CompiledJob job;
    std::string recipe;
    Settings settings;
    OutputForms outputs;
    EnvironmentChooser::OfModel model;
  };

  absl::Status AddInput(const v1::Input& input);
  absl::Status AddJobs(const v1::Experiment& piece);
  absl::Status AddJob(const v1::JobSpec& spec);
  bool HasAllReferences(const v1::JobSpec& spec) const;
  absl::Status CompileOrDefer(const v1::JobSpec& spec);
  absl::Status CompileDeferred();
  absl::Status Compile(const v1::JobSpec& spec, std::string name);
  void Keep(Built& built);
  std::string_view KeepText(std::string_view text);

  // Several threads may call the following functions at once, as long as no thread is in one of the
  // functions above. After an error, `line` is that of the mistake.
  absl::Status Build(const v1::JobSpec& spec, Built& built, uint32_t& line);
  absl::Status ReadRecipe(const v1::JobSpec& spec, Draft& draft);
  absl::Status CheckScores(const v1::JobSpec& spec, Draft& draft) const;
  absl::StatusOr<Json> ReadInput(const Param& param, bool is_manifest, const std::string& name,
                                 Draft& draft);
  absl::StatusOr<Json> ReadOutput(const Param& param, const v1::OutputReference& reference,
                                  Draft& draft) const;
  absl::StatusOr<std::string> CodeDigest(const v1::JobSpec& spec);

  std::mutex content_mutex_;  // Guards the next three.
  ContentSource& content_;
  std::map<std::pair<std::string, bool>, RecipeInput> digested_;  // By name and "as a manifest".
  std::map<std::vector<std::string>, std::string> code_digests_;

  EnvironmentChooser environments_;
  CompiledExperiment experiment_;
  std::map<std::string, v1::Input> inputs_;
  std::map<Settings, uint32_t> settings_index_;
  IndexSet<std::deque<CompiledJob>, std::string_view, &CompiledJob::name> job_index_{
      experiment_.jobs};
  std::set<OutputForms> distinct_outputs_;
  std::vector<const OutputForms*> outputs_;  // By job.
  std::deque<std::pair<std::string, v1::JobSpec>> deferred_;
};

}  // namespace cairn::spec
