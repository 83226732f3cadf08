// How a job kind is declared. Validation, ids, `cairn kinds` and the reference page all follow
// from one Kind value.
//
// A parameter at its default is left out of a job's id. So a default, once released, never changes,
// and a new parameter's default must mean "as before".
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace cairn::spec {

using Json = nlohmann::json;

enum class Type {
  kBool,
  kInt,
  kFloat,
  kString,    // Also takes a reference to a file, which arrives as its path.
  kChoice,    // One of `choices`.
  kPath,      // A reference to an input or to a file or folder that a job makes.
  kManifest,  // Like kPath, but an input counts together with the files that it lists.
  kCommand,   // A string or a list of strings, such as a line for sh or an argv.
  kList,      // Of children[0].
  kMap,       // From any string to children[0].
  kRecord,    // With the fields `children`.
  kVariant,   // One of the records `children`, named by its field "type".
};

struct Param {
  std::string name;
  Type type = Type::kString;
  std::string help;                   // One line, without a full stop.
  std::optional<Json> default_value;  // Absent: required. Null: may be left out.
  bool hashed = true;                 // Whether it counts in the job's id.
  std::optional<double> minimum;      // Inclusive; of a list, its length.
  std::optional<double> maximum;
  std::vector<std::string> choices;
  std::vector<Param> children;
  // A kPath is read as a kManifest if the kind's parameter of this name is given.
  std::string manifest_with;

  // These set the fields above, and can be chained: Int("size", "...").Default(3).AtLeast(1).
  Param Default(Json value) &&;
  Param Optional() &&;
  Param Unhashed() &&;  // Only for a parameter that cannot change the result.
  Param ManifestWith(std::string other) &&;
  Param AtLeast(double value) &&;
  Param AtMost(double value) &&;
};

Param Bool(std::string name, std::string help);
Param Int(std::string name, std::string help);
Param Float(std::string name, std::string help);
Param String(std::string name, std::string help);
Param Choice(std::string name, std::string help, std::vector<std::string> choices);
Param Path(std::string name, std::string help);
Param Manifest(std::string name, std::string help);
Param Command(std::string name, std::string help);
// An element's own name and help are not used.
Param List(std::string name, std::string help, Param element);
Param Map(std::string name, std::string help, Param element);
// A record whose fields all have defaults may be left out, which equals giving it empty. After
// Optional(), leaving it out gives null instead, which is not the same as giving it empty.
Param Record(std::string name, std::string help, std::vector<Param> fields);
Param Variant(std::string name, std::string help, std::vector<Param> records);

struct Output {
  enum class Form {
    kFile,   // A file or folder at `path` when the job ends.
    kValue,  // JSON that the job reports with a `value` event.
    kParts,  // Files that the job publishes one by one as NAME.KEY. For a kind with a
             // `length_param`, the keys are 1 to that length.
  };

  std::string name;
  Form form = Form::kFile;
  std::string help;
  std::string path;  // Relative to the job's working folder.
};

Output FileOutput(std::string name, std::string path, std::string help);
Output ValueOutput(std::string name, std::string help);
Output PartsOutput(std::string name, std::string help);

// Some of a training's checkpoints.
struct CheckpointChoice {
  bool all = false;
  int64_t best = 0;          // So many of the lowest in each score.
  std::vector<Json> epochs;  // Numbers, or references to them.
};

// A parameter that names one of a training's scores.
struct ScoreUse {
  std::string param;  // As in "schedule.key".
  Json key;           // The score's name. It is not checked if it is null or still a reference.
  Json file;          // The reference to the training's scores, or null if they are the job's own.
};

// How a job whose parameter `shards` is above 1 becomes several (compiler/shards.h).
struct Sharding {
  std::string merging_kind;  // Empty if the kind has no shards.
  std::string output;        // The output of each shard that the merging job gets.
};

// Whether a kind's jobs can run in an environment of the user's (docs/writing/environments.md).
enum class EnvironmentUse {
  kNever,      // They run only cairn's own code.
  kAlways,     // They run the user's programs, or the user's Python.
  kForModels,  // They run Python only for a model, a loss or an optimiser that is written in it.
};

struct Kind {
  std::string name;
  std::string help;
  // The program beside `cairn` that runs the job, given the job file. Empty for `command`.
  std::string program;
  // Raised when a wrong result is corrected, which flags older results as stale. Never hashed.
  int revision = 1;
  std::vector<Param> params;
  std::vector<Output> outputs;
  // An unhashed integer parameter that says how far the job goes, such as num_epochs. All outputs
  // but kParts then exist once per length.
  std::string length_param;
  // Whether the job can use `needs.gpu`, and more than one rank; if not, asking is an error.
  bool uses_gpus = false;
  bool uses_ranks = false;
  // Whether it is the user's own code that hands over the job's files, and so might change them
  // later.
  bool runs_users_code = false;
  EnvironmentUse environment_use = EnvironmentUse::kNever;
  // Whether the record `python_param` may name a Python function (compiler/python_model.h).
  bool takes_python_model = false;
  std::string python_param = "model";
  // The kind of the job that is added ahead of this one to run that function, if any.
  std::string capture_kind;
  Sharding sharding;

  // These hooks see the parameters with defaults filled in. A reference is still unresolved then,
  // and stands as an object whatever the parameter's type. Each may be null.

  // Rules that span parameters. The message starts with the name of the parameter at fault.
  absl::Status (*check)(const Json& params) = nullptr;
  // Outputs that depend on the parameters, besides `outputs`.
  std::vector<Output> (*more_outputs)(const Json& params) = nullptr;
  // The checkpoints that the job may read from a training's `model_dir`, which that training's
  // clean-up then spares. Without this hook it spares all. An epoch that the job reports as a value
  // must be among them.
  CheckpointChoice (*wanted_checkpoints)(const Json& params) = nullptr;
  // The scores that its parameters name. Each is checked by the `check_score` of the job that will
  // report it, if that kind has one.
  std::vector<ScoreUse> (*used_scores)(const Json& params) = nullptr;
  // Fails only if it is certain that a training with these parameters has no such score.
  absl::Status (*check_score)(const Json& params, const ScoreUse& use) = nullptr;
};

}  // namespace cairn::spec
