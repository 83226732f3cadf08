// Decides which environment each job of an experiment runs in (docs/writing/environments.md).
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "cairn/v1/graph.pb.h"
#include "proto/spec/compiler/compiled_experiment.h"
#include "proto/spec/compiler/content_source.h"
#include "proto/spec/job/recipe.h"

namespace cairn::spec {

class EnvironmentChooser {
 public:
  using Shared = std::shared_ptr<const RecipeEnvironment>;

  // The environment of the Python model that a job's outputs may hold; null if there is none.
  struct OfModel {
    Shared environment;
    const Kind* kind = nullptr;  // Of the job that hands the model on.
  };

  // `content` is used only while `mutex` is held.
  EnvironmentChooser(ContentSource& content, std::mutex& mutex)
      : content_(content), mutex_(mutex) {}

  absl::Status SetDefault(const v1::Environment& given);

  // False as long as neither this job nor anything that it could follow has an environment.
  bool Concerns(const v1::JobSpec& spec) const {
    return spec.has_environment() || default_ != nullptr || !of_models_.empty();
  }

  // Sets the environment of a recipe that has its kind and parameters. Several threads may do so at
  // once.
  absl::StatusOr<OfModel> Choose(const v1::JobSpec& spec, const std::vector<CompiledUse>& uses,
                                 Recipe& recipe);

  // Remembers what Choose returned for the job with this index, so that the jobs that use its
  // outputs can inherit the environment.
  void Keep(uint32_t job, OfModel model) {
    if (model.environment != nullptr) of_models_[job] = std::move(model);
  }

 private:
  absl::StatusOr<Shared> Read(const v1::Environment& given);
  Shared FindInherited(const Kind& kind, const std::vector<CompiledUse>& uses) const;

  ContentSource& content_;
  std::mutex& mutex_;
  Shared default_;
  // By path, id and binds.
  std::map<std::tuple<std::string, std::string, std::vector<std::string>>, Shared> read_;
  absl::flat_hash_map<uint32_t, OfModel> of_models_;  // By job.
};

}  // namespace cairn::spec
