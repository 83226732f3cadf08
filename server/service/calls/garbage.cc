// `cairn gc`: finds the attempts' folders that nothing needs any more, and removes them.
#include <sys/stat.h>

#include <set>
#include <thread>

#include "absl/strings/match.h"
#include "base/status.h"
#include "server/service/calls/calls.h"
#include "server/service/engine/engine.h"
#include "server/service/ledger/summaries.h"
#include "server/service/store/attempt_names.h"
#include "server/service/store/held_inputs.h"
#include "server/service/store/path_tracer.h"

namespace cairn::server {
namespace {

using namespace std::chrono_literals;

// A job that may have folders to remove: those of its attempts up to `last_attempt`, except the
// `kept` ones.
struct Candidate {
  core::JobIndex job;
  std::string id;
  std::string name;  // Empty if no experiment has it.
  uint32_t last_attempt;
  bool filled_the_disk = false;  // In `last_attempt`.
  std::set<std::string> kept;    // Names in its folder.
};

bool FailedOnAFullDisk(const Ledger& ledger, core::JobIndex index) {
  const core::Job& job = ledger.graph().job(index);
  if (job.history().last_attempt == job.history().result_attempt) return false;
  const std::optional<db::Attempt> last = ledger.db.LastAttempt(index);
  return last && last->number == job.history().last_attempt &&
         BlamesAFullDisk(last->ending.message);
}

std::vector<Candidate> FindCandidates(Ledger& ledger, bool apply) {
  const core::Graph& graph = ledger.graph();
  // A running job may be reading an earlier attempt of its producers.
  std::vector<bool> busy(graph.job_count());
  for (const auto& [job, attempt] : ledger.scheduler.attempts()) {
    busy[job] = true;
    for (const core::Use& use : graph.job(job).uses) busy[use.producer] = true;
  }
  std::vector<Candidate> candidates;
  for (core::JobIndex index = 0; index < graph.job_count(); ++index) {
    const core::Job& job = graph.job(index);
    const bool named = !job.names.empty();
    const bool filled_the_disk = named && FailedOnAFullDisk(ledger, index);
    // The last attempt holds the result, or the evidence of a failure.
    const uint32_t spared = named && !filled_the_disk ? 1 : 0;
    if (busy[index] || job.history().last_attempt <= spared) continue;
    Candidate& candidate = candidates.emplace_back(
        index, job.id.ToHex(), "", job.history().last_attempt - spared, filled_the_disk);
    if (!named) {
      if (apply) ledger.scheduler.Collect(index);
      continue;
    }
    candidate.name = DisplayName(ledger, index);
    for (const db::Output& output : ledger.db.Outputs(index)) {
      if (output.removed || output.path.empty()) continue;
      candidate.kept.insert(*std::next(fs::path(output.path).begin(), 2));
    }
  }
  return candidates;
}

// Where to look for paths that lead into a candidate's folders: in what the jobs that are still
// wanted read, and in the outputs that may be links to what they used.
struct Leads {
  std::set<std::pair<std::string, bool>> inputs;  // Each path, and whether it is a manifest.
  std::vector<std::string> recipes;  // Those that may spell out a path into the workspace.
  std::vector<fs::path> outputs;     // From the store.
};

Leads GatherLeads(Ledger& ledger, const std::vector<Candidate>& candidates) {
  const core::Graph& graph = ledger.graph();
  Leads leads;
  std::vector<bool> may_link(graph.job_count());
  for (const Candidate& candidate : candidates) {
    // A job that resumes may link to its own earlier attempt.
    may_link[candidate.job] = true;
    for (const auto& consumer : graph.job(candidate.job).consumers) may_link[consumer.job] = true;
  }
  for (core::JobIndex index = 0; !candidates.empty() && index < graph.job_count(); ++index) {
    if (graph.job(index).names.empty() && !graph.job(index).running) continue;
    std::string text = ledger.db.Recipe(index);
    if (absl::StrContains(text, R"("inputs")")) {
      // An input may have been a link to somewhere else when the job made links of its own.
      may_link[index] = true;
      spec::Recipe recipe = spec::Recipe::Parse(text).value_or(spec::Recipe());
      for (spec::RecipeInput& input : recipe.inputs) {
        leads.inputs.emplace(std::move(input.path), input.manifest);
      }
    }
    if (absl::StrContains(text, "/attempt-") || absl::StrContains(text, "results/")) {
      leads.recipes.push_back(std::move(text));
    }
    if (!may_link[index]) continue;
    for (const db::Output& output : ledger.db.Outputs(index)) {
      if (!output.removed && !output.path.empty()) leads.outputs.emplace_back(output.path);
    }
  }
  return leads;
}

// The attempts' folders that something wanted lies in, or leads into.
std::set<std::string> FindWantedFolders(const Store& store, const Leads& leads,
                                        const HeldInputs& held) {
  using Reach = PathTracer::Reach;
  PathTracer tracer(store.workspace());
  for (const std::string& path : held.paths) tracer.Trace(path, Reach::kLists);
  for (const auto& [path, is_manifest] : leads.inputs) {
    tracer.Trace(path, Reach::kLists);
    if (is_manifest) tracer.TraceManifest(path);
  }
  for (const std::string& recipe : leads.recipes) tracer.TraceText(recipe);
  for (const fs::path& output : leads.outputs) {
    tracer.Trace(store.PathOf(output), Reach::kWorkspace);
  }
  std::set<std::string> wanted = held.attempts;
  wanted.insert(tracer.found().attempts.begin(), tracer.found().attempts.end());
  return wanted;
}

// Adds up what removing folders frees, where a file is freed only with its last link.
class Scale {
 public:
  int64_t Weigh(const fs::path& folder) {
    int64_t bytes = 0;
    std::error_code error;
    for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      struct stat status{};
      if (lstat(entry->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
      if (status.st_nlink == 1 || ++links_seen_[status.st_ino] == status.st_nlink)
        bytes += status.st_size;
    }
    return bytes;
  }

 private:
  std::map<ino_t, nlink_t> links_seen_;
};

// Without a scale, it leaves the sizes out.
void AddGarbage(const Store& store, const Candidate& candidate, const std::set<std::string>& wanted,
                Scale* scale, std::vector<v1::Garbage>& garbage) {
  // The job's lent folder is removed with it. That has hard links to its files, which the scale
  // must count.
  if (scale != nullptr && candidate.name.empty()) scale->Weigh(store.LentFolder(candidate.id));
  std::error_code error;
  for (fs::directory_iterator entry(store.JobFolder(candidate.id), error), end;
       !error && entry != end; entry.increment(error)) {
    const std::string file_name = entry->path().filename();
    const uint32_t attempt = SplitAttempt(file_name).first;
    // Logs, events and job files stay, as they say how a result came about.
    if (attempt == 0 || wanted.contains(AttemptPaths::JobFolder(candidate.id) / file_name) ||
        attempt > candidate.last_attempt || candidate.kept.contains(file_name) ||
        !entry->is_directory(error)) {
      continue;
    }
    v1::Garbage& item = garbage.emplace_back();
    item.set_path(entry->path().native());
    if (scale != nullptr) item.set_size_bytes(scale->Weigh(entry->path()));
    item.set_reason(
        candidate.name.empty()
            ? absl::StrCat("job ", candidate.id.substr(0, 12), ", which no experiment has")
        : candidate.filled_the_disk && attempt == candidate.last_attempt
            ? absl::StrCat("the attempt of ", candidate.name, " that found the disk full")
            : absl::StrCat("an earlier attempt of ", candidate.name));
  }
}

// A running search may have one of these mapped into memory, and the server does not know which. So
// they are removed only while no job runs.
void AddLanguageModels(const Store& store, Scale& scale, std::vector<v1::Garbage>& garbage) {
  std::error_code error;
  for (fs::directory_iterator entry(store.LanguageModelsFolder(), error), end;
       !error && entry != end; entry.increment(error)) {
    if (!entry->is_directory(error)) continue;
    v1::Garbage& item = garbage.emplace_back();
    item.set_path(entry->path().native());
    item.set_size_bytes(scale.Weigh(entry->path()));
    item.set_reason("the compact form of an n-gram model, which is built again when needed");
  }
}

// On a full disk, the job that filled it still counts as running, because its end could not be
// recorded. This gives the database room, and the workers a moment to come back and report.
void LetTheLedgerCatchUp(Engine& engine) {
  bool is_behind = false;
  const auto look = [&](Ledger& ledger) {
    is_behind = !ledger.alarm.empty() ||
                (is_behind &&
                 std::ranges::any_of(ledger.scheduler.cluster().workers(),
                                     [](const auto& worker) { return !worker.second.connected; }));
    return absl::OkStatus();
  };
  if (!engine.Read(look).ok() || !is_behind) return;
  engine.store().SpendReserve();
  for (int tries = 0; tries < 15 && is_behind && engine.Read(look).ok(); ++tries) {
    std::this_thread::sleep_for(200ms);
  }
}

// The links that were left under results/ for the sake of others' inputs may be free to go by now.
absl::Status ClearForgottenResults(Engine& engine) {
  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) {
    for (const core::Experiment& experiment : ledger.graph().experiments()) {
      if (experiment.record.submission == 0)
        engine.derived_files().RemoveResults(experiment.record.name);
    }
    return absl::OkStatus();
  }));
  engine.derived_files().Flush();
  return absl::OkStatus();
}

}  // namespace

