#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <set>

#include "absl/time/clock.h"
#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "proto/spec/kinds.h"
#include "proto/workspace/privacy.h"
#include "server/service/calls.h"
#include "server/service/engine.h"
#include "server/service/summaries.h"
#include "storage/files/content.h"

namespace cairn::server {
namespace {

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

  const bool closed = IsClosedToOthers(workspace);
  AddFinding(response, "privacy", closed,
             closed ? "only its owner can enter the store"
                    : absl::StrCat("others can read ", workspace.store().native(),
                                   "; its owner closes it with chmod 700"));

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
    if (engine.shutting_down()) return absl::UnavailableError("the server is shutting down");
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
  // It holds every parameter, and may lie outside the workspace.
  CAIRN_RETURN_IF_ERROR(OpenFile(path, O_WRONLY | O_CREAT | O_EXCL, 0600).status());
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
