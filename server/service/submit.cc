#include <malloc.h>

#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/units.h"
#include "server/service/borrowing.h"
#include "server/service/calls.h"
#include "server/service/content_source.h"
#include "server/service/engine.h"
#include "server/service/summaries.h"
#include "server/service/wishes.h"
#include "storage/files/digest.h"

namespace cairn::server {
namespace {

using core::State;

constexpr size_t kMostNotes = 10;

// Notes of a kind come by the thousand from a sweep; the first few make the point.
class Notes {
 public:
  explicit Notes(google::protobuf::RepeatedPtrField<std::string>& list) : list_(list) {}
  ~Notes() {
    if (left_out_ > 0) list_.Add(absl::StrCat("and ", left_out_, " more notes like these"));
  }

  template <typename... Parts>
  void Add(const Parts&... parts) {
    if (static_cast<size_t>(list_.size()) < kMostNotes) {
      list_.Add(absl::StrCat(parts...));
    } else {
      ++left_out_;
    }
  }

 private:
  google::protobuf::RepeatedPtrField<std::string>& list_;
  size_t left_out_ = 0;
};

// How the workspace stands towards one submitted job.
struct Standing {
  core::JobId id;
  uint64_t recipe_fingerprint = 0;
  std::optional<core::JobIndex> known;
  bool done = false;
  bool shared = false;      // Another experiment wishes for it.
  bool show_again = false;  // Its folder under results/ is out of date.
  std::vector<db::Output> lost;
  std::string other_recipe;  // The stored one, if it differs in what is not hashed.
  std::unique_ptr<core::Salvage> salvage;
  bool borrowed = false;  // The salvage is a colleague's.
};

struct Intake {
  spec::CompiledExperiment experiment;
  std::deque<Standing> standings;  // By job.
  std::vector<std::string> notes;
};

void LookUp(const Ledger& ledger, const std::string& experiment, const spec::CompiledJob& compiled,
            Standing& standing) {
  const core::Graph& graph = ledger.graph();
  standing.known = graph.FindJob(standing.id);
  if (!standing.known) return;
  const core::Job& job = graph.job(*standing.known);
  standing.done = job.HasFinished(compiled.length);
  standing.shared = std::ranges::any_of(job.claims, [&](core::ClaimRef ref) {
    return graph.experiments()[ref.experiment].record.name != experiment &&
           !graph.claim(ref).cancelled;
  });
  if (job.recipe_fingerprint != standing.recipe_fingerprint) {
    standing.other_recipe = ledger.db.Recipe(*standing.known);
  }
  if (!standing.done || job.outputs.empty()) return;
  // Each is a suspect until it has been seen on disk.
  for (db::Output& output : ledger.db.Outputs(*standing.known)) {
    if (!output.removed && !output.path.empty() && IsAtLength(output, compiled.length)) {
      standing.lost.push_back(std::move(output));
    }
  }
}

void LookOnDisk(const Workspace& workspace, const std::string& experiment, bool has_results,
                const spec::CompiledJob& job, Standing& standing) {
  std::erase_if(standing.lost, [&](const db::Output& output) {
    const absl::Status found =
        CheckOutput(workspace.store() / output.path, output.digest, output.stamp);
    return !absl::IsNotFound(found) && !absl::IsDataLoss(found);
  });
  standing.lost.shrink_to_fit();
  if (!standing.done) {
    if (auto salvage = ReadSalvage(workspace, job.id)) {
      standing.salvage = std::make_unique<core::Salvage>(*std::move(salvage));
    }
  }
  if (!standing.done && !has_results) return;
  const fs::path folder = ResultFolder(workspace, experiment, job.name);
  std::error_code ignored;
  standing.show_again =
      standing.done ? job.length > 0 || !ShowsJob(folder, job.id) : fs::exists(folder, ignored);
}

absl::Status AskColleagues(Engine& engine, Intake& intake, bool copy) {
  CAIRN_ASSIGN_OR_RETURN(const std::vector<fs::path> colleagues, engine.colleagues());
  if (colleagues.empty()) return absl::OkStatus();
  std::vector<const core::Salvage*> salvaged;
  salvaged.reserve(intake.standings.size());
  for (const Standing& standing : intake.standings) salvaged.push_back(standing.salvage.get());
  CAIRN_ASSIGN_OR_RETURN(Loans found,
                         Borrow(engine, colleagues, intake.experiment.jobs, salvaged, copy));
  for (Loans::Loan& loan : found.loans) {
    intake.standings[loan.job].salvage = std::make_unique<core::Salvage>(std::move(loan.salvage));
    intake.standings[loan.job].borrowed = true;
  }
  intake.notes = std::move(found.notes);
  return absl::OkStatus();
}

template <typename Request>
absl::StatusOr<Intake> TakeIn(Engine& engine, Requests<Request> requests, bool keep_code) {
  FileContentSource content(engine.workspace(), keep_code);
  spec::Compiler compiler(content);
  while (true) {
    google::protobuf::Arena arena;
    Request& request = *google::protobuf::Arena::Create<Request>(&arena);
    CAIRN_ASSIGN_OR_RETURN(const bool more, requests(request));
    if (!more) break;
    CAIRN_RETURN_IF_ERROR(compiler.Add(request.experiment()));
  }
  Intake intake;
  CAIRN_ASSIGN_OR_RETURN(intake.experiment, std::move(compiler).Finish());
  const auto& [name, jobs, settings] = intake.experiment;
  for (const spec::CompiledJob& job : jobs) {
    intake.standings.push_back(
        {*core::JobId::FromHex(job.id), db::Fingerprint(DigestOf(job.recipe))});
  }
  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) {
    for (size_t i = 0; i < jobs.size(); ++i) LookUp(ledger, name, jobs[i], intake.standings[i]);
    return absl::OkStatus();
  }));
  engine.exporter().Flush();
  std::error_code ignored;
  const bool has_results = fs::exists(engine.workspace().results() / name, ignored);
  for (size_t i = 0; i < jobs.size(); ++i) {
    LookOnDisk(engine.workspace(), name, has_results, jobs[i], intake.standings[i]);
  }
  CAIRN_RETURN_IF_ERROR(AskColleagues(engine, intake, /*copy=*/keep_code));
  return intake;
}

