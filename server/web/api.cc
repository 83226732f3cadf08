#include "server/web/api.h"

#include <google/protobuf/util/json_util.h>

#include "base/status.h"

namespace cairn::web {
namespace {

namespace json = google::protobuf::util;

constexpr size_t kMostLogBytes = 1 << 19;

// Gives at most kMostLogBytes. For a request with an offset these are the first that follow it. For
// a tail they are the last, since a progress bar can make one line of any length.
absl::StatusOr<v1::ReadLogResponse> ReadSomeLog(client::Client& client,
                                                const v1::ReadLogRequest& request) {
  if (request.follow()) return Invalid("a page cannot follow a log; ask again from `end_offset`");
  v1::ReadLogResponse log;
  log.set_attempt(request.attempt());
  log.set_end_offset(request.offset());
  CAIRN_RETURN_IF_ERROR(client.ReadLog(request, [&](const v1::ReadLogResponse& piece) {
    std::string& data = *log.mutable_data();
    data.append(piece.data());
    log.set_attempt(piece.attempt());
    log.set_end_offset(piece.end_offset());
    if (request.tail_lines() == 0) return data.size() < kMostLogBytes;
    if (data.size() > kMostLogBytes) data.erase(0, data.size() - kMostLogBytes);
    return true;
  }));
  return log;
}

template <typename Request, typename Call>
absl::StatusOr<std::string> Translate(std::string_view text, const Call& call) {
  Request request;
  if (const absl::Status parsed = json::JsonStringToMessage(text, &request); !parsed.ok()) {
    return Invalid("the request is not a ", request.GetTypeName(), ": ", parsed.message());
  }
  CAIRN_ASSIGN_OR_RETURN(const auto response, call(request));
  json::JsonPrintOptions options;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string answer;
  CAIRN_RETURN_IF_ERROR(json::MessageToJsonString(response, &answer, options));
  return answer;
}

}  // namespace

absl::StatusOr<std::string> Answer(client::Client& client, std::string_view call,
                                   std::string_view request) {
#define CAIRN_OFFER(Name, expression)                                                          \
  if (call == #Name) {                                                                         \
    return Translate<v1::Name##Request>(                                                       \
        request, [&]([[maybe_unused]] const v1::Name##Request& asked) { return expression; }); \
  }
  CAIRN_OFFER(ListExperiments, client.ListExperiments())
  CAIRN_OFFER(GetGraph, client.GetGraph(asked.experiment()))
  CAIRN_OFFER(GetStatus, client.GetStatus(asked))
  CAIRN_OFFER(GetJob, client.GetJob(asked.job()))
  CAIRN_OFFER(Explain, client.Explain(asked.job()))
  CAIRN_OFFER(ReadLog, ReadSomeLog(client, asked))
  CAIRN_OFFER(GetCurves, client.GetCurves({asked.targets().begin(), asked.targets().end()},
                                          asked.max_jobs(), asked.max_points()))
  CAIRN_OFFER(GetTable, client.GetTable(asked))
  CAIRN_OFFER(ListWorkers, client.ListWorkers())
#undef CAIRN_OFFER
  return absl::NotFoundError("the dashboard has no such call; the others need a gRPC client");
}

}  // namespace cairn::web
