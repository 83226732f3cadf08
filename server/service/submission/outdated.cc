#include "server/service/submission/outdated.h"

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "proto/spec/compiler/python_model.h"

namespace cairn::server {
namespace {

// Empty for a job without a model of the user's own.
std::string FolderOfModel(std::string_view recipe_text) {
  const absl::StatusOr<spec::Recipe> recipe = spec::Recipe::Parse(recipe_text);
  return recipe.ok() ? spec::FolderOfPythonModel(*recipe->kind, recipe->params) : "";
}

// An input counts by its content, so the same job can come from another copy of a project. What the
// script imported from beside it is then to be looked for in that copy.
db::Sources FollowInputs(const db::Sources& sources, std::string_view recipe_text) {
  const absl::StatusOr<spec::Recipe> recipe = spec::Recipe::Parse(recipe_text);
  if (!recipe.ok()) return sources;
  db::Sources moved = sources;
  for (size_t i = 0; i < sources.size(); ++i) {
    const db::SourceFile& anchor = sources[i];
    const auto input = std::ranges::find(recipe->inputs, anchor.digest, &spec::RecipeInput::digest);
    if (!anchor.is_input || input == recipe->inputs.end() ||
        std::ranges::count(recipe->inputs, anchor.path, &spec::RecipeInput::path) > 0) {
      continue;
    }
    moved[i].path = input->path;
    fs::path from = fs::path(anchor.path).lexically_normal();
    fs::path to = fs::path(input->path).lexically_normal();
    do {
      from = from.parent_path();
      to = to.parent_path();
    } while (from.has_filename() && from.filename() == to.filename());
    Relocate(sources, from, to, moved);
  }
  return db::Unite(std::move(moved), {});
}

std::optional<Edit> FindOwnEdit(SourceChecker& checker, Intake& intake, size_t index,
                                std::map<db::SourcesIndex, std::optional<Edit>>& seen) {
  const Standing& standing = intake.standings[index];
  const bool adopts = standing.Adopts();
  if (!adopts && standing.sources == 0) return std::nullopt;
  const db::Sources& sources =
      adopts ? standing.stored->sources : intake.sources.at(standing.sources);
  if (std::ranges::any_of(sources, &db::SourceFile::is_input)) {
    db::Sources moved = FollowInputs(sources, intake.experiment.jobs[index].recipe);
    if (moved != sources) return checker.FindDifference(intake.moved[index] = std::move(moved));
  }
  // A model's file also counts by its content, so it too may come from another copy of the project
  // now.
  const auto other = intake.other_recipes.find(index);
  if (const std::string before =
          other == intake.other_recipes.end() ? "" : FolderOfModel(other->second);
      !before.empty()) {
    db::Sources moved = sources;
    Relocate(sources, before, FolderOfModel(intake.experiment.jobs[index].recipe), moved);
    if (moved != sources)
      return checker.FindDifference(intake.moved[index] = db::Unite(std::move(moved), {}));
  }
  if (adopts) return checker.FindEdit(sources);
  const auto [entry, is_new] = seen.try_emplace(standing.sources);
  if (is_new) entry->second = checker.FindEdit(sources);
  if (entry->second) intake.edits[standing.sources] = *entry->second;
  return entry->second;
}

}  // namespace

void FindOutdated(const Store& store, Intake& intake) {
  const std::deque<spec::CompiledJob>& jobs = intake.experiment.jobs;
  SourceChecker checker(store);
  std::map<db::SourcesIndex, std::optional<Edit>> seen;
  // For each job that is redone or has nothing yet, the one whose edit is the cause.
  absl::flat_hash_map<size_t, size_t> causes;
  for (size_t i = 0; i < jobs.size(); ++i) {
    const Standing& standing = intake.standings[i];
    const std::optional<Edit> edit = FindOwnEdit(checker, intake, i, seen);
    const auto use = std::ranges::find_if(
        jobs[i].uses, [&](const spec::CompiledUse& one) { return causes.contains(one.producer); });
    size_t cause = i;
    std::string reason;
    if (edit && !edit->only_gone && !standing.running) {
      reason = edit->text;
    } else if (use != jobs[i].uses.end()) {
      cause = causes.at(use->producer);
      reason = absl::StrCat("it follows ", jobs[cause].name);
    } else if (standing.follows_an_edit) {
      reason = "what it was made from has been made again since an edit";
    } else {
      if (edit) intake.left_stale[i] = edit->text;
      continue;
    }
    causes[i] = cause;
    if (standing.has_results || standing.running || standing.Adopts()) {
      intake.outdated[i] = {std::move(reason), /*is_cause=*/cause == i};
    }
  }
}

absl::Status KeepSupersededRecords(const Store& store, const Intake& intake) {
  for (const auto& [index, outdated] : intake.outdated) {
    const Standing& standing = intake.standings[index];
    if (standing.is_being_redone && !standing.has_results) continue;
    CAIRN_RETURN_IF_ERROR(store.KeepProvenanceAs(intake.experiment.jobs[index].id.ToHex(),
                                                 standing.is_being_redone
                                                     ? ProvenanceVersion::kSupersededAgain
                                                     : ProvenanceVersion::kSuperseded));
  }
  return absl::OkStatus();
}

std::optional<core::StoredResult> ReadSuperseded(const Store& store, const std::string& job_id,
                                                 uint32_t discarded_through) {
  const auto is_inherited = [](const db::Output& output) {
    return output.name == db::kResumeName || IsPart(output.name);
  };
  for (const ProvenanceVersion version :
       {ProvenanceVersion::kSupersededAgain, ProvenanceVersion::kSuperseded}) {
    std::optional<core::StoredResult> stored = store.ReadResult(job_id, version);
    if (!stored || stored->discarded_through >= discarded_through ||
        (stored->finished.empty() && std::ranges::none_of(stored->outputs, is_inherited))) {
      continue;
    }
    store.AddCurves(job_id, *stored);
    return stored;
  }
  return std::nullopt;
}

}  // namespace cairn::server