std::vector<spec::FieldDifference> Differences(const std::string& before, const std::string& now,
                                               spec::JobNamer namer) {
  const absl::StatusOr<spec::Recipe> first = spec::Recipe::Parse(before);
  const absl::StatusOr<spec::Recipe> second = spec::Recipe::Parse(now);
  return first.ok() && second.ok() ? Compare(*first, *second, namer)
                                   : std::vector<spec::FieldDifference>();
}

void NoteUnhashedChanges(const spec::CompiledJob& job, const Standing& standing, bool clash,
                         const std::string& earlier_recipe, Notes& notes) {
  bool told_of_code = false;
  for (const spec::FieldDifference& difference :
       Differences(earlier_recipe, job.recipe, [](const std::string& id) { return id; })) {
    if (difference.field == "code" || difference.field.starts_with("with.versioned_source")) {
      if (std::exchange(told_of_code, true)) continue;
      notes.Add("the code of ", job.name, " has changed but its version has not: ",
                standing.done ? "its result stays" : "its next attempt uses the new code",
                "; raise `version` for a new job");
    } else if (clash && !difference.field.ends_with("(path)") &&
               !difference.field.starts_with("with.origins") &&
               difference.field != "with." + job.kind->length_param) {
      notes.Add(job.name, " is shared with a name that has ", difference.field, " = ",
                difference.first, "; the latest submission's ", difference.second, " holds");
    }
  }
}

void NoteIntake(const Intake& intake, Notes& notes) {
  for (const std::string& note : intake.notes) notes.Add(note);
  absl::flat_hash_map<core::JobId, const spec::CompiledJob*> seen;
  for (size_t i = 0; i < intake.standings.size(); ++i) {
    const spec::CompiledJob& job = intake.experiment.jobs[i];
    const Standing& standing = intake.standings[i];
    for (const db::Output& output : standing.lost) {
      notes.Add(job.name, ".", spec::NameWithoutLength(output.name),
                " was deleted or altered, so it is made again");
    }
    if (!standing.other_recipe.empty()) {
      NoteUnhashedChanges(job, standing, standing.shared, standing.other_recipe, notes);
    }
    const spec::CompiledJob* twin = std::exchange(seen[standing.id], &job);
    if (twin != nullptr && twin->recipe != job.recipe) {
      NoteUnhashedChanges(job, standing, /*clash=*/true, twin->recipe, notes);
    }
  }
}

