#include "server/service/submission/take_in.h"

#include <array>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "base/index_set.h"
#include "base/parallel.h"
#include "base/shell_word.h"
#include "base/status.h"
#include "server/service/ledger/older_results.h"
#include "server/service/ledger/summaries.h"
#include "server/service/store/results_reader.h"
#include "server/service/submission/borrowing.h"
#include "server/service/submission/changes.h"
#include "server/service/submission/content_source.h"
#include "server/service/submission/outdated.h"

namespace cairn::server {
namespace {

void LookUp(const Ledger& ledger, Intake& intake, size_t index,
            absl::flat_hash_map<core::JobIndex, bool>& shared) {
  const std::string& experiment = intake.experiment.name;
  const spec::CompiledJob& compiled = intake.experiment.jobs[index];
  Standing& standing = intake.standings[index];
  const core::Graph& graph = ledger.graph();
  standing.known = graph.FindJob(compiled.id);
  if (!standing.known) return;
  const core::Job& job = graph.job(*standing.known);
  const db::JobHistory& history = job.history();
  standing.done = job.HasFinished(compiled.length);
  standing.running = job.running;
  standing.has_results = !history.finished.empty() || !job.outputs().empty();
  standing.is_being_redone = history.superseded && history.finished.empty();
  standing.follows_an_edit = ledger.scheduler.FollowsAnEdit(*standing.known);
  standing.sources = standing.has_results ? history.sources : 0;
  standing.last_attempt = history.last_attempt;
  standing.settled_attempt = std::max(history.result_attempt, history.discarded_through);
  if (job.recipe_fingerprint != compiled.recipe_fingerprint) {
    // The answer is remembered, since a sweep may give one job thousands of names.
    const auto [answer, is_new] = shared.try_emplace(*standing.known);
    if (is_new) {
      answer->second = std::ranges::any_of(job.names, [&](core::NameRef ref) {
        return graph.experiments()[ref.experiment].record.name != experiment &&
               !graph.name(ref).cancelled;
      });
    }
    standing.shared = answer->second;
    intake.other_recipes[index] = ledger.db.Recipe(*standing.known);
  }
  if (!standing.done || job.outputs().empty()) return;
  // Each counts as lost until LookOnDisk has found it.
  for (db::Output& output : ledger.db.Outputs(*standing.known)) {
    if (!output.removed && !output.path.empty() && IsAtLength(output, compiled.length)) {
      intake.lost[index].push_back(std::move(output));
    }
  }
}

// Which jobs have a folder in the store. Most jobs of a large sweep have none, and asking for each
// would be as many trips to a network file system.
class StoreIndex {
 public:
  explicit StoreIndex(const Store& store) : store_(store) {}

  bool MayHave(const core::JobId& id) {
    Shelf& shelf = shelves_[static_cast<unsigned char>(id.bytes[0])];
    // Listing a shelf of a large store takes longer than asking for a few jobs one by one.
    if (++shelf.questions < kQuestionsWorthAList) return true;
    if (shelf.questions == kQuestionsWorthAList) {
      std::error_code error;
      for (fs::directory_iterator entry(store_.JobFolder(id.ToHex()).parent_path(), error), end;
           !error && entry != end; entry.increment(error)) {
        if (const auto stored = core::JobId::FromHex(entry->path().filename().native())) {
          shelf.ids.insert(*stored);
        }
      }
      shelf.is_listed = !error || error == std::errc::no_such_file_or_directory;
    }
    return !shelf.is_listed || shelf.ids.contains(id);
  }

 private:
  static constexpr int kQuestionsWorthAList = 16;

  // One of the folders that hold the jobs whose ids begin with the same byte.
  struct Shelf {
    int questions = 0;
    bool is_listed = false;
    absl::flat_hash_set<core::JobId> ids;
  };

