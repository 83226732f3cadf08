#include <sys/statvfs.h>
#include <unistd.h>

#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "proto/spec/kinds.h"
#include "server/service/calls.h"
#include "server/service/engine.h"
#include "server/service/summaries.h"
#include "storage/files/content.h"

namespace cairn::server {
namespace {

// A job whose attempts' folders may go, except for some.
struct Sweep {
  std::string id;
  std::string name;  // Empty if no experiment has it.
  uint32_t last_attempt;
  std::set<std::string> kept;  // Names in its folder.
};

std::vector<Sweep> FindSweeps(Ledger& ledger, bool apply) {
  const core::Graph& graph = ledger.graph();
  // A running job may be reading an earlier attempt of its producers.
  std::vector<bool> busy(graph.job_count());
  for (const auto& [job, attempt] : ledger.scheduler.attempts()) {
    busy[job] = true;
    for (const core::Use& use : graph.job(job).uses) busy[use.producer] = true;
  }
  std::vector<Sweep> sweeps;
  for (core::JobIndex index = 0; index < graph.job_count(); ++index) {
    const core::Job& job = graph.job(index);
    const db::JobHistory& history = job.history;
    const bool named = !job.claims.empty();
    if (busy[index] || history.last_attempt <= (named ? 1 : 0)) continue;
    Sweep& sweep = sweeps.emplace_back(job.id.ToHex(), "", history.last_attempt);
    if (!named) {
      if (apply) ledger.scheduler.Collect(index);
      continue;
    }
    sweep.name = DisplayName(ledger, index);
    // The last attempt holds the result, or the evidence of a failure.
    --sweep.last_attempt;
    for (const db::Output& output : ledger.db.Outputs(index)) {
      if (output.removed || output.path.empty()) continue;
      sweep.kept.insert(*std::next(fs::path(output.path).begin(), 2));
    }
  }
  return sweeps;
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

void AddGarbage(const Workspace& workspace, const Sweep& sweep, Scale& scale,
                std::vector<v1::Garbage>& garbage) {
  std::error_code error;
  for (fs::directory_iterator entry(workspace.store() / AttemptPaths::JobFolder(sweep.id), error),
       end;
       !error && entry != end; entry.increment(error)) {
    const std::string file_name = entry->path().filename();
    const std::string_view rest = absl::StripPrefix(file_name, "attempt-");
    uint32_t attempt = 0;
    // Logs, events and job files stay, as they say how a result came about.
    if (!absl::SimpleAtoi(rest.substr(0, rest.find_first_of(".-")), &attempt) ||
        attempt > sweep.last_attempt || sweep.kept.contains(file_name) ||
        !entry->is_directory(error)) {
      continue;
    }
    v1::Garbage& item = garbage.emplace_back();
    item.set_path(entry->path().native());
    item.set_size_bytes(scale.Weigh(entry->path()));
    item.set_reason(sweep.name.empty()
                        ? absl::StrCat("job ", sweep.id.substr(0, 12), ", which no experiment has")
                        : absl::StrCat("an earlier attempt of ", sweep.name));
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

void AddFinding(v1::DiagnoseResponse& response, const std::string& subject, bool ok,
                std::string_view text) {
  v1::Finding& finding = *response.add_findings();
  finding.set_subject(subject);
  finding.set_ok(ok);
  finding.set_text(text);
}

void DiagnoseFiles(const Workspace& workspace, v1::DiagnoseResponse& response) {
  constexpr int64_t kLittleRoom = int64_t{256} << 20;
  const fs::path probe = workspace.store() / ".probe";
  const absl::Status written = WriteFileAtomically(probe, "probe");
  RemoveAll(probe).IgnoreError();
  struct statvfs disk{};
  statvfs(workspace.store().c_str(), &disk);
  const auto room = static_cast<int64_t>(disk.f_bavail * disk.f_frsize);
  AddFinding(response, "store", written.ok() && room >= kLittleRoom,
             written.ok() ? absl::StrCat(FormatBytes(room), " free",
                                         room < kLittleRoom ? "; see `cairn gc`" : "")
                          : written.message());

  struct stat token{};
  const bool secret =
      stat(workspace.token_file().c_str(), &token) == 0 && (token.st_mode & 077) == 0;
  AddFinding(response, "token", secret,
             secret ? "only its owner can read it"
                    : absl::StrCat("others can read it; run chmod 600 on ",
                                   workspace.token_file().native()));

  std::set<std::string> programs = {"cairn-supervisor"};
  for (const spec::Kind& kind : spec::AllKinds()) programs.insert(kind.program);
  programs.erase("");
  for (const std::string& program : programs) {
    const fs::path path = ProgramFolder() / program;
    const bool there = access(path.c_str(), X_OK) == 0;
    AddFinding(
        response, program, there,
        absl::StrCat(path.native(), there ? "" : " is missing; build or install cairn whole"));
  }
}

void DiagnoseLedger(Ledger& ledger, v1::DiagnoseResponse& response) {
  const absl::Status intact = ledger.db.CheckIntegrity();
  AddFinding(response, "database", intact.ok() && ledger.alarm.empty(),
             !intact.ok() ? intact.message()
             : !ledger.alarm.empty()
                 ? ledger.alarm
                 : absl::StrCat("intact, with ", ledger.graph().job_count(), " jobs"));
  size_t connected = 0;
  for (const auto& [id, worker] : ledger.scheduler.cluster().workers()) {
    connected += worker.connected ? 1 : 0;
    if (!worker.set_aside) continue;
    AddFinding(response, "worker " + worker.offer.name, false,
               "it is set aside, as jobs that start elsewhere do not start there; see its log");
  }
  AddFinding(response, "workers", true, absl::StrCat(connected, " connected"));
}

}  // namespace

absl::Status CollectGarbage(Engine& engine, const v1::CollectGarbageRequest& request,
                            v1::CollectGarbageResponse& response) {
  constexpr size_t kMostListed = 1000;
  // Commit first: nothing is removed that the database still counts on.
  std::vector<Sweep> sweeps;
  const auto find = [&](Ledger& ledger) {
    sweeps = FindSweeps(ledger, request.apply());
    return absl::OkStatus();
  };
  absl::Status status = request.apply() ? engine.Write(find) : engine.Read(find);
  if (absl::IsResourceExhausted(status)) {
    // With no room to commit, what the database does not count on can still go, and makes room.
    std::erase_if(sweeps, [](const Sweep& sweep) { return sweep.name.empty(); });
  } else {
    CAIRN_RETURN_IF_ERROR(status);
  }
  Scale scale;
  std::vector<v1::Garbage> garbage;
  for (const Sweep& sweep : sweeps) AddGarbage(engine.workspace(), sweep, scale, garbage);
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

absl::Status Verify(Engine& engine, const v1::VerifyRequest& request,
                    v1::VerifyResponse& response) {
  std::deque<std::pair<core::JobIndex, db::Output>> outputs;
  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) -> absl::Status {
    CAIRN_ASSIGN_OR_RETURN(const Selection selection, Select(ledger, request.targets()));
    std::vector<bool> seen(ledger.graph().job_count());
    selection.ForEach(ledger.graph(), [&](const Named& named) {
      if (seen[named.job] || ledger.graph().job(named.job).outputs.empty()) return;
      seen[named.job] = true;
      for (db::Output& output : ledger.db.Outputs(named.job)) {
        if (!output.removed && !output.path.empty())
          outputs.emplace_back(named.job, std::move(output));
      }
    });
    return absl::OkStatus();
  }));
  for (const auto& [job, output] : outputs) {
    const fs::path path = engine.workspace().store() / output.path;
    const absl::Status found = CheckOutput(path, output.digest, /*stamp=*/"");
    response.set_checked_count(response.checked_count() + 1);
    response.set_checked_bytes(response.checked_bytes() + output.size_bytes);
    if (found.ok()) continue;
    CAIRN_RETURN_IF_ERROR(engine.Write([&](Ledger& ledger) {
      const std::optional<db::Output> now = ledger.db.FindOutput(job, output.name);
      if (!now || now->removed || now->path != output.path)
        return absl::OkStatus();  // Replaced since.
      v1::BadOutput& bad = *response.add_bad();
      bad.set_job(DisplayName(ledger, job));
      bad.set_output(spec::NameWithoutLength(output.name));
      bad.set_path(path.native());
      bad.set_problem(absl::IsNotFound(found)   ? "it is missing"
                      : absl::IsDataLoss(found) ? "its content is not what was recorded"
                                                : found.message());
      if (absl::IsNotFound(found) || absl::IsDataLoss(found))
        ledger.scheduler.LoseOutput(job, output.name);
      return absl::OkStatus();
    }));
  }
  return absl::OkStatus();
}

absl::Status Backup(Engine& engine, const v1::BackupRequest& request,
                    v1::BackupResponse& response) {
  fs::path path = request.path();
  std::error_code error;
  if (path.empty() || fs::is_directory(path, error)) {
    if (path.empty()) path = engine.workspace().root() / "backups";
    path /= absl::FormatTime("cairn-%Y%m%d-%H%M%E3S.db", absl::Now(), absl::UTCTimeZone());
  }
  if (!path.is_absolute()) return Invalid("'", path.native(), "' is not an absolute path");
  if (fs::exists(path, error)) return Invalid(path.native(), " exists already; name a new file");
  CAIRN_RETURN_IF_ERROR(MakeFolders(path.parent_path()));
  const absl::Status copied = engine.Read([&](Ledger& ledger) { return ledger.db.CopyTo(path); });
  if (!copied.ok()) RemoveAll(path).IgnoreError();
  response.set_path(path.native());
  response.set_size_bytes(fs::file_size(path, error));
  return WithContext(copied, absl::StrCat("cannot back up to ", path.native()));
}

absl::Status Diagnose(Engine& engine, const v1::DiagnoseRequest&, v1::DiagnoseResponse& response) {
  const absl::Status readable = engine.Read([&](Ledger& ledger) {
    DiagnoseLedger(ledger, response);
    return absl::OkStatus();
  });
  if (!readable.ok()) AddFinding(response, "database", false, readable.message());
  DiagnoseFiles(engine.workspace(), response);
  return absl::OkStatus();
}

}  // namespace cairn::server