void NoteReconciledSettings(const Ledger& ledger, core::ExperimentIndex experiment, Notes& notes) {
  const core::Graph& graph = ledger.graph();
  for (const db::Claim& claim : graph.experiments()[experiment].claims) {
    const core::Job& job = graph.job(claim.job);
    const auto other = std::ranges::find_if(job.claims, [&](core::ClaimRef ref) {
      return !graph.claim(ref).cancelled && graph.claim(ref).settings != claim.settings;
    });
    if (job.state == State::kDone || other == job.claims.end()) continue;
    const spec::Settings& both = graph.settings(job.wished);
    notes.Add(
        claim.name, " is the same job as ", graph.experiments()[other->experiment].record.name, "/",
        graph.claim(*other).name, ", whose settings differ; it gets the more generous of each: ",
        spec::DescribeResources(both),
        both.time_ms > 0 ? ", " + FormatSeconds(static_cast<double>(both.time_ms) / 1000) : "",
        ", ", both.retries, " retries, priority ", both.priority);
  }
}

core::Submission ToSubmission(Intake& intake, std::string request_id) {
  core::Submission submission = {.name = intake.experiment.name,
                                 .request_id = std::move(request_id),
                                 .settings = std::move(intake.experiment.settings)};
  std::deque<spec::CompiledJob>& jobs = intake.experiment.jobs;
  for (size_t i = 0; !jobs.empty(); ++i, jobs.pop_front()) {
    spec::CompiledJob& job = jobs.front();
    Standing& standing = intake.standings[i];
    db::Job record = {standing.id, job.kind->name,        job.ranks,
                      {},          std::move(job.recipe), standing.recipe_fingerprint};
    for (spec::CompiledUse& use : job.uses)
      record.uses.push_back({use.producer, std::move(use.output)});
    submission.jobs.push_back({std::move(job.name), std::move(record), job.settings, job.length});
    if (standing.salvage)
      submission.salvaged.emplace_back(standing.id, std::move(*standing.salvage));
  }
  return submission;
}

// What a plan needs to know of one job, beyond its standing.
struct Outlook {
  v1::JobSummary summary;
  std::string namesake_recipe;  // Of the job that last had this name.
};

void Foresee(const Ledger& ledger, const Summarizer& summarize, const spec::CompiledJob& job,
             const Standing& standing, v1::JobSummary& summary) {
  summary.set_name(job.name);
  summary.set_id(job.id);
  summary.set_kind(job.kind->name);
  summary.set_state(v1::JOB_STATE_NEW);
  const core::Job* known = standing.known ? &ledger.graph().job(*standing.known) : nullptr;
  if (standing.salvage && std::ranges::count(standing.salvage->finished, job.length) > 0 &&
      (known == nullptr || standing.borrowed || standing.salvage->IsNewerThan(known->history))) {
    summary.set_state(v1::JOB_STATE_DONE);
    summary.set_detail(standing.borrowed ? "a colleague has it"
                                         : "its outputs were found in the store");
  } else if (known == nullptr) {
    return;
  } else if (!standing.lost.empty()) {
    summary.set_detail(absl::StrCat("its output ", spec::NameWithoutLength(standing.lost[0].name),
                                    " was deleted or altered"));
  } else if (standing.done) {
    summary.set_state(v1::JOB_STATE_DONE);
    summary.set_stale(summarize.IsStale(*standing.known));
  } else if (known->state == State::kDone) {
    summary.set_detail(absl::StrCat(job.kind->length_param, ": ",
                                    std::ranges::max(known->history.finished), " -> ", job.length,
                                    ", going on from what is there"));
  } else if (known->claims.empty() && known->state == State::kCancelled) {
    summary.set_detail(known->history.result_attempt > 0 ? "its files were removed"
                                                         : "it never finished");
  } else {
    summary.set_state(static_cast<v1::JobState>(known->state));
    if (known->state == State::kFailed || known->state == State::kCancelled) {
      summary.set_detail("it gets another try");
    }
  }
  if (known != nullptr) summary.set_attempts(known->history.starts);
}

