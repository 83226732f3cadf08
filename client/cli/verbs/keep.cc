// The verbs that look after a workspace: gc, verify, backup, share and notify test.
#include <grp.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>

#include "base/display.h"
#include "base/status.h"
#include "base/units.h"
#include "client/cli/console/json.h"
#include "client/cli/console/terminal.h"
#include "client/cli/console/wording.h"
#include "client/cli/session/session.h"
#include "client/cli/verbs/verbs.h"
#include "client/site/site.h"
#include "proto/workspace/lock.h"
#include "server/service/notify/sender.h"
#include "server/service/store/store.h"

namespace cairn::cli {
namespace {

constexpr int kGarbageShown = 30;

// Where there is no workspace, a session sees an empty temporary one. A check of that would pass,
// and hide that the user is in the wrong folder.
absl::Status RequireWorkspace(Session& session) {
  CAIRN_RETURN_IF_ERROR(session.client().ListWorkers().status());
  if (!session.is_scratch()) return absl::OkStatus();
  return NoWorkspace(session.workspace());
}

// An empty name gives no group, which stands for everyone.
absl::StatusOr<std::optional<gid_t>> FindGroup(const std::string& name) {
  if (name.empty()) return std::nullopt;
  if (const group* found = getgrnam(name.c_str())) return found->gr_gid;
  return Invalid("there is no group '", name, "'; `groups` lists yours");
}

void WarnOfClosedParents(const fs::path& folder, std::optional<gid_t> group) {
  for (fs::path parent = folder.parent_path(); parent.has_relative_path();
       parent = parent.parent_path()) {
    struct stat status{};
    if (stat(parent.c_str(), &status) != 0 || (status.st_mode & S_IXOTH) != 0) continue;
    if (status.st_gid == group && (status.st_mode & S_IXGRP) != 0) continue;
    Warn(absl::StrCat("note: the mode of ", parent.native(), " keeps colleagues from reaching it"));
  }
}

// A server sends the real messages from its own machine and environment, so it sends this one too.
absl::StatusOr<v1::SendTestMessageResponse> SendTestFromServerOrHere() {
  CAIRN_ASSIGN_OR_RETURN(const std::optional<Endpoint> remote, EndpointFromEnvironment());
  const Workspace workspace = Workspace::Locate();
  if (remote || HasServer(workspace)) return Session().client().SendTestMessage();
  CAIRN_RETURN_IF_ERROR(workspace.CheckIsOurs());
  return notify::SendTestMessage(workspace, site::ReadNotifications, [] { return false; });
}

}  // namespace

absl::Status CollectGarbage(const Arguments& arguments) {
  CAIRN_ASSIGN_OR_RETURN(const v1::CollectGarbageResponse found,
                         Session().client().CollectGarbage(arguments.apply));
  if (arguments.json) {
    PrintLine(ToJson(found));
    return absl::OkStatus();
  }
  if (found.total_count() == 0) {
    PrintLine("There is nothing to remove.");
    return absl::OkStatus();
  }
  const uint64_t shown = std::min(found.garbage_size(), arguments.all ? INT_MAX : kGarbageShown);
  Table table({"SIZE", "WHAT", "PATH"});
  for (uint64_t i = 0; i < shown; ++i) {
    const v1::Garbage& garbage = found.garbage(i);
    table.Add({FormatBytes(garbage.size_bytes()), Printable(garbage.reason()),
               Paint(Printable(garbage.path()), Style::kDim)});
  }
  table.Print();
  if (shown < found.total_count()) PrintLine("and ", found.total_count() - shown, " smaller ones");
  const std::string amount =
      absl::StrCat(Plural(found.total_count(), "item"), ", ", FormatBytes(found.total_bytes()));
  PrintLine(found.applied() ? "Removed " + amount + "."
                            : "Would remove " + amount + "; `cairn gc --apply` does it.");
  return absl::OkStatus();
}

absl::Status Verify(const Arguments& arguments) {
  Session session;
  CAIRN_RETURN_IF_ERROR(RequireWorkspace(session));
  CAIRN_ASSIGN_OR_RETURN(const v1::VerifyResponse result,
                         session.client().Verify(arguments.targets));
  if (arguments.json) {
    PrintLine(ToJson(result));
  } else {
    for (const v1::BadOutput& bad : result.bad()) {
      PrintLine(Paint("bad", Style::kRed), "  ", Printable(bad.job() + "." + bad.output()), ": ",
                Printable(bad.problem()), "\n     ", Paint(Printable(bad.path()), Style::kDim));
    }
    PrintLine("Checked ", Plural(result.checked_count(), "output"), ", ",
              FormatBytes(result.checked_bytes()), result.bad().empty() ? ": all intact." : ".");
  }
  if (result.bad().empty()) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("found ", Plural(result.bad_size(), "bad output"),
                                          "; the next run rebuilds what is needed"));
}