  const Store& store_;
  std::array<Shelf, 256> shelves_;
};

void KeepLostOutputs(const Store& store, std::vector<db::Output>& suspects) {
  std::erase_if(suspects, [&](const db::Output& output) {
    const absl::Status found = CheckOutput(store.PathOf(output.path), output.digest, output.stamp);
    return !absl::IsNotFound(found) && !absl::IsDataLoss(found);
  });
}

// Most of this is waiting for the file system, so it is done for several jobs at once.
void LookOnDisk(const Store& store, Intake& intake) {
  const std::deque<spec::CompiledJob>& jobs = intake.experiment.jobs;
  StoreIndex index(store);
  std::vector<bool> may_be_stored(jobs.size());
  for (size_t i = 0; i < jobs.size(); ++i) {
    may_be_stored[i] = !intake.standings[i].done && index.MayHave(jobs[i].id);
  }
  const ResultsReader results(store, intake.experiment.name);
  ForEachInParallel(jobs.size(), [&](size_t i) {
    const spec::CompiledJob& job = jobs[i];
    Standing& standing = intake.standings[i];
    // A database from a backup may have a result that was since made again.
    if (may_be_stored[i] ||
        (standing.done && results.HasLogOf(job.id, standing.last_attempt + 1))) {
      if (auto stored = store.ReadResult(job.id.ToHex())) {
        standing.stored = std::make_unique<core::StoredResult>(*std::move(stored));
      }
    }
    standing.show_again =
        standing.done ? job.length > 0 || standing.Adopts() || !results.Shows(job.name, job.id)
                      : results.Has(job.name);
    const auto suspects = intake.lost.find(i);
    if (suspects == intake.lost.end()) return;
    if (standing.Adopts()) suspects->second.clear();
    for (const db::Output& output : suspects->second) {
      standing.show_again = standing.show_again || !results.Has(job.name, output.name);
    }
    KeepLostOutputs(store, suspects->second);
  });
  std::erase_if(intake.lost, [](const auto& entry) { return entry.second.empty(); });
}

absl::Status AskColleagues(Engine& engine, Intake& intake, bool copy) {
  CAIRN_ASSIGN_OR_RETURN(const std::vector<fs::path> colleagues, engine.colleagues());
  if (colleagues.empty()) return absl::OkStatus();
  std::vector<const core::StoredResult*> stored_results;
  stored_results.reserve(intake.standings.size());
  for (const Standing& standing : intake.standings) stored_results.push_back(standing.stored.get());
  CAIRN_ASSIGN_OR_RETURN(Loans found,
                         Borrow(engine, colleagues, intake.experiment.jobs, stored_results, copy));
  for (Loans::Loan& loan : found.loans) {
    intake.standings[loan.job].stored =
        std::make_unique<core::StoredResult>(std::move(loan.stored));
    intake.standings[loan.job].borrowed = true;
  }
  intake.notes = std::move(found.notes);
  return absl::OkStatus();
}

// A finished job may lack an output that an unfinished one needs, because its kind gained that
// output later (older_results.h). This maps the position of each such job to the output.
using Lacking = std::map<uint32_t, std::string>;

Lacking FindLacking(const Ledger& ledger, const Intake& intake) {
  Lacking lacking;
  for (size_t i = 0; i < intake.standings.size(); ++i) {
    if (intake.standings[i].done) continue;
    for (const spec::CompiledUse& use : intake.experiment.jobs[i].uses) {
      const Standing& producer = intake.standings[use.producer];
      if (producer.done && PredatesOutput(ledger, *producer.known, use.output))
        lacking.emplace(use.producer, spec::NameWithoutLength(use.output));
    }
  }
  return lacking;
}

// Makes one note for each sweep. These go ahead of the other notes, since only the first few are
// shown.
void NoteLacking(const Lacking& lacking, Intake& intake) {
  std::map<std::string, std::vector<uint32_t>> by_sweep;
  for (const auto& [job, output] : lacking) {
    if (intake.outdated.contains(job) || intake.lost.contains(job)) continue;
    const std::string& name = intake.experiment.jobs[job].name;
    by_sweep[name.substr(0, name.find('['))].push_back(job);
  }
  std::vector<std::string> notes;
  for (const auto& [sweep, jobs] : by_sweep) {
    const std::string& name = jobs.size() > 1 ? sweep : intake.experiment.jobs[jobs[0]].name;
    notes.push_back(
        absl::StrCat("what needs ", name, ".", lacking.at(jobs[0]), " is blocked: ",
                     ExplainOlderResult(name, absl::StrCat(intake.experiment.name, "/", name))));
  }
  intake.notes.insert(intake.notes.begin(), notes.begin(), notes.end());
}

absl::Status CompilePieces(const Store& store, Pieces pieces, bool keeps_code, Intake& intake) {
  FileContentSource content(store, keeps_code);
  spec::Compiler compiler(content);
  // Without a block to keep, each piece's memory would go back to the system and be faulted in
  // anew.
  constexpr size_t kBlockBytes = 16 << 20;
  const auto block = std::make_unique_for_overwrite<char[]>(kBlockBytes);
  google::protobuf::Arena arena(block.get(), kBlockBytes);
  while (true) {
    arena.Reset();
    CAIRN_ASSIGN_OR_RETURN(const v1::Experiment* piece, pieces(arena));
    if (piece == nullptr) break;
    if (intake.origin.empty()) intake.origin = piece->origin();
    CAIRN_RETURN_IF_ERROR(compiler.Add(*piece));
  }
  CAIRN_ASSIGN_OR_RETURN(intake.experiment, std::move(compiler).Finish());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Intake> TakeIn(Engine& engine, Pieces pieces, Purpose purpose) {
  const bool keeps = purpose == Purpose::kSubmit;
  Intake intake;
  CAIRN_RETURN_IF_ERROR(CompilePieces(engine.store(), pieces, keeps, intake));
  const std::deque<spec::CompiledJob>& jobs = intake.experiment.jobs;
  intake.standings.resize(jobs.size());
  Lacking lacking;
  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) {
    absl::flat_hash_map<core::JobIndex, bool> shared;
    for (size_t i = 0; i < jobs.size(); ++i) {
      LookUp(ledger, intake, i, shared);
      if (const db::SourcesIndex sources = intake.standings[i].sources; sources != 0) {
        intake.sources.try_emplace(sources, ledger.graph().sources(sources));
      }
    }
    lacking = FindLacking(ledger, intake);
    return absl::OkStatus();
  }));
  engine.derived_files().Flush();
  LookOnDisk(engine.store(), intake);
  CAIRN_RETURN_IF_ERROR(AskColleagues(engine, intake, /*copy=*/keeps));
  FindOutdated(engine.store(), intake);
  NoteLacking(lacking, intake);
  for (size_t i = 0; keeps && i < jobs.size(); ++i) {
    Standing& standing = intake.standings[i];
    if (standing.Adopts()) engine.store().AddCurves(jobs[i].id.ToHex(), *standing.stored);
  }
  return intake;
}