std::deque<Outlook> Foresee(const Ledger& ledger, const Intake& intake) {
  const core::Graph& graph = ledger.graph();
  const std::optional<core::ExperimentIndex> earlier = graph.FindExperiment(intake.experiment.name);
  absl::flat_hash_map<std::string_view, core::JobIndex> by_name;
  if (earlier) {
    for (const db::Claim& claim : graph.experiments()[*earlier].claims)
      by_name[claim.name] = claim.job;
  }
  const Summarizer summarize(ledger, /*with_stale=*/true);
  std::deque<Outlook> outlooks(intake.standings.size());
  for (size_t i = 0; i < outlooks.size(); ++i) {
    const spec::CompiledJob& job = intake.experiment.jobs[i];
    Foresee(ledger, summarize, job, intake.standings[i], outlooks[i].summary);
    if (!earlier || !outlooks[i].summary.detail().empty() || intake.standings[i].known) continue;
    if (const auto namesake = by_name.find(job.name); namesake != by_name.end()) {
      outlooks[i].namesake_recipe = ledger.db.Recipe(namesake->second);
      continue;
    }
    for (const db::RetiredName& retired : ledger.db.FindRetired(job.name)) {
      if (retired.experiment == earlier)
        outlooks[i].namesake_recipe = ledger.db.Recipe(retired.job);
    }
  }
  return outlooks;
}

std::string DescribeChange(const std::string& before, const std::string& now,
                           spec::JobNamer namer) {
  constexpr size_t kMostFields = 3;
  std::vector<std::string> changes;
  for (const auto& [field, first, second, hashed] : Differences(before, now, namer)) {
    if (!hashed) continue;
    if (field == "kind") return absl::StrCat("kind: ", first, " -> ", second);
    const size_t of_job = second.rfind(" of job ");
    if (first.starts_with("\"input with content") && second.starts_with("\"input with content")) {
      changes.push_back(absl::StrCat(field, ": the input's content changed"));
    } else if (field.starts_with("with.source[")) {
      constexpr std::string_view kEdited = "the function's source changed";
      if (std::ranges::count(changes, kEdited) == 0) changes.emplace_back(kEdited);
    } else if (first.starts_with("\"$") && second.starts_with("\"$") &&
               of_job != std::string::npos && first.find(" of job ") != std::string::npos &&
               !first.ends_with(second.substr(of_job))) {
      changes.push_back(
          absl::StrCat(field, ": ", second.substr(1, of_job - 1), " is another job now"));
    } else {
      changes.push_back(absl::StrCat(field, ": ", first.empty() ? "unset" : first, " -> ",
                                     second.empty() ? "unset" : second));
    }
  }
  if (changes.size() > kMostFields) {
    changes[kMostFields] = absl::StrCat("and ", changes.size() - kMostFields, " more");
    changes.resize(kMostFields + 1);
  }
  return absl::StrJoin(changes, "; ");
}

}  // namespace

