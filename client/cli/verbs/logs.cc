// The verb logs prints what a job printed, and can follow it through restarts of the server.
#include <optional>

#include "base/status.h"
#include "base/units.h"
#include "client/cli/console/json.h"
#include "client/cli/console/terminal.h"
#include "client/cli/console/wording.h"
#include "client/cli/session/flags.h"
#include "client/cli/session/session.h"
#include "client/cli/verbs/verbs.h"

namespace cairn::cli {
namespace {

constexpr size_t kLogBlockBytes = 1 << 20;

// Prints a log as it comes: its bytes, or one JSON object with all of it as "text".
class LogPrinter {
 public:
  explicit LogPrinter(bool json) : json_(json) {}

  absl::Status Print(std::string_view bytes, uint32_t attempt) {
    if (attempt_ != 0 && attempt != attempt_) Warn(absl::StrCat("attempt ", attempt, " begins"));
    attempt_ = attempt;
    if (json_) {
      held_ += bytes;
      // A character that the piece cuts in two waits for its rest.
      size_t whole = held_.size();
      for (size_t back = 1; back <= std::min<size_t>(3, held_.size()); ++back) {
        if (static_cast<unsigned char>(held_[held_.size() - back]) >= 0xC0)
          whole = held_.size() - back;
      }
      WriteHeld(whole);
    } else {
      Write(bytes);
    }
    return Flush();
  }

  void End(const absl::Status& status) {
    if (!json_ || (!status.ok() && !HasWritten())) return;
    WriteHeld(held_.size());
    PrintLine(R"(", "attempt": )", attempt_,
              status.ok() ? "" : R"(, "error": )" + JsonError(status), "}");
  }

 private:
  void WriteHeld(size_t length) {
    if (!HasWritten()) Write(R"({"text": ")");
    const std::string quoted = JsonString(std::string_view(held_).substr(0, length));
    Write(std::string_view(quoted).substr(1, quoted.size() - 2));
    held_.erase(0, length);
  }

  bool json_;
  uint32_t attempt_ = 0;
  std::string held_;
};

void GoOnFrom(uint32_t attempt, uint64_t offset, v1::ReadLogRequest& request) {
  request.set_attempt(attempt);
  request.set_offset(offset);
  request.clear_tail_lines();
}

// With no server up, the database only says where the log is, and is closed before a reader that
// may take its time gets anything. Returns whether more of the job is to come.
absl::StatusOr<bool> PrintFromStore(Session& session, v1::ReadLogRequest& request,
                                    LogPrinter& printer) {
  CAIRN_ASSIGN_OR_RETURN(const v1::GetJobResponse job, session.client().GetJob(request.job()));
  CAIRN_ASSIGN_OR_RETURN(
      const v1::WatchResponse watched,
      session.client().Watch({request.job()}, [](const auto&) { return false; }));
  if (request.follow() && job.attempts().empty() && !watched.settled()) return true;
  v1::ReadLogRequest once = request;
  once.set_follow(false);
  std::optional<v1::ReadLogResponse> first;
  CAIRN_RETURN_IF_ERROR(session.client().ReadLog(once, [&](const v1::ReadLogResponse& piece) {
    first = piece;
    return false;
  }));
  session.Close();
  if (!first) return !watched.settled();
  uint32_t rank = request.rank();
  for (const v1::Attempt& attempt : job.attempts()) {
    if (!request.has_rank() && attempt.number() == first->attempt()) rank = attempt.failed_rank();
  }
  const fs::path log =
      session.workspace().store() / AttemptPaths(job.summary().id(), first->attempt(), rank).log();
  GoOnFrom(first->attempt(), first->end_offset(), request);
  for (std::string bytes = first->data(); !bytes.empty();) {
    CAIRN_RETURN_IF_ERROR(printer.Print(bytes, first->attempt()));
    CAIRN_ASSIGN_OR_RETURN(bytes, ReadRange(log, request.offset(), kLogBlockBytes));
    request.set_offset(request.offset() + bytes.size());
  }
  return !watched.settled();
}

// Returns whether to follow it further once a server is up.
absl::StatusOr<bool> PrintAvailable(v1::ReadLogRequest& request, LogPrinter& printer) {
  Session session;
  CAIRN_RETURN_IF_ERROR(session.client().ListWorkers().status());
  if (session.owns_server()) return PrintFromStore(session, request, printer);
  session.ForbidOwnServer();
  absl::Status printed;
  const absl::Status status =
      session.client().ReadLog(request, [&](const v1::ReadLogResponse& piece) {
        GoOnFrom(piece.attempt(), piece.end_offset(), request);
        printed = printer.Print(piece.data(), piece.attempt());
        return printed.ok();
      });
  CAIRN_RETURN_IF_ERROR(printed);
  if (absl::IsAborted(status)) return PrintAvailable(request, printer);
  CAIRN_RETURN_IF_ERROR(status);
  return false;
}

absl::Status PrintLog(const Arguments& arguments, LogPrinter& printer) {
  CAIRN_ASSIGN_OR_RETURN(const double patience, SecondsOf("--patience", arguments.patience));
  v1::ReadLogRequest request;
  request.set_job(arguments.subject);
  request.set_attempt(arguments.log.attempt);
  if (arguments.log.rank) request.set_rank(*arguments.log.rank);
  request.set_tail_lines(arguments.log.tail);
  request.set_follow(arguments.log.follow);
  while (true) {
    CAIRN_ASSIGN_OR_RETURN(const bool more, PrintAvailable(request, printer));
    if (!more || !request.follow()) return absl::OkStatus();
    CAIRN_RETURN_IF_ERROR(AwaitServer(Workspace::Locate(), patience));
  }
}

}  // namespace

absl::Status Logs(const Arguments& arguments) {
  LogPrinter printer(arguments.json);
  absl::Status status = PrintLog(arguments, printer);
  printer.End(status);
  return status;
}

}  // namespace cairn::cli
