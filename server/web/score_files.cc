#include "server/web/score_files.h"

#include <algorithm>
#include <cerrno>
#include <nlohmann/json.hpp>

#include "base/status.h"
#include "cairn/v1/worker.pb.h"
#include "storage/files/process.h"

namespace cairn::web {
namespace {

constexpr std::string_view kWordAlignments = "word_alignments";

}  // namespace

absl::StatusOr<std::string> ReadWordAlignments(client::Client& client, const std::string& job) {
  constexpr size_t kMostBytes = 256 << 20;
  std::string text;
  CAIRN_RETURN_IF_ERROR(
      client.ReadOutput(absl::StrCat(job, ".", kWordAlignments), [&](std::string_view piece) {
        text += piece;
        return text.size() <= kMostBytes;
      }));
  if (text.size() <= kMostBytes) return text;
  return Invalid("The alignments are too many for a browser. Read the output `report` instead.");
}

absl::StatusOr<std::string> FindReference(client::Client& client, const std::string& job) {
  CAIRN_ASSIGN_OR_RETURN(const v1::GetAssignmentResponse response, client.GetAssignment(job));
  v1::Assignment assignment;
  if (!assignment.ParseFromString(response.assignment()))
    return absl::InternalError("the server's answer is damaged");
  const auto params = nlohmann::json::parse(assignment.params_json(), nullptr, false);
  const auto reference = params.find("reference");
  if (reference == params.end() || !reference->is_string() ||
      std::ranges::count(assignment.outputs(), kWordAlignments, &v1::ExpectedOutput::name) == 0) {
    return absl::NotFoundError("That job scores no utterances.");
  }
  return reference->get<std::string>();
}

absl::StatusOr<std::string> DecodeUtterance(const std::string& reference, const std::string& id) {
  CAIRN_ASSIGN_OR_RETURN(const MemoryFile wav, MemoryFile::Create());
  CAIRN_ASSIGN_OR_RETURN(const MemoryFile complaint, MemoryFile::Create());
  const fs::path program = ProgramFolder() / "cairn-task";
  const pid_t child =
      Spawn({program, "--wav", reference, id},
            {{wav.descriptor(), STDOUT_FILENO}, {complaint.descriptor(), STDERR_FILENO}});
  if (child < 0) return FileError(errno, "start", program);
  if (AwaitChild(child) == 0) return wav.Read();
  return absl::NotFoundError("The dashboard's machine cannot play this: " +
                             complaint.Read().value_or(""));
}

}  // namespace cairn::web