absl::Status Submit(Engine& engine, Requests<v1::SubmitRequest> requests,
                    v1::SubmitResponse& response) {
  // A large submission leaves far more behind in the heap than the server keeps.
  const absl::Cleanup trim = [] { malloc_trim(0); };
  std::string request_id;
  const auto next = [&](v1::SubmitRequest& request) {
    absl::StatusOr<bool> more = requests(request);
    if (request_id.empty()) request_id = request.request_id();
    return more;
  };
  CAIRN_ASSIGN_OR_RETURN(Intake intake,
                         TakeIn<v1::SubmitRequest>(engine, next, /*keep_code=*/true));
  CAIRN_RETURN_IF_ERROR(RecordWantedEpochs(engine.workspace(), intake.experiment));
  Notes notes(*response.mutable_notes());
  NoteIntake(intake, notes);
  core::Submission submission = ToSubmission(intake, request_id);
  std::vector<std::string> retired;
  CAIRN_RETURN_IF_ERROR(engine.Write([&](Ledger& ledger) {
    for (const Standing& standing : intake.standings) {
      for (const db::Output& output : standing.lost) {
        const auto now = ledger.db.FindOutput(*standing.known, output.name);
        if (now && now->path == output.path)
          ledger.scheduler.LoseOutput(*standing.known, output.name);
      }
    }
    const core::SubmitResult result = ledger.scheduler.Submit(std::move(submission));
    const core::ExperimentIndex experiment = result.experiment;
    AddCounts(ledger.graph().experiments()[experiment].counts, *response.mutable_counts());
    size_t orphaned = 0;
    for (const db::Claim& claim : result.retired) {
      retired.push_back(claim.name);
      const core::Job& job = ledger.graph().job(claim.job);
      orphaned += job.claims.empty() && job.state == State::kDone ? 1 : 0;
    }
    if (orphaned > 0) {
      notes.Add("this replaces the earlier '", intake.experiment.name, "', and leaves ", orphaned,
                " of its finished jobs to `cairn gc`; to keep both, give one another `name`");
    }
    if (result.dropped > 0) {
      notes.Add(result.dropped, " unstarted jobs of the earlier submission are dropped");
    }
    for (const core::JobIndex stray : result.strays) {
      notes.Add("a job of the earlier submission is left running; stop it with `cairn cancel ",
                ledger.graph().job(stray).id.ToHex().substr(0, 12), "`");
    }
    NoteReconciledSettings(ledger, experiment, notes);
    return absl::OkStatus();
  }));
  if (!retired.empty()) engine.exporter().RemoveResults(intake.experiment.name, std::move(retired));
  response.set_results_path((engine.workspace().results() / intake.experiment.name).native());

  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) {
    std::vector<core::JobIndex> jobs;
    for (const Standing& standing : intake.standings) {
      if (standing.show_again) jobs.push_back(*ledger.graph().FindJob(standing.id));
    }
    engine.exporter().Export(ledger, jobs);
    return absl::OkStatus();
  }));
  engine.exporter().Flush();
  return absl::OkStatus();
}

absl::Status Plan(Engine& engine, Requests<v1::PlanRequest> requests,
                  Replies<v1::PlanResponse> replies) {
  const absl::Cleanup trim = [] { malloc_trim(0); };
  CAIRN_ASSIGN_OR_RETURN(const Intake intake, TakeIn(engine, requests, /*keep_code=*/false));
  std::deque<Outlook> outlooks;
  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) {
    outlooks = Foresee(ledger, intake);
    return absl::OkStatus();
  }));
  v1::PlanResponse reply;
  {
    Notes notes(*reply.mutable_notes());
    NoteIntake(intake, notes);
  }
  core::StateCounts counts;
  for (const Outlook& outlook : outlooks) ++counts[static_cast<State>(outlook.summary.state())];
  AddCounts(counts, *reply.mutable_counts());
  absl::flat_hash_map<std::string_view, std::string_view> name_by_id;
  for (const spec::CompiledJob& job : intake.experiment.jobs) name_by_id[job.id] = job.name;
  const auto namer = [&](const std::string& id) {
    const auto found = name_by_id.find(id);
    return found == name_by_id.end() ? std::string("earlier") : std::string(found->second);
  };
  for (size_t i = 0; i < outlooks.size(); ++i) {
    if (reply.jobs_size() == kJobsPerReply) replies.send(std::exchange(reply, {}));
    v1::JobSummary& summary = *reply.add_jobs() = std::move(outlooks[i].summary);
    summary.set_experiment(intake.experiment.name);
    if (const std::string& before = outlooks[i].namesake_recipe; !before.empty()) {
      summary.set_detail(DescribeChange(before, intake.experiment.jobs[i].recipe, namer));
    }
  }
  replies.send(reply);
  return absl::OkStatus();
}

}  // namespace cairn::server