absl::Status CollectGarbage(Engine& engine, const v1::CollectGarbageRequest& request,
                            v1::CollectGarbageResponse& response) {
  constexpr size_t kMostListed = 1000;
  const Store& store = engine.store();
  std::unique_lock no_submissions(engine.store_mutex(), std::defer_lock);
  if (request.apply()) {
    no_submissions.lock();
    LetTheLedgerCatchUp(engine);
    CAIRN_RETURN_IF_ERROR(ClearForgottenResults(engine));
  }
  CAIRN_ASSIGN_OR_RETURN(const HeldInputs held, store.ReadAllHeldInputs());
  std::vector<Candidate> candidates;
  Leads leads;
  const auto find = [&](Ledger& ledger) {
    candidates = FindCandidates(ledger, request.apply());
    leads = GatherLeads(ledger, candidates);
    return ledger.db.status();
  };
  // Commit first, so that the database counts on nothing that is removed. Without room for that,
  // the folders go first; should the commit then never come, their loss is noticed like any other.
  const absl::Status found = request.apply() ? engine.Write(find) : engine.Read(find);
  if (absl::IsResourceExhausted(found)) {
    CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) {
      candidates = FindCandidates(ledger, /*apply=*/false);
      leads = GatherLeads(ledger, candidates);
      return absl::OkStatus();
    }));
  } else {
    CAIRN_RETURN_IF_ERROR(found);
  }
  engine.derived_files().Flush();

  // Inputs can be large, so they are looked through only if there is something to remove.
  const auto list = [&](const std::set<std::string>& wanted, Scale* scale) {
    std::vector<v1::Garbage> garbage;
    for (const Candidate& candidate : candidates) {
      AddGarbage(store, candidate, wanted, scale, garbage);
    }
    return garbage;
  };
  Scale scale;
  std::vector<v1::Garbage> garbage = list(held.attempts, nullptr);
  if (!garbage.empty()) garbage = list(FindWantedFolders(store, leads, held), &scale);
  bool is_idle = false;
  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) {
    is_idle = ledger.scheduler.attempts().empty();
    return absl::OkStatus();
  }));
  if (is_idle) AddLanguageModels(store, scale, garbage);
  std::ranges::stable_sort(garbage, std::greater(), &v1::Garbage::size_bytes);
  response.set_applied(request.apply());
  response.set_total_count(garbage.size());
  absl::Status status;
  for (v1::Garbage& item : garbage) {
    if (request.apply()) status.Update(store.RemoveFolder(item.path()));
    response.set_total_bytes(response.total_bytes() + item.size_bytes());
    if (static_cast<size_t>(response.garbage_size()) < kMostListed)
      *response.add_garbage() = std::move(item);
  }
  if (!request.apply()) return status;
  for (const Candidate& candidate : candidates) {
    const fs::path lent = candidate.name.empty() ? store.LentFolder(candidate.id) : "";
    if (!lent.empty()) status.Update(store.RemoveFolder(lent));
  }
  if (!found.ok()) {
    store.SpendReserve();
    status.Update(engine.Write(find));
  }
  store.FillReserve();
  return status;
}

}  // namespace cairn::server
