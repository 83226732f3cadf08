// `cairn verify`, `cairn backup` and `cairn doctor`.
#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "proto/spec/kinds/kinds.h"
#include "proto/workspace/privacy.h"
#include "server/service/calls/calls.h"
#include "server/service/engine/engine.h"
#include "server/service/ledger/summaries.h"
#include "server/service/notify/wording.h"
#include "storage/files/content.h"
#include "storage/files/random_hex.h"

namespace cairn::server {
namespace {

void AddFinding(v1::DiagnoseResponse& response, const std::string& subject, bool ok,
                std::string_view text) {
  v1::Finding& finding = *response.add_findings();
  finding.set_subject(subject);
  finding.set_ok(ok);
  finding.set_text(text);
}

void DiagnoseFiles(const Store& store, v1::DiagnoseResponse& response) {
  constexpr int64_t kLittleRoom = int64_t{256} << 20;
  const Workspace& workspace = store.workspace();
  const absl::Status written = store.CheckWritable();
  struct statvfs disk{};
  statvfs(store.location().c_str(), &disk);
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

  const bool closed = IsClosedToOthers(store.location());
  AddFinding(response, "privacy", closed,
             closed ? "only its owner can enter the store"
                    : absl::StrCat("others can read ", store.location().native(),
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

// Lets `use` read all that is committed now, on this thread, while the engine goes on committing.
absl::Status ReadWholeDatabase(Engine& engine, absl::FunctionRef<absl::Status(db::Database&)> use) {
  // A second reader would miss the commits since the first began.
  static std::mutex& one_reader = *new std::mutex;
  const std::lock_guard lock(one_reader);
  bool is_frozen = false;
  const absl::Cleanup thaw = [&] {
    if (!is_frozen) return;
    const auto task = [](Ledger& ledger) {
      ledger.db.Thaw();
      return absl::OkStatus();
    };
    engine.Read(task).IgnoreError();
  };
  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) {
    is_frozen = ledger.db.Freeze().ok();
    // On a full disk the main file cannot be brought up to date, and no job gets on anyway.
    return is_frozen ? absl::OkStatus() : use(ledger.db);
  }));
  if (!is_frozen) return absl::OkStatus();
  CAIRN_ASSIGN_OR_RETURN(const std::unique_ptr<db::Database> frozen,
                         db::Database::OpenFrozen(engine.workspace().database(),
                                                  [&] { return engine.shutting_down(); }));
  return use(*frozen);
}

void DiagnoseLedger(Ledger& ledger, const absl::Status& intact, v1::DiagnoseResponse& response) {
  std::string trouble = intact.ok() ? ledger.alarm : std::string(intact.message());
  // The alarm begins only when a commit has failed.
  if (trouble.empty() && !ledger.store.HasRoomForCommits()) {
    trouble = "its disk is full or nearly so; free some space";
  }
  AddFinding(response, "database", trouble.empty(),
             trouble.empty() ? absl::StrCat("intact, with ", ledger.graph().job_count(), " jobs")
                             : trouble);
  size_t connected = 0;
  for (const auto& [id, worker] : ledger.scheduler.cluster().workers()) {
    connected += worker.connected ? 1 : 0;
    if (!worker.set_aside) continue;
    AddFinding(response, "worker " + worker.offer.name, false,
               "it is set aside, as jobs that start elsewhere do not start there; see its log");
  }
  AddFinding(response, "workers", true, absl::StrCat(connected, " connected"));
  for (const std::string& unsent : notify::DescribeUnsent(ledger.db)) {
    AddFinding(response, "notifications", false, unsent);
  }
}

}  // namespace

absl::Status Verify(Engine& engine, const v1::VerifyRequest& request,
                    v1::VerifyResponse& response) {
  std::deque<std::pair<core::JobIndex, db::Output>> outputs;
  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) -> absl::Status {
    CAIRN_ASSIGN_OR_RETURN(const Selection selection, Select(ledger, request.targets()));
    std::vector<bool> seen(ledger.graph().job_count());
    selection.ForEach(ledger.graph(), [&](const Named& named) {
      if (seen[named.job] || ledger.graph().job(named.job).outputs().empty()) return;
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
    const fs::path path = engine.store().PathOf(output.path);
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
  // Half a backup must never pass for a whole one, so it gets its name last.
  const fs::path draft = path.parent_path() / (".partial-" + RandomHex(6));
  const absl::Cleanup tidy = [&] { RemoveAll(draft).IgnoreError(); };
  // It holds every parameter, and may lie outside the workspace.
  absl::Status copied = OpenFile(draft, O_WRONLY | O_CREAT | O_EXCL, 0600).status();
  if (copied.ok()) {
    copied = ReadWholeDatabase(engine, [&](db::Database& whole) { return whole.CopyTo(draft); });
  }
  CAIRN_RETURN_IF_ERROR(WithContext(copied, absl::StrCat("cannot back up to ", path.native())));
  if (fs::exists(path, error)) return Invalid(path.native(), " exists already; name a new file");
  if (rename(draft.c_str(), path.c_str()) != 0) return FileError(errno, "create", path);
  response.set_path(path.native());
  response.set_size_bytes(fs::file_size(path, error));
  return Sync(path.parent_path());
}

absl::Status Diagnose(Engine& engine, const v1::DiagnoseRequest&, v1::DiagnoseResponse& response) {
  const absl::Status intact =
      ReadWholeDatabase(engine, [](db::Database& whole) { return whole.CheckIntegrity(); });
  if (engine.shutting_down()) return absl::UnavailableError("the server is shutting down");
  const absl::Status readable = engine.Read([&](Ledger& ledger) {
    DiagnoseLedger(ledger, intact, response);
    return absl::OkStatus();
  });
  if (!readable.ok()) AddFinding(response, "database", false, readable.message());
  // Reading any of site.yaml checks all of it.
  if (const absl::Status site = engine.colleagues().status(); !site.ok()) {
    AddFinding(response, "site.yaml", false, ToValidUtf8(site.message()));
  }
  DiagnoseFiles(engine.store(), response);
  return absl::OkStatus();
}

}  // namespace cairn::server
