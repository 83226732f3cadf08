#include "proto/spec/job/recipe.h"

#include <map>

#include "base/status.h"
#include "base/text.h"
#include "proto/spec/kinds/kinds.h"
#include "proto/spec/params.h"
#include "storage/files/digest.h"

namespace cairn::spec {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(RecipeInput, path, id, digest, stamp, manifest)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(RecipeEnvironment, type, path, id, digest, stamp,
                                                has_python, binds)

namespace {

std::string ReferenceText(const Json& reference, const std::string& job) {
  const std::string& output = reference["$output"].get_ref<const std::string&>();
  const std::string key = reference.value("$key", "");
  return absl::StrCat("$", job, ".", output, key.empty() ? "" : ".", key);
}

struct FlatField {
  FieldValue value;
  FieldDifference::Subject subject = FieldDifference::Subject::kOther;
  bool hashed = true;
  std::string parameter;
};

bool HasEnvironmentWithId(const Recipe& recipe) {
  return recipe.environment != nullptr && !recipe.environment->id.empty();
}

// `with_content` lists the environment's content apart from what counts in the id.
std::map<std::string, FlatField> Flatten(const Recipe& recipe, JobNamer namer, bool with_content) {
  using Subject = FieldDifference::Subject;
  constexpr size_t kDigits = 12;
  const auto plain = [](const Json& value) { return FieldValue{.json = value.dump()}; };
  std::map<std::string, FlatField> fields;
  fields["kind"] = {plain(recipe.kind->name), Subject::kKind};
  fields["ranks"] = {plain(recipe.ranks)};
  if (!recipe.salt.empty()) fields["salt"] = {plain(recipe.salt)};
  if (recipe.version) fields["version"] = {plain(*recipe.version)};
  if (!recipe.code.empty()) {
    fields["code"] = {plain(recipe.code.substr(0, kDigits)), Subject::kCode, !recipe.version};
  }
  if (const auto& environment = recipe.environment) {
    fields["environment"] = {plain(environment->Identity())};
    fields["environment (path)"] = {plain(environment->path), Subject::kPath, false};
    if (with_content) {
      const std::string content = environment->digest.substr(0, RecipeEnvironment::kCountedDigits);
      fields["environment (content)"] = {plain(content), Subject::kEnvironmentContent, false};
    }
    if (!environment->binds.empty()) {
      fields["environment.binds"] = {plain(environment->binds), Subject::kOther, false};
    }
  }
  Json params = recipe.params;
  ForEachLeaf(recipe.kind->params, params, [&](const Leaf& leaf) {
    const std::string field = "with." + leaf.path;
    FlatField flat = {.subject = Subject::kParameter, .parameter = leaf.path};
    if (!IsReference(leaf.value)) {
      if (leaf.value.empty()) return absl::OkStatus();
      flat.value = plain(leaf.value);
      flat.hashed = leaf.hashed;
    } else if (leaf.value.contains("$input")) {
      const RecipeInput& input = recipe.inputs.at(leaf.value["$input"]);
      flat.value = plain(input.id.empty() ? "input with content " + input.digest.substr(0, kDigits)
                                          : "input with id " + input.id);
      flat.value.is_input_content = input.id.empty();
      fields[field + " (path)"] = {plain(input.path), Subject::kPath, false, leaf.path};
    } else {
      const std::string id = leaf.value["$job"];
      const std::string reference = ReferenceText(leaf.value, namer(id));
      flat.value = plain(absl::StrCat(reference, " of job ", id.substr(0, kDigits)));
      flat.value.output = FieldValue::OtherOutput{reference, id};
    }
    fields[field] = std::move(flat);
    return absl::OkStatus();
  }).IgnoreError();
  return fields;
}

}  // namespace

// Two inputs may declare the same id, and be different files.
std::string RecipeInput::StagingKey() const {
  return id.empty() ? digest : DigestOf(Json::array({id, path, manifest}).dump());
}

Json RecipeEnvironment::ToJson() const { return *this; }

absl::StatusOr<Recipe> Recipe::Parse(std::string_view text) {
  try {
    const Json stored = Json::parse(text);
    Recipe recipe = {.inputs = stored.value("inputs", std::vector<RecipeInput>()),
                     .ranks = stored.value("ranks", 1U),
                     .salt = stored.value("salt", ""),
                     .code = stored.value("code", "")};
    CAIRN_ASSIGN_OR_RETURN(recipe.kind, FindKind(stored.at("kind").get<std::string>()));
    recipe.params = WithDefaults(recipe.kind->params, stored.at("params"));
    if (stored.contains("version")) recipe.version = stored["version"].get<int64_t>();
    if (stored.contains("environment")) {
      recipe.environment =
          std::make_shared<const RecipeEnvironment>(stored["environment"].get<RecipeEnvironment>());
    }
    return recipe;
  } catch (const Json::exception& error) {
    return absl::DataLossError(ToValidUtf8(
        absl::StrCat("a stored job is damaged (", error.what(), "); run `cairn doctor`")));
  }
}

Json Recipe::ReadableParams(JobNamer namer) const {
  Json readable = params;
  ForEachLeaf(kind->params, readable, [&](const Leaf& leaf) {
    if (IsReference(leaf.value)) {
      leaf.value = leaf.value.contains("$input")
                       ? inputs.at(leaf.value["$input"]).path
                       : ReferenceText(leaf.value, namer(leaf.value["$job"]));
    }
    return absl::OkStatus();
  }).IgnoreError();
  return readable;
}

absl::StatusOr<Json> Recipe::ResolvedParams(Lookup lookup) const {
  Json resolved = params;
  bool had_references = false;
  const auto resolve = [&](const Leaf& leaf) -> absl::Status {
    had_references = true;
    if (leaf.value.contains("$input")) {
      leaf.value = inputs.at(leaf.value["$input"]).path;
      return absl::OkStatus();
    }
    CAIRN_ASSIGN_OR_RETURN(Json value, lookup(leaf.value["$job"], leaf.value["$output"]));
    if (leaf.value.contains("$key")) {
      CAIRN_ASSIGN_OR_RETURN(value, EntryOf(value, leaf.value["$key"]));
    }
    CAIRN_ASSIGN_OR_RETURN(leaf.value, ToScalar(leaf.param, value, /*may_parse=*/true));
    return absl::OkStatus();
  };
  CAIRN_RETURN_IF_ERROR(ForEachLeaf(kind->params, resolved, [&](const Leaf& leaf) {
    return IsReference(leaf.value) ? WithContext(resolve(leaf), leaf.path) : absl::OkStatus();
  }));
  if (had_references && kind->check != nullptr) CAIRN_RETURN_IF_ERROR(kind->check(resolved));
  return resolved;
}

std::vector<FieldDifference> Compare(const Recipe& first, const Recipe& second, JobNamer namer) {
  std::map<std::string, FieldDifference> fields;
  const bool with_content = HasEnvironmentWithId(first) || HasEnvironmentWithId(second);
  const auto add = [&](const Recipe& recipe, FieldValue FieldDifference::* side) {
    for (auto& [name, field] : Flatten(recipe, namer, with_content)) {
      const FieldDifference fresh = {name, field.subject, field.parameter, field.hashed};
      fields.try_emplace(name, fresh).first->second.*side = std::move(field.value);
    }
  };
  add(first, &FieldDifference::first);
  add(second, &FieldDifference::second);
  std::vector<FieldDifference> differences;
  for (auto& [name, field] : fields) {
    if (field.first.json != field.second.json) differences.push_back(std::move(field));
  }
  return differences;
}

std::string NameAtLength(std::string_view output, uint32_t length) {
  return length == 0 ? std::string(output) : absl::StrCat(output, "@", length);
}

std::string_view NameWithoutLength(std::string_view stored_name) {
  return stored_name.substr(0, stored_name.find('@'));
}

absl::StatusOr<Json> EntryOf(const Json& value, const std::string& key) {
  if (value.is_array()) {
    const std::optional<int64_t> index = ParseInteger(key);
    if (index && *index >= 0 && *index < std::ssize(value)) return value[*index];
    return absl::NotFoundError(
        absl::StrCat("the value is a list of ", value.size(), ", which has no entry '", key, "'"));
  }
  if (value.contains(key)) return value[key];
  std::vector<std::string> keys;
  if (value.is_object()) {
    for (const auto& entry : value.items()) keys.push_back(entry.key());
  }
  return absl::NotFoundError(
      absl::StrCat("the value has no entry '", key, "'; ", Suggest(key, keys)));
}

}  // namespace cairn::spec