void NoteIntake(const Intake& intake, Notes& notes) {
  for (const std::string& note : intake.notes) notes.Add(note);
  for (const auto& [index, outdated] : intake.outdated) {
    if (!outdated.is_cause) continue;
    const std::string& name = intake.experiment.jobs[index].name;
    notes.Add(name, " starts afresh, with what follows it: ", outdated.reason, "; `cairn accept ",
              ShellWord(name), "` keeps what it had instead");
  }
  for (const auto& [index, edit] : intake.left_stale) {
    notes.Add(intake.experiment.jobs[index].name,
              intake.standings[index].running ? " goes on running, but will be stale: "
                                              : " is kept, but is stale: ",
              edit);
  }
  const std::deque<spec::CompiledJob>& jobs = intake.experiment.jobs;
  for (const auto& [index, outputs] : intake.lost) {
    for (const db::Output& output : outputs) {
      notes.Add(jobs[index].name, ".", spec::NameWithoutLength(output.name),
                " was deleted or altered, so it is made again");
    }
  }
  for (const auto& [index, recipe] : intake.other_recipes) {
    const Standing& standing = intake.standings[index];
    NoteUnhashedChanges(jobs[index], recipe, standing.done, standing.shared, notes);
  }
  IndexSet<std::deque<spec::CompiledJob>, core::JobId, &spec::CompiledJob::id> seen(jobs);
  seen.Reserve(jobs.size());
  for (uint32_t i = 0; i < jobs.size(); ++i) {
    const std::optional<uint32_t> twin = seen.Put(i);
    if (!twin || jobs[*twin].recipe == jobs[i].recipe) continue;
    NoteUnhashedChanges(jobs[i], jobs[*twin].recipe, intake.standings[i].done, /*is_shared=*/true,
                        notes);
  }
}

}  // namespace cairn::server
