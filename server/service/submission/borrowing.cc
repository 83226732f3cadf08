#include "server/service/submission/borrowing.h"

#include <unistd.h>

#include <map>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "server/service/engine/engine.h"

namespace cairn::server {
namespace {

// How one job stands in our own workspace.
struct Here {
  bool may_borrow = true;
  uint32_t last_attempt = 0;
  // The fingerprint of the output for each use; 0 if it is not made yet.
  std::vector<uint64_t> used;
  const core::StoredResult* stored = nullptr;
  // The colleague's result of this job was made from other outputs than ours. So it will be made
  // here, and what the colleague has made from theirs cannot be taken either.
  bool diverges = false;
};

void LookHere(const Ledger& ledger, const std::deque<spec::CompiledJob>& jobs, size_t index,
              Here& here) {
  const core::Graph& graph = ledger.graph();
  const auto find = [&](size_t job) { return graph.FindJob(jobs[job].id); };
  for (const spec::CompiledUse& use : jobs[index].uses) {
    const std::optional<core::JobIndex> producer = find(use.producer);
    here.used.push_back(producer ? graph.FingerprintOf(*producer, use.output) : 0);
  }
  const std::optional<core::JobIndex> known = find(index);
  if (!known) return;
  const core::Job& job = graph.job(*known);
  const bool awaits_rerun = job.history().discarded_through > 0 &&
                            job.history().discarded_through >= job.history().result_attempt;
  here.may_borrow =
      !job.running && !awaits_rerun && job.history().finished.empty() && job.outputs().empty();
  here.last_attempt = job.history().last_attempt;
  if (here.stored != nullptr && !here.stored->IsNewerThan(job.history())) here.stored = nullptr;
}

bool UsedTheSame(const spec::CompiledJob& job, const std::deque<Here>& heres, const Here& here,
                 const core::StoredResult& theirs) {
  if (theirs.consumed.size() != job.uses.size()) return false;
  for (size_t i = 0; i < job.uses.size(); ++i) {
    const Here& producer = heres[job.uses[i].producer];
    uint64_t ours = here.used[i];
    if (producer.stored != nullptr) {
      const std::vector<db::Output>& outputs = producer.stored->outputs;
      const auto output = std::ranges::find(outputs, job.uses[i].output, &db::Output::name);
      if (output != outputs.end()) ours = db::Fingerprint(output->digest);
    }
    if (producer.diverges || (ours != 0 && ours != db::Fingerprint(theirs.consumed[i])))
      return false;
  }
  return true;
}

// A path names a workspace, the folder that has one, or a folder of `cairn share`.
std::vector<Store> ReadableStores(const std::vector<fs::path>& paths, Loans& result) {
  std::vector<Store> stores;
  for (const fs::path& path : paths) {
    std::error_code ignored;
    const Workspace workspace(
        (fs::exists(path / ".cairn", ignored) ? path / ".cairn" : path).lexically_normal());
    if (access(workspace.store().c_str(), X_OK) == 0) {
      stores.emplace_back(workspace);
    } else {
      const int error = errno;
      result.notes.push_back(absl::StrCat(
          FileError(error, "read", workspace.store()).message(),
          error == EACCES ? "; its owner can lend results through a folder, with `cairn share`"
                          : "",
          "; see `colleagues` in site.yaml"));
    }
  }
  return stores;
}

absl::StatusOr<core::StoredResult> FetchResult(const Store& from, const Store& to,
                                               const std::string& id, uint32_t last_attempt,
                                               const core::StoredResult& theirs) {
  static std::mutex& one_at_a_time = *new std::mutex;
  const std::lock_guard lock(one_at_a_time);
  // Another submission may just have done so.
  std::optional<core::StoredResult> ours = to.ReadResult(id);
  if (ours && ours->last_attempt > last_attempt && !ours->finished.empty()) return *std::move(ours);
  CAIRN_RETURN_IF_ERROR(to.CopyResultFrom(from, id, last_attempt, theirs));
  ours = to.ReadResult(id);
  if (!ours) return absl::DataLossError("its copy cannot be read");
  return *std::move(ours);
}

}  // namespace

absl::StatusOr<Loans> Borrow(Engine& engine, const std::vector<fs::path>& colleagues,
                             const std::deque<spec::CompiledJob>& jobs,
                             const std::vector<const core::StoredResult*>& stored_results,
                             bool copy) {
  Loans result;
  const std::vector<Store> lenders = ReadableStores(colleagues, result);
  if (lenders.empty()) return result;
  std::deque<Here> heres(jobs.size());
  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) {
    for (size_t i = 0; i < jobs.size(); ++i) {
      heres[i].stored = stored_results[i];
      LookHere(ledger, jobs, i, heres[i]);
    }
    return absl::OkStatus();
  }));
  std::deque<Loans::Loan> loans;
  absl::flat_hash_map<core::JobId, size_t> loan_by_id;
  std::map<fs::path, int> taken;
  std::vector<std::string> refusals;
  for (size_t i = 0; i < jobs.size(); ++i) {
    const spec::CompiledJob& job = jobs[i];
    Here& here = heres[i];
    if (const auto twin = loan_by_id.find(job.id); twin != loan_by_id.end()) {
      loans.push_back({i, loans[twin->second].lender, loans[twin->second].stored});
      here.stored = &loans.back().stored;
      continue;
    }
    if (!here.may_borrow || (here.stored != nullptr &&
                             (!here.stored->finished.empty() || !here.stored->outputs.empty()))) {
      continue;
    }
    for (const Store& lender : lenders) {
      const fs::path& root = lender.workspace().root();
      const std::optional<core::StoredResult> theirs = lender.ReadResult(job.id.ToHex());
      if (!theirs || std::ranges::count(theirs->finished, job.length) == 0 ||
          theirs->revision < job.kind->revision || theirs->mixed) {
        continue;
      }
      here.diverges = !UsedTheSame(job, heres, here, *theirs);
      absl::StatusOr<core::StoredResult> ours =
          here.diverges ? absl::AbortedError("it was made from other results than those here")
          : copy ? FetchResult(lender, engine.store(), job.id.ToHex(), here.last_attempt, *theirs)
                 : *theirs;
      if (!ours.ok()) {
        refusals.push_back(absl::StrCat(job.name, " is not taken from ", root.native(), ": ",
                                        ours.status().message()));
        continue;
      }
      loan_by_id[job.id] = loans.size();
      here.stored = &loans.emplace_back(i, root, *std::move(ours)).stored;
      ++taken[root];
      break;
    }
  }
  for (const auto& [lender, count] : taken) {
    result.notes.push_back(absl::StrCat(count, count == 1 ? " finished job " : " finished jobs ",
                                        copy ? "copied" : "to copy", " from ", lender.native()));
  }
  result.notes.insert(result.notes.end(), refusals.begin(), refusals.end());
  result.loans.assign(std::move_iterator(loans.begin()), std::move_iterator(loans.end()));
  return result;
}

}  // namespace cairn::server
