// A job's recipe is all that is needed to run it: its kind, parameters, inputs and code. The job's
// id follows from the recipe (docs/writing/ids.md).
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "proto/spec/schema.h"

namespace cairn::spec {

struct RecipeInput {
  std::string path;
  std::string id;      // Either this or `digest` is set.
  std::string digest;  // Of its content at submit.
  std::string stamp;   // A digest of its files' sizes and times. While it holds, so does `digest`.
  bool manifest = false;  // The files that it lists count as part of its content.

  // Names its copy on a node's own disk.
  std::string StagingKey() const;
};

struct RecipeEnvironment {
  static constexpr size_t kCountedDigits = 16;

  // What counts in the job's id. Content is written like a declared id, so that an environment
  // that has changed can be given its earlier digest as `id`, and its jobs then keep theirs.
  std::string Identity() const { return id.empty() ? digest.substr(0, kCountedDigits) : id; }
  Json ToJson() const;

  std::string type;  // As in v1::Software.
  std::string path;
  std::string id;
  std::string digest;  // Of its content at submit, also if it has an `id`.
  std::string stamp;   // Of an image.
  bool has_python = false;
  std::vector<std::string> binds;
};

// What one of two compared recipes has in some field.
struct FieldValue {
  struct OtherOutput {
    std::string reference;  // As in "$train.checkpoint".
    std::string job_id;
  };

  std::string json;  // As it is shown to users. It is empty if the recipe lacks the field.
  bool is_input_content =
      false;  // It is an input that counts by its content, and has no declared id.
  std::optional<OtherOutput> output;  // Set if it is an output of another job.
};

struct FieldDifference {
  enum class Subject : uint8_t {
    kKind,
    kCode,
    kEnvironmentContent,  // Of an environment that has a declared id.
    kPath,                // Where an input or the environment is.
    kParameter,
    kOther,
  };

  std::string field;  // As it is shown to users, as in "with.model.dropout".
  Subject subject = Subject::kOther;
  std::string parameter;  // The parameter that it belongs to, if any, as in "model.dropout".
  bool hashed = true;     // It counts in the job's id.
  FieldValue first;
  FieldValue second;
};

// Gives a job's name for its id.
using JobNamer = absl::FunctionRef<std::string(const std::string& id)>;

struct Recipe {
  const Kind* kind = nullptr;
  Json params;  // With defaults; "$input" references index `inputs`.
  std::vector<RecipeInput> inputs;
  uint32_t ranks = 1;
  std::string salt;
  std::string code;  // The digest of its code snapshot, if it has one.
  std::optional<int64_t> version;
  std::shared_ptr<const RecipeEnvironment> environment;  // Null if it has none.

  // The text whose SHA-256 is the job's id.
  std::string CanonicalForm() const;

  // The stored form, which leaves defaults out and so gains parameters that are added later.
  std::string Serialize() const;
  static absl::StatusOr<Recipe> Parse(std::string_view text);

  // The parameters for people: inputs as their paths, references as "$job.output".
  Json ReadableParams(JobNamer namer) const;

  // The parameters for the job: `lookup` gives the path or value of another job's output, which is
  // then checked like one that was written in place.
  using Lookup =
      absl::FunctionRef<absl::StatusOr<Json>(const std::string& id, const std::string& output)>;
  absl::StatusOr<Json> ResolvedParams(Lookup lookup) const;
};

std::vector<FieldDifference> Compare(const Recipe& first, const Recipe& second, JobNamer namer);

// The name under which a kind with a length stores an output of the whole run: "model_dir@30".
std::string NameAtLength(std::string_view output, uint32_t length);
std::string_view NameWithoutLength(std::string_view stored_name);

// One entry of a value that is a map or a list.
absl::StatusOr<Json> EntryOf(const Json& value, const std::string& key);

}  // namespace cairn::spec
