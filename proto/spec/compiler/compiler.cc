#include "proto/spec/compiler/compiler.h"

#include <algorithm>
#include <atomic>

#include "absl/container/flat_hash_map.h"
#include "base/parallel.h"
#include "base/status.h"
#include "proto/spec/compiler/job_specs.h"
#include "proto/spec/compiler/python_model.h"
#include "proto/spec/compiler/shards.h"
#include "proto/spec/names.h"

namespace cairn::spec {
namespace {

constexpr size_t kMostJobs = 10'000'000;

absl::Status TooManyJobs() {
  return Invalid("an experiment can have at most ", kMostJobs, " jobs; split it");
}

absl::Status At(const v1::Source& source, uint32_t line, std::string_view subject,
                const absl::Status& status) {
  if (status.ok()) return status;
  std::string place = source.file();
  if (!place.empty()) absl::StrAppend(&place, line == 0 ? "" : absl::StrCat(":", line), ": ");
  // A file that cannot be read is the user's to mend as well; a full disk is not.
  return {absl::IsResourceExhausted(status) ? status.code() : absl::StatusCode::kInvalidArgument,
          absl::StrCat(place, subject, ": ", status.message())};
}

absl::Status AtJob(const v1::JobSpec& spec, uint32_t line, std::string_view name,
                   const absl::Status& status) {
  return status.ok() ? status : At(spec.source(), line, absl::StrCat("job '", name, "'"), status);
}

void CollectReferences(const v1::Value& value, std::vector<const v1::Value*>& references) {
  if (value.has_input() || value.has_output()) references.push_back(&value);
  if (!value.has_list() && !value.has_map()) return;
  for (const v1::Value& item : value.list().items()) CollectReferences(item, references);
  for (const v1::Field& field : value.map().fields()) CollectReferences(field.value(), references);
}

std::vector<const v1::Value*> ReferencesOf(const v1::JobSpec& spec) {
  std::vector<const v1::Value*> references;
  for (const v1::Field& field : spec.params().fields())
    CollectReferences(field.value(), references);
  return references;
}

}  // namespace

absl::Status Compiler::Add(const v1::Experiment& piece) {
  if (experiment_.name.empty()) experiment_.name = piece.name();
  for (const v1::Input& input : piece.inputs()) {
    CAIRN_RETURN_IF_ERROR(At(input.source(), input.source().line(),
                             absl::StrCat("input '", input.name(), "'"), AddInput(input)));
  }
  if (piece.has_environment()) {
    const v1::Source& source = piece.environment().source();
    const bool is_late = !experiment_.jobs.empty() || !deferred_.empty();
    CAIRN_RETURN_IF_ERROR(At(source, source.line(), "environment",
                             is_late ? Invalid("give it in the first piece, ahead of all jobs")
                                     : environments_.SetDefault(piece.environment())));
  }
  if (experiment_.jobs.size() + deferred_.size() + piece.jobs_size() > kMostJobs)
    return TooManyJobs();
  return AddJobs(piece);
}

// The jobs that need only earlier pieces are built on several threads. The others are then built
// one after the other. So is any job with a mistake, so that the user hears of the first mistake in
// the file.
absl::Status Compiler::AddJobs(const v1::Experiment& piece) {
  std::vector<std::optional<Built>> ahead(piece.jobs_size());
  std::atomic<bool> has_mistake = false;
  ForEachInParallel(ahead.size(), [&](size_t i) {
    const v1::JobSpec& spec = piece.jobs(static_cast<int>(i));
    if (has_mistake || !HasAllReferences(spec) || HasShards(spec) || HasPythonModel(spec)) return;
    uint32_t line = 0;
    ahead[i].emplace().job.name = FullNameOf(spec);
    if (Build(spec, *ahead[i], line).ok()) return;
    ahead[i].reset();
    has_mistake = true;
  });
  for (size_t i = 0; i < ahead.size(); ++i) {
    if (ahead[i] && experiment_.jobs.size() + deferred_.size() < kMostJobs &&
        !job_index_.Find(ahead[i]->job.name)) {
      Keep(*ahead[i]);
    } else {
      CAIRN_RETURN_IF_ERROR(AddJob(piece.jobs(static_cast<int>(i))));
    }
  }
  return absl::OkStatus();
}

absl::Status Compiler::AddJob(const v1::JobSpec& spec) {
  const bool has_shards = HasShards(spec);
  if (!has_shards && !HasPythonModel(spec)) return CompileOrDefer(spec);
  const absl::StatusOr<std::vector<v1::JobSpec>> expanded =
      has_shards ? ExpandShards(spec) : ExpandPythonModel(spec);
  CAIRN_RETURN_IF_ERROR(AtJob(spec, spec.source().line(), FullNameOf(spec), expanded.status()));
  for (const v1::JobSpec& part : *expanded) CAIRN_RETURN_IF_ERROR(CompileOrDefer(part));
  return absl::OkStatus();
}

bool Compiler::HasAllReferences(const v1::JobSpec& spec) const {
  return std::ranges::all_of(ReferencesOf(spec), [&](const v1::Value* reference) {
    return reference->has_input() ? inputs_.contains(reference->input())
                                  : job_index_.Find(reference->output().job()).has_value();
  });
}

absl::Status Compiler::CompileOrDefer(const v1::JobSpec& spec) {
  if (experiment_.jobs.size() + deferred_.size() == kMostJobs) return TooManyJobs();
  if (HasAllReferences(spec)) return Compile(spec, FullNameOf(spec));
  deferred_.emplace_back(FullNameOf(spec), spec);
  return absl::OkStatus();
}

absl::StatusOr<CompiledExperiment> Compiler::Finish() && {
  CAIRN_RETURN_IF_ERROR(CheckExperimentName(experiment_.name));
  CAIRN_RETURN_IF_ERROR(CompileDeferred());
  return std::move(experiment_);
}

absl::Status Compiler::AddInput(const v1::Input& input) {
  CAIRN_RETURN_IF_ERROR(CheckName(input.name(), "input"));
  if (!inputs_.emplace(input.name(), input).second) return Invalid("it is declared twice");
  return content_.CheckExists(input.path());
}

// Depth first, on a stack of its own, since a chain may be a million jobs long.
absl::Status Compiler::CompileDeferred() {
  absl::flat_hash_map<std::string_view, size_t> index;
  for (size_t i = 0; i < deferred_.size(); ++i) index.emplace(deferred_[i].first, i);
  enum class Mark : uint8_t { kUnseen, kOnStack, kCompiled };
  std::vector<Mark> marks(deferred_.size(), Mark::kUnseen);
  std::vector<std::pair<size_t, std::vector<const v1::Value*>>> stack;
  const auto push = [&](size_t job) {
    marks[job] = Mark::kOnStack;
    stack.emplace_back(job, ReferencesOf(deferred_[job].second));
  };
  for (size_t root = 0; root < deferred_.size(); ++root) {
    if (marks[root] == Mark::kUnseen) push(root);
    while (!stack.empty()) {
      auto& [job, references] = stack.back();
      auto& [name, spec] = deferred_[job];
      if (references.empty()) {
        CAIRN_RETURN_IF_ERROR(Compile(spec, name));
        marks[job] = Mark::kCompiled;
        stack.pop_back();
        continue;
      }
      const v1::Value& reference = *references.back();
      references.pop_back();
      const auto producer = index.find(reference.output().job());
      if (producer == index.end()) continue;  // Compiled already, or Compile will complain.
      if (marks[producer->second] == Mark::kUnseen) {
        push(producer->second);
      } else if (marks[producer->second] == Mark::kOnStack) {
        std::string cycle;
        auto frame = std::ranges::find(stack, producer->second, [](auto& f) { return f.first; });
        for (; frame != stack.end(); ++frame) {
          absl::StrAppend(&cycle, deferred_[frame->first].first, " -> ");
        }
        return AtJob(spec, reference.line() == 0 ? spec.source().line() : reference.line(), name,
                     Invalid("the references form a cycle: ", cycle, producer->first));
      }
    }
  }
  return absl::OkStatus();
}

absl::Status Compiler::Compile(const v1::JobSpec& spec, std::string name) {
  Built built = {.job = {.name = std::move(name)}};
  uint32_t line = spec.source().line();
  const absl::Status status = job_index_.Find(built.job.name)
                                  ? Invalid("another job has the same name")
                                  : Build(spec, built, line);
  CAIRN_RETURN_IF_ERROR(AtJob(spec, line, built.job.name, status));
  Keep(built);
  return absl::OkStatus();
}

// A block never grows past what was reserved, so its bytes stay where they are.
std::string_view Compiler::KeepText(std::string_view text) {
  constexpr size_t kBlockBytes = 1 << 20;
  auto& texts = experiment_.texts;
  if (texts.empty() || texts.back().capacity() - texts.back().size() < text.size()) {
    texts.emplace_back().reserve(std::max(text.size(), kBlockBytes));
  }
  std::string& block = texts.back();
  block += text;
  return std::string_view(block).substr(block.size() - text.size());
}

void Compiler::Keep(Built& built) {
  const auto index = static_cast<uint32_t>(experiment_.jobs.size());
  const auto [known, is_new] =
      settings_index_.try_emplace(built.settings, experiment_.settings.size());
  if (is_new) experiment_.settings.push_back(built.settings);
  built.job.settings = known->second;
  built.job.recipe = KeepText(built.recipe);
  outputs_.push_back(&*distinct_outputs_.insert(std::move(built.outputs)).first);
  environments_.Keep(index, std::move(built.model));
  experiment_.jobs.push_back(std::move(built.job));
  job_index_.Put(index);
}

}  // namespace cairn::spec
