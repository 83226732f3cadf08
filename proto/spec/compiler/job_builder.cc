// Checks one job of an experiment, and gives it its recipe, its settings and its id.
#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "base/text.h"
#include "proto/spec/compiler/compiler.h"
#include "proto/spec/compiler/param_reader.h"
#include "proto/spec/compiler/requirements.h"
#include "proto/spec/kinds/kinds.h"
#include "proto/spec/names.h"
#include "storage/files/digest.h"
#include "storage/files/installed.h"

namespace cairn::spec {
namespace {

constexpr uint32_t kMostRanks = 65'536;

template <typename Map>
std::vector<std::string> KeysOf(const Map& map) {
  std::vector<std::string> keys;
  keys.reserve(map.size());
  for (const auto& entry : map) keys.emplace_back(entry.first);
  std::ranges::sort(keys);
  return keys;
}

bool TakesFiles(const Param& param) {
  return param.type != Type::kBool && param.type != Type::kInt && param.type != Type::kFloat &&
         param.type != Type::kChoice;
}

absl::StatusOr<Settings> ReadSettings(const v1::JobSpec& spec, const v1::Needs& needs,
                                      const Kind& kind) {
  for (const double seconds :
       {needs.time_seconds(), needs.silence_seconds(), needs.min_time_seconds()}) {
    if (!(seconds >= 0 && seconds < 1e10))
      return Invalid("needs: ", seconds, " s is not a duration");
  }
  if (std::max(needs.memory_bytes(), needs.gpu_memory_bytes()) >= uint64_t{1} << 56 ||
      std::max({needs.cpu(), needs.gpu(), needs.nodes(), spec.ranks()}) > kMostRanks) {
    return Invalid("needs: no machine is that large; cpu, gpu, nodes and ranks end at ",
                   kMostRanks);
  }
  if (needs.gpu() > 0 && !kind.uses_gpus) {
    return Invalid("needs: a job of kind '", kind.name, "' cannot use a GPU; remove `gpu`");
  }
  if (needs.gpu_memory_bytes() > 0 && needs.gpu() == 0) {
    return Invalid("needs: gpu_mem is given but no GPU is asked for; add `gpu: 1`");
  }
  const double share = needs.gpu_share() == 0 ? 1 : needs.gpu_share();
  if (!(share >= 0.01 && share <= 1) || (share < 1 && needs.gpu() != 1)) {
    return Invalid("needs: gpu is a whole number of cards, or a part of one card from 0.01 to 1");
  }
  const std::set<std::string> labels(needs.labels().begin(), needs.labels().end());
  const bool checkpoints =
      std::ranges::count(kind.outputs, Output::Form::kParts, &Output::form) > 0;
  return Settings{.cpu = std::max(needs.cpu(), 1U),
                  .memory_bytes = static_cast<int64_t>(needs.memory_bytes()),
                  .gpu = needs.gpu(),
                  .gpu_memory_bytes = static_cast<int64_t>(needs.gpu_memory_bytes()),
                  .nodes = std::max(needs.nodes(), 1U),
                  .time_ms = static_cast<int64_t>(std::ceil(needs.time_seconds() * 1000)),
                  .silence_ms = static_cast<int64_t>(std::ceil(needs.silence_seconds() * 1000)),
                  .labels = {labels.begin(), labels.end()},
                  .retries = spec.retries(),
                  .priority = spec.priority(),
                  .min_time_ms = static_cast<int64_t>(std::ceil(needs.min_time_seconds() * 1000)),
                  .checkpoints = checkpoints,
                  // Rounded down, so that three thirds fit on one card.
                  .gpu_share = static_cast<uint32_t>(share * Settings::kWholeGpu + 1e-6),
                  .stage = needs.stage()};
}

// The sorted keys of what the job reads from copies on its node's disk. These are the `chosen` ones
// or, with `all`, those of every input and of the image.
std::vector<std::string> StagingKeys(const Recipe& recipe, bool all,
                                     std::vector<std::string> chosen) {
  if (all) {
    for (const RecipeInput& input : recipe.inputs) chosen.push_back(input.StagingKey());
    if (recipe.environment != nullptr && recipe.environment->type == kImageType)
      chosen.push_back(recipe.environment->digest);
  }
  std::ranges::sort(chosen);
  chosen.erase(std::ranges::unique(chosen).begin(), chosen.end());
  return chosen;
}

absl::Status CheckRanks(uint32_t ranks, uint32_t nodes, const Kind& kind) {
  if (ranks % nodes != 0) {
    return Invalid(ranks, " ranks cannot be spread evenly over ", nodes,
                   " nodes; make `ranks` a multiple of `needs.nodes`");
  }
  if (ranks > 1 && !kind.uses_ranks) {
    return Invalid("a job of kind '", kind.name, "' is one process; remove `ranks` and `nodes`");
  }
  return absl::OkStatus();
}

}  // namespace

struct Compiler::Draft {
  CompiledJob& job;
  uint32_t& line;
  Recipe recipe;
  std::vector<std::string>
      staged_inputs;  // The staging keys of the inputs that have `stage: true`.
};

absl::Status Compiler::ReadRecipe(const v1::JobSpec& spec, Draft& draft) {
  CompiledJob& job = draft.job;
  Recipe& recipe = draft.recipe;
  CAIRN_RETURN_IF_ERROR(CheckName(spec.name(), "job"));
  for (const v1::Label& label : spec.labels()) {
    CAIRN_RETURN_IF_ERROR(CheckName(label.axis(), "axis"));
  }
  CAIRN_ASSIGN_OR_RETURN(job.kind, FindKind(spec.kind()));
  const Kind& kind = *job.kind;

  recipe = {.kind = &kind, .ranks = spec.ranks(), .salt = spec.salt()};
  if (spec.has_version()) recipe.version = spec.version();
  CAIRN_ASSIGN_OR_RETURN(recipe.code, CodeDigest(spec));
  const auto read_reference = [&](const Param& param, const v1::Value& value) {
    const bool is_manifest =
        param.type == Type::kManifest ||
        std::ranges::any_of(spec.params().fields(), [&](const v1::Field& field) {
          return field.name() == param.manifest_with && field.value().has_map();
        });
    return value.has_input() ? ReadInput(param, is_manifest, value.input(), draft)
                             : ReadOutput(param, value.output(), draft);
  };
  CAIRN_ASSIGN_OR_RETURN(recipe.params,
                         ReadParams(kind, spec.params(), read_reference, draft.line));
  return kind.used_scores == nullptr ? absl::OkStatus() : CheckScores(spec, draft);
}

absl::Status Compiler::Build(const v1::JobSpec& spec, Built& built, uint32_t& line) {
  Draft draft = {built.job, line};
  CAIRN_RETURN_IF_ERROR(ReadRecipe(spec, draft));
  CompiledJob& job = built.job;
  Recipe& recipe = draft.recipe;
  const Kind& kind = *job.kind;
  if (environments_.Concerns(spec)) {
    const uint32_t own_line = spec.environment().source().line();
    line = own_line == 0 ? spec.source().line() : own_line;
    absl::StatusOr<EnvironmentChooser::OfModel> model =
        environments_.Choose(spec, job.uses, recipe);
    CAIRN_RETURN_IF_ERROR(WithContext(model.status(), "environment"));
    built.model = *std::move(model);
  }

  line = spec.source().line();
  v1::Needs needs = spec.needs();
  CAIRN_RETURN_IF_ERROR(MoveRequirements(recipe.params, needs, recipe.ranks));
  Settings& settings = built.settings;
  CAIRN_ASSIGN_OR_RETURN(settings, ReadSettings(spec, needs, kind));
  if (settings.stage || !draft.staged_inputs.empty()) {
    settings.staged_inputs = StagingKeys(recipe, settings.stage, std::move(draft.staged_inputs));
  }
  if (recipe.ranks == 0) recipe.ranks = settings.nodes;
  CAIRN_RETURN_IF_ERROR(CheckRanks(recipe.ranks, settings.nodes, kind));

  if (!kind.length_param.empty()) {
    const int64_t length = recipe.params[kind.length_param];
    if (length < 1 || length > INT32_MAX) return Invalid(kind.length_param, ": is out of range");
    job.length = length;
  }
  std::ranges::sort(job.uses);
  job.uses.erase(std::ranges::unique(job.uses).begin(), job.uses.end());
  job.ranks = recipe.ranks;
  const std::string canonical_form = recipe.CanonicalForm();
  const std::string id = DigestOf(canonical_form);
  job.id = *JobId::FromHex(id);
  built.recipe = recipe.Serialize();
  job.recipe_fingerprint =
      Fingerprint(built.recipe == canonical_form ? id : DigestOf(built.recipe));
  for (const Output& output : OutputsOf(kind, recipe.params))
    built.outputs[output.name] = output.form;
  return absl::OkStatus();
}

absl::Status Compiler::CheckScores(const v1::JobSpec& spec, Draft& draft) const {
  const auto check = [&](const ScoreUse& use) -> absl::Status {
    if (use.file.is_null()) return draft.job.kind->check_score(draft.recipe.params, use);
    for (const CompiledUse& used : draft.job.uses) {
      const CompiledJob& training = experiment_.jobs[used.producer];
      if (training.id.ToHex() != use.file.value("$job", "") ||
          training.kind->check_score == nullptr)
        continue;
      CAIRN_ASSIGN_OR_RETURN(const Recipe recipe, Recipe::Parse(training.recipe));
      return WithContext(training.kind->check_score(recipe.params, use),
                         absl::StrCat("in '", training.name, "'"));
    }
    return absl::OkStatus();
  };
  for (const ScoreUse& use : draft.job.kind->used_scores(draft.recipe.params)) {
    const absl::Status checked = use.key.is_string() ? check(use) : absl::OkStatus();
    if (checked.ok()) continue;
    for (const v1::Field& field : spec.params().fields()) {
      if (field.name() == use.param.substr(0, use.param.find('.')) && field.line() != 0)
        draft.line = field.line();
    }
    return WithContext(checked, use.param);
  }
  return absl::OkStatus();
}

absl::StatusOr<Json> Compiler::ReadInput(const Param& param, bool is_manifest,
                                         const std::string& name, Draft& draft) {
  const auto declared = inputs_.find(name);
  if (declared == inputs_.end()) {
    return Invalid("unknown input '", name, "'; ", Suggest(name, KeysOf(inputs_)));
  }
  if (!TakesFiles(param)) return Invalid("takes a value, but $", name, " is a file");
  const v1::Input& input = declared->second;
  const bool manifest = input.manifest() || is_manifest;
  std::vector<RecipeInput>& inputs = draft.recipe.inputs;
  {
    const std::lock_guard lock(content_mutex_);
    auto digested = digested_.find({name, manifest});
    if (digested == digested_.end()) {
      RecipeInput read = {.path = input.path(), .id = input.id(), .manifest = manifest};
      if (input.id().empty()) CAIRN_RETURN_IF_ERROR(content_.Digest(read));
      digested = digested_.emplace(std::pair(name, manifest), std::move(read)).first;
    }
    inputs.push_back(digested->second);
  }
  if (input.stage()) draft.staged_inputs.push_back(inputs.back().StagingKey());
  return Json{{"$input", inputs.size() - 1}};
}

absl::StatusOr<Json> Compiler::ReadOutput(const Param& param, const v1::OutputReference& reference,
                                          Draft& draft) const {
  const std::optional<uint32_t> found = job_index_.Find(reference.job());
  if (!found) {
    std::vector<std::string> names;
    names.reserve(experiment_.jobs.size() + deferred_.size());
    for (const CompiledJob& job : experiment_.jobs) names.push_back(job.name);
    std::ranges::sort(names);
    for (const auto& [name, spec] : deferred_) names.push_back(name);
    return Invalid("unknown job '", reference.job(), "'; ", Suggest(reference.job(), names));
  }
  const CompiledJob& producer = experiment_.jobs[*found];
  const OutputForms& forms = *outputs_[*found];
  const std::string& output = reference.output();
  const std::string& key = reference.key();
  const auto form = forms.find(output);
  if (form == forms.end()) {
    return Invalid("job '", producer.name, "' has no output '", output, "'; ",
                   Suggest(output, KeysOf(forms)));
  }
  const auto refuse = [&](const auto&... reason) {
    return Invalid("$", producer.name, ".", output, reason...);
  };
  Json json = Json::object();
  std::string stored = NameAtLength(output, producer.length);
  if (form->second == Output::Form::kValue) {
    if (param.type == Type::kPath || param.type == Type::kManifest) {
      return refuse(" is a value, but a file is needed here");
    }
    if (!key.empty()) json["$key"] = key;
  } else if (!TakesFiles(param)) {
    return refuse(" is a file, but a value is needed here");
  } else if (form->second == Output::Form::kFile) {
    if (!key.empty()) return refuse(" is a file, and has no entry '", key, "'");
  } else if (producer.length == 0) {
    if (key.empty()) return refuse(" comes in parts; name one, as in ", output, ".1");
    stored = absl::StrCat(output, ".", key);
  } else {
    const int64_t part = ParseInteger(key).value_or(0);
    if (part < 1 || part > producer.length) {
      return refuse(" has the parts 1 to ", producer.length, " (", producer.kind->length_param,
                    "); name one of them, as in ", output, ".", producer.length);
    }
    stored = absl::StrCat(output, ".", part);
  }
  json["$job"] = producer.id.ToHex();
  json["$output"] = stored;
  draft.job.uses.push_back({*found, std::move(stored)});
  return json;
}

absl::StatusOr<std::string> Compiler::CodeDigest(const v1::JobSpec& spec) {
  if (spec.code().empty()) return "";
  const std::vector<std::string> paths(spec.code().begin(), spec.code().end());
  const std::lock_guard lock(content_mutex_);
  if (const auto known = code_digests_.find(paths); known != code_digests_.end())
    return known->second;
  const absl::StatusOr<std::string> digest = content_.DigestCode(paths);
  if (!digest.ok()) return WithContext(digest.status(), "code");
  return code_digests_[paths] = *digest;
}

}  // namespace cairn::spec
