// What the compiler makes of an experiment: checked jobs with their ids, producers first.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "proto/spec/job/job_id.h"
#include "proto/spec/job/settings.h"
#include "proto/spec/schema.h"

namespace cairn::spec {

// A job's use of another job's output.
struct CompiledUse {
  uint32_t producer;   // An earlier job of the experiment.
  std::string output;  // As stored: "wer", "model_dir@30", "checkpoints.3".

  auto operator<=>(const CompiledUse&) const = default;
};

struct CompiledJob {
  std::string name;  // With labels.
  JobId id;
  const Kind* kind;
  std::string_view recipe;  // In CompiledExperiment::texts.
  uint64_t recipe_fingerprint = 0;
  std::vector<CompiledUse> uses;
  uint32_t ranks = 1;
  uint32_t length = 0;    // The value of its kind's `length_param`, or 0.
  uint32_t settings = 0;  // Indexes CompiledExperiment::settings.
};

// It can be moved but not copied, since its jobs point into its texts.
struct CompiledExperiment {
  CompiledExperiment() = default;
  // NOLINTNEXTLINE(performance-noexcept-move-constructor): moving a deque allocates.
  CompiledExperiment(CompiledExperiment&&) = default;
  CompiledExperiment& operator=(CompiledExperiment&&) = default;

  std::string name;
  std::deque<CompiledJob> jobs;
  std::vector<Settings> settings;
  // The jobs' recipes, in large blocks: a string for each would take half as much memory again.
  std::deque<std::string> texts;
};

}  // namespace cairn::spec
