// `cairn logs`: sends an attempt's log, or its end, and can follow it into later attempts.
#include <thread>

#include "base/status.h"
#include "base/text.h"
#include "server/service/calls/calls.h"
#include "server/service/engine/engine.h"
#include "server/service/ledger/summaries.h"

namespace cairn::server {
namespace {

using namespace std::chrono_literals;
using core::State;

constexpr int64_t kPieceBytes = 1 << 18;

// A tail starts within a line that is longer than this.
constexpr int64_t kLongestLineBytes = 1 << 18;

// Where the last `lines` lines start. A progress bar ends each of its states in a carriage return,
// so that ends a line too, unless it stands next to another line end.
absl::StatusOr<int64_t> TailOffset(const fs::path& path, uint32_t lines) {
  std::error_code error;
  const auto size = static_cast<int64_t>(fs::file_size(path, error));
  if (error) return FileError(error.value(), "read", path);
  int64_t line_end = size;
  bool has_text = false;  // Whether the line that is being read backwards is more than its end.
  bool ends_in_newline = false;
  for (int64_t end = size; end > 0;) {
    const int64_t start = std::max<int64_t>(0, end - kPieceBytes);
    CAIRN_ASSIGN_OR_RETURN(const std::string piece, ReadRange(path, start, end - start));
    for (int64_t i = std::ssize(piece) - 1; i >= 0; --i) {
      const int64_t next = start + i + 1;
      if (line_end - next >= kLongestLineBytes) return next;
      if (piece[i] != '\n' && piece[i] != '\r') {
        has_text = true;
      } else if (has_text || (piece[i] == '\n' && ends_in_newline)) {
        if (--lines == 0) return next;
        line_end = next;
        has_text = false;
        ends_in_newline = piece[i] == '\n';
      } else {
        ends_in_newline = ends_in_newline || piece[i] == '\n';
      }
    }
    end = start;
  }
  return 0;
}

// Which log to read, as of one moment.
struct LogSource {
  std::string job_id;
  uint32_t attempt = 0;  // 0 while there is none.
  uint32_t rank = 0;
  bool is_open = false;
  bool more_may_come = false;  // In a later attempt.
};

// Finds the first attempt whose number is at least `wanted`. If that is 0, it finds the last
// attempt.
absl::StatusOr<LogSource> Locate(const Ledger& ledger, const Named& named,
                                 const v1::ReadLogRequest& request, uint32_t wanted) {
  const core::Job& job = ledger.graph().job(named.job);
  if (request.rank() >= job.ranks) {
    return Invalid("there is no rank ", request.rank(), "; the job has ", job.ranks, ", from 0");
  }
  LogSource source = {.job_id = job.id.ToHex(),
                      .rank = request.rank(),
                      .more_may_come = job.state == State::kWaiting || job.state == State::kReady ||
                                       job.state == State::kRunning};
  const std::vector<db::Attempt> attempts = ledger.db.Attempts(named.job);
  // A result that was found in the store has its log, but no attempt on record.
  const bool was_found = attempts.empty() || attempts.back().number < job.history().result_attempt;
  if (was_found && wanted <= job.history().result_attempt)
    source.attempt = job.history().result_attempt;
  for (const db::Attempt& attempt : attempts) {
    if (attempt.number < wanted || (was_found && wanted == 0)) continue;
    source.attempt = attempt.number;
    source.rank = request.has_rank() ? request.rank()
                  : attempt.open     ? 0
                                     : attempt.ending.failed_rank;
    source.is_open = attempt.open;
    if (wanted != 0) break;
  }
  return source;
}

absl::Status CheckFirst(const Ledger& ledger, const Named& named, const v1::ReadLogRequest& request,
                        const LogSource& source) {
  if (source.attempt == 0 && request.attempt() == 0 &&
      !(request.follow() && source.more_may_come)) {
    const v1::JobSummary summary = Summarizer(ledger)(named);
    return absl::FailedPreconditionError(absl::StrCat(
        request.job(), " has no log, as it has not run: it is ", StateText(StateOf(ledger, named)),
        summary.detail().empty() ? "" : ": ", summary.detail()));
  }
  if (request.attempt() != 0 && source.attempt != request.attempt() && !request.follow()) {
    return absl::NotFoundError(absl::StrCat(request.job(), " has no attempt ", request.attempt(),
                                            "; `cairn info` lists them"));
  }
  return absl::OkStatus();
}

// Sends what is there now, and moves `offset` past it. A log that is not there yet is empty.
absl::Status SendFrom(const fs::path& path, uint32_t attempt, int64_t& offset,
                      const Replies<v1::ReadLogResponse>& replies) {
  for (bool filled = true; filled;) {
    absl::StatusOr<std::string> piece = ReadRange(path, offset, kPieceBytes);
    if (absl::IsNotFound(piece.status()) || (piece.ok() && piece->empty())) break;
    CAIRN_RETURN_IF_ERROR(piece.status());
    filled = std::ssize(*piece) == kPieceBytes;
    offset += std::ssize(*piece);
    v1::ReadLogResponse reply;
    reply.set_data(*std::move(piece));
    reply.set_attempt(attempt);
    reply.set_end_offset(offset);
    if (!replies.send(reply)) return absl::CancelledError();
  }
  return absl::OkStatus();
}

}  // namespace

std::string LogTail(const std::string& path) {
  constexpr int64_t kMostBytes = 4000;
  std::error_code error;
  const auto size = static_cast<int64_t>(fs::file_size(path, error));
  const std::string end =
      ReadRange(path, std::max<int64_t>(0, size - kMostBytes), kMostBytes).value_or("");
  // Those who show it keep only a progress bar's last state, so here newlines alone end lines.
  size_t newline = end.size() - 1;
  for (int lines = 0; lines < 15 && newline != std::string::npos; ++lines) {
    newline = newline == 0 ? std::string::npos : end.rfind('\n', newline - 1);
  }
  return ToValidUtf8(end.substr(newline + 1));
}

absl::Status ReadLog(Engine& engine, const v1::ReadLogRequest& request,
                     Replies<v1::ReadLogResponse> replies) {
  std::optional<Named> named;
  uint32_t wanted = request.attempt();
  auto offset = static_cast<int64_t>(request.offset());
  while (!replies.cancelled()) {
    const bool is_first = !named;
    LogSource source;
    CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) -> absl::Status {
      if (is_first) {
        CAIRN_ASSIGN_OR_RETURN(named, FindJob(ledger, request.job()));
      }
      CAIRN_ASSIGN_OR_RETURN(source, Locate(ledger, *named, request, wanted));
      return is_first ? CheckFirst(ledger, *named, request, source) : absl::OkStatus();
    }));
    if (source.attempt == 0 && !source.more_may_come) return absl::OkStatus();
    wanted = std::max({wanted, source.attempt, 1U});
    if (source.attempt != 0) {
      // Stay with the rank that we began with.
      const uint32_t rank = offset > 0 && !is_first && !request.has_rank() ? 0 : source.rank;
      const fs::path path =
          engine.store().PathOf(AttemptPaths(source.job_id, source.attempt, rank).log());
      if (is_first && request.tail_lines() > 0) {
        offset = TailOffset(path, request.tail_lines()).value_or(0);
      }
      CAIRN_RETURN_IF_ERROR(SendFrom(path, source.attempt, offset, replies));
      if (!request.follow()) return absl::OkStatus();
      if (!source.is_open) {
        ++wanted;
        offset = 0;
        continue;
      }
    }
    if (engine.shutting_down()) return absl::UnavailableError("the server is shutting down");
    // The log is written on another machine, from which no notice comes.
    std::this_thread::sleep_for(100ms);
  }
  return absl::CancelledError();
}

}  // namespace cairn::server
