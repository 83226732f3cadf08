#include <sys/stat.h>

#include <set>

#include "base/status.h"
#include "server/service/attempt_names.h"
#include "server/service/calls.h"
#include "server/service/engine.h"
#include "server/service/summaries.h"

namespace cairn::server {
namespace {

// A job whose attempts' folders may go, except for some.
struct Candidate {
  core::JobIndex job;
  std::string id;
  std::string name;  // Empty if no experiment has it.
  uint32_t last_attempt;
  std::set<std::string> kept;  // Names in its folder.
};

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
    const db::JobHistory& history = job.history;
    const bool named = !job.claims.empty();
    if (busy[index] || history.last_attempt <= (named ? 1 : 0)) continue;
    Candidate& candidate = candidates.emplace_back(index, job.id.ToHex(), "", history.last_attempt);
    if (!named) {
      if (apply) ledger.scheduler.Collect(index);
      continue;
    }
    candidate.name = DisplayName(ledger, index);
    // The last attempt holds the result, or the evidence of a failure.
    --candidate.last_attempt;
    for (const db::Output& output : ledger.db.Outputs(index)) {
      if (output.removed || output.path.empty()) continue;
      candidate.kept.insert(*std::next(fs::path(output.path).begin(), 2));
    }
  }
  return candidates;
}

// The outputs that stay, of the jobs that read from these.
std::vector<fs::path> OutputsOfConsumers(Ledger& ledger, const std::vector<Candidate>& candidates) {
  const core::Graph& graph = ledger.graph();
  std::set<core::JobIndex> consumers;
  std::vector<fs::path> paths;
  for (const Candidate& candidate : candidates) {
    for (const core::Job::Consumer& consumer : graph.job(candidate.job).consumers) {
      if (graph.job(consumer.job).claims.empty() || !consumers.insert(consumer.job).second)
        continue;
      for (const db::Output& output : ledger.db.Outputs(consumer.job)) {
        if (!output.removed && !output.path.empty()) paths.emplace_back(output.path);
      }
    }
  }
  return paths;
}

// The attempts' folders that symbolic links in `pending` lead into, also by way of each other. All
// paths are from the store.
std::set<fs::path> FindLinkedFolders(const fs::path& store, std::vector<fs::path> pending) {
  std::set<fs::path> linked;
  std::error_code error;
  const fs::path real_store = fs::canonical(store, error);
  const auto follow = [&](const fs::path& link) {
    std::error_code not_a_link;
    const fs::path text = fs::read_symlink(link, not_a_link);
    if (not_a_link) return false;
    const fs::path target = (link.parent_path() / text).lexically_normal();
    for (const fs::path& root : {store, real_store}) {
      const fs::path inner = target.lexically_relative(root);
      const std::vector<fs::path> parts(inner.begin(), inner.end());
      if (parts.size() < 3 || parts[0] == "..") continue;
      const fs::path folder = parts[0] / parts[1] / parts[2];
      if (linked.insert(folder).second) pending.push_back(folder);
    }
    return true;
  };
  while (!pending.empty()) {
    const fs::path path = store / pending.back();
    pending.pop_back();
    if (follow(path)) continue;
    for (fs::recursive_directory_iterator entry(path, error), end; !error && entry != end;
         entry.increment(error)) {
      if (std::error_code ignored; entry->is_symlink(ignored)) follow(entry->path());
    }
  }
  return linked;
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

void AddGarbage(const Workspace& workspace, const Candidate& candidate,
                const std::set<fs::path>& linked, Scale& scale, std::vector<v1::Garbage>& garbage) {
  std::error_code error;
  for (fs::directory_iterator
           entry(workspace.store() / AttemptPaths::JobFolder(candidate.id), error),
       end;
       !error && entry != end; entry.increment(error)) {
    const std::string file_name = entry->path().filename();
    const uint32_t attempt = SplitAttempt(file_name).first;
    // Logs, events and job files stay, as they say how a result came about.
    if (attempt == 0 || linked.contains(AttemptPaths::JobFolder(candidate.id) / file_name) ||
        attempt > candidate.last_attempt || candidate.kept.contains(file_name) ||
        !entry->is_directory(error)) {
      continue;
    }
    v1::Garbage& item = garbage.emplace_back();
    item.set_path(entry->path().native());
    item.set_size_bytes(scale.Weigh(entry->path()));
    item.set_reason(
        candidate.name.empty()
            ? absl::StrCat("job ", candidate.id.substr(0, 12), ", which no experiment has")
            : absl::StrCat("an earlier attempt of ", candidate.name));
  }
}

// Jobs copy read-only folders, such as their code, and the copies are read-only too.
absl::Status RemoveFolder(const fs::path& folder) {
  if (RemoveAll(folder).ok()) return absl::OkStatus();
  std::error_code error;
  chmod(folder.c_str(), 0700);
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (fs::is_directory(entry->symlink_status(error))) chmod(entry->path().c_str(), 0700);
  }
  return RemoveAll(folder);
}

}  // namespace

absl::Status CollectGarbage(Engine& engine, const v1::CollectGarbageRequest& request,
                            v1::CollectGarbageResponse& response) {
  constexpr size_t kMostListed = 1000;
  // Commit first: nothing is removed that the database still counts on.
  std::vector<Candidate> candidates;
  std::vector<fs::path> staying;
  const auto find = [&](Ledger& ledger) {
    candidates = FindCandidates(ledger, request.apply());
    staying = OutputsOfConsumers(ledger, candidates);
    return absl::OkStatus();
  };
  absl::Status status = request.apply() ? engine.Write(find) : engine.Read(find);
  if (absl::IsResourceExhausted(status)) {
    // With no room to commit, what the database does not count on can still go, and makes room.
    std::erase_if(candidates, [](const Candidate& candidate) { return candidate.name.empty(); });
  } else {
    CAIRN_RETURN_IF_ERROR(status);
  }
  const std::set<fs::path> linked =
      FindLinkedFolders(engine.workspace().store(), std::move(staying));
  Scale scale;
  std::vector<v1::Garbage> garbage;
  for (const Candidate& candidate : candidates)
    AddGarbage(engine.workspace(), candidate, linked, scale, garbage);
  std::ranges::stable_sort(garbage, std::greater(), &v1::Garbage::size_bytes);
  response.set_applied(request.apply());
  response.set_total_count(garbage.size());
  for (v1::Garbage& item : garbage) {
    if (request.apply()) status.Update(RemoveFolder(item.path()));
    response.set_total_bytes(response.total_bytes() + item.size_bytes());
    if (static_cast<size_t>(response.garbage_size()) < kMostListed)
      *response.add_garbage() = std::move(item);
  }
  return status;
}

}  // namespace cairn::server