absl::Status Backup(const Arguments& arguments) {
  Session session;
  CAIRN_RETURN_IF_ERROR(RequireWorkspace(session));
  std::error_code error;
  const fs::path path = arguments.subject.empty() ? "" : fs::absolute(arguments.subject, error);
  CAIRN_ASSIGN_OR_RETURN(const v1::BackupResponse copy, session.client().Backup(path));
  PrintLine(arguments.json ? ToJson(copy)
                           : absl::StrCat("Copied the database (", FormatBytes(copy.size_bytes()),
                                          ") to ", Printable(copy.path())));
  return absl::OkStatus();
}

absl::Status Share(const Arguments& arguments) {
  const auto& flags = arguments.share;
  const int choices =
      (flags.group.empty() ? 0 : 1) + (flags.everyone ? 1 : 0) + (flags.stop ? 1 : 0);
  if (choices != 1 || flags.stop != arguments.subject.empty()) {
    return Invalid("give a FOLDER with --group NAME or with --everyone, or else --stop alone");
  }
  CAIRN_ASSIGN_OR_RETURN(const std::optional<Endpoint> remote, EndpointFromEnvironment());
  if (remote) return Invalid("`share` works on the workspace's files; unset CAIRN_SERVER");
  const Workspace workspace = Workspace::Locate();
  if (!IsInUse(workspace)) return NoWorkspace(workspace);
  if (flags.stop) {
    CAIRN_RETURN_IF_ERROR(server::Store(workspace).StopSharing());
    PrintLine("Nothing is shared now.");
    return absl::OkStatus();
  }
  CAIRN_ASSIGN_OR_RETURN(const std::optional<gid_t> group, FindGroup(flags.group));
  CAIRN_ASSIGN_OR_RETURN(const server::LentJobs jobs,
                         server::Store(workspace).StartSharing(arguments.subject, group));
  std::error_code ignored;
  const fs::path folder = fs::canonical(arguments.subject, ignored);
  PrintLine("Shared the outputs of ", Plural(jobs.lent, "job"), ", and later ones follow. ",
            "Colleagues add ", Printable(folder.native()), " to `colleagues` in their site.yaml.");
  if (jobs.withheld > 0) {
    PrintLine("Left out ", Plural(jobs.withheld, "job"), " with an output that only you can read.");
  }
  WarnOfClosedParents(folder, group);
  return absl::OkStatus();
}

absl::Status TestNotifications(const Arguments& arguments) {
  CAIRN_ASSIGN_OR_RETURN(const v1::SendTestMessageResponse result, SendTestFromServerOrHere());
  if (arguments.json) {
    PrintLine(ToJson(result));
  } else {
    Table table;
    for (const v1::Finding& channel : result.findings()) {
      table.Add({Printable(channel.subject()),
                 channel.ok() ? Paint("sent", Style::kGreen) : Paint("failed", Style::kRed),
                 channel.ok() ? "" : Printable(channel.text())});
    }
    table.Print();
  }
  const auto failures = std::ranges::count(result.findings(), false, &v1::Finding::ok);
  return failures == 0 ? absl::OkStatus()
                       : absl::AbortedError(Plural(failures, "channel") + " failed");
}

}  // namespace cairn::cli
