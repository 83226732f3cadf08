#include "server/service/edits.h"

#include "absl/strings/str_cat.h"
#include "server/service/engine.h"

namespace cairn::server {
namespace {

// In place of the digest of a file that cannot be read.
constexpr std::string_view kGone = "gone";

using SourceLists = std::map<db::SourcesIndex, db::Sources>;

SourceLists SourcesBehind(const core::Graph& graph, const Selection& selection) {
  std::vector<bool> seen(graph.job_count());
  std::vector<core::JobIndex> pending;
  const auto visit = [&](core::JobIndex job) {
    if (!seen[job]) pending.push_back(job);
    seen[job] = true;
  };
  selection.ForEach(graph, [&](const Named& named) { visit(named.job); });
  SourceLists lists;
  while (!pending.empty()) {
    const core::Job& job = graph.job(pending.back());
    pending.pop_back();
    if (const db::SourcesIndex index = job.history.sources; index != 0) {
      lists.try_emplace(index, graph.sources(index));
    }
    for (const core::Use& use : job.uses) visit(use.producer);
  }
  return lists;
}

Edits FindEditsBehind(Engine& engine, absl::FunctionRef<Selection(const Ledger&)> select) {
  SourceLists lists;
  const auto gather = [&](Ledger& ledger) {
    if (ledger.graph().has_sources()) lists = SourcesBehind(ledger.graph(), select(ledger));
    return absl::OkStatus();
  };
  engine.Read(gather).IgnoreError();  // The caller's own read fails in the same way.
  SourceChecker checker(engine.workspace());
  Edits edits;
  for (const auto& [index, sources] : lists) {
    if (std::optional<Edit> edit = checker.FindEdit(sources)) edits[index] = *std::move(edit);
  }
  return edits;
}

}  // namespace

const std::string& SourceChecker::DigestNow(const std::string& path) {
  const auto [entry, is_new] = digests_.try_emplace(path, kGone);
  if (!is_new) return entry->second;
  if (!cache_) cache_.emplace(workspace_.root() / "digests.db");
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return entry->second;
  if (const absl::StatusOr<Listing> file = Listing::Of(path); file.ok()) {
    entry->second = file->Digest(&*cache_).value_or(entry->second);
  }
  return entry->second;
}

bool SourceChecker::Holds(const db::SourceFile& file) {
  if (file.is_input) return true;  // Its content counts in the id.
  const std::string& now = DigestNow(file.path);
  return now == file.digest || now == file.accepted;
}

std::optional<Edit> SourceChecker::FindEdit(const db::Sources& sources) {
  constexpr int kMostNamed = 3;
  Edit edit = {.only_gone = true};
  int count = 0;
  std::string_view last_path;
  for (const db::SourceFile& file : sources) {
    if (Holds(file) || std::exchange(last_path, file.path) == file.path) continue;
    const bool is_gone = DigestNow(file.path) == kGone;
    edit.only_gone = edit.only_gone && is_gone;
    if (++count > kMostNamed) continue;
    absl::StrAppend(&edit.text, count > 1 ? ", " : "", file.path,
                    is_gone               ? " is gone"
                    : file.digest.empty() ? " was edited while the job ran"
                                          : " was edited");
  }
  if (count > kMostNamed) absl::StrAppend(&edit.text, ", and ", count - kMostNamed, " more");
  return count == 0 ? std::nullopt : std::optional(std::move(edit));
}

db::Sources SourceChecker::Accept(db::Sources sources) {
  for (db::SourceFile& file : sources) {
    if (!Holds(file)) file.accepted = DigestNow(file.path);
  }
  return sources;
}

Edits FindEdits(Engine& engine, const Targets& targets) {
  return FindEditsBehind(
      engine, [&](const Ledger& ledger) { return Select(ledger, targets).value_or(Selection()); });
}

Edits FindEdits(Engine& engine, const std::vector<std::string>& jobs) {
  return FindEditsBehind(engine, [&](const Ledger& ledger) {
    Selection selection;
    for (const std::string& address : jobs) {
      if (const auto named = FindJob(ledger, address); named.ok()) selection.jobs.push_back(*named);
    }
    return selection;
  });
}

}  // namespace cairn::server
