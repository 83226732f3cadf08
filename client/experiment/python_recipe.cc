#include "client/experiment/python_recipe.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "google/protobuf/json/json.h"
#include "storage/files/file.h"
#include "storage/files/process.h"
#include "storage/files/python.h"

namespace cairn::experiment {
namespace {

// What cairn/_recipe.py writes to: a piece on each line, in JSON, or with kMistake a message.
constexpr int kAnswer = 3;
constexpr int kMistake = 2;

// None if one cannot be read.
std::vector<v1::Experiment> ReadPieces(std::string_view answer) {
  std::vector<v1::Experiment> pieces;
  for (const std::string_view line : absl::StrSplit(answer, '\n', absl::SkipEmpty())) {
    if (!google::protobuf::json::JsonStringToMessage(line, &pieces.emplace_back()).ok()) return {};
  }
  return pieces;
}

}  // namespace

absl::StatusOr<std::vector<v1::Experiment>> ReadPythonRecipe(
    const fs::path& path, const std::vector<std::string>& overrides) {
  if (const auto file = OpenFile(path, O_RDONLY); !file.ok()) {
    return Invalid(file.status().message());
  }
  std::vector<std::string> command = PythonCommand("cairn._recipe");
  const std::string python = command[0];
  command.push_back(path);
  command.insert(command.end(), overrides.begin(), overrides.end());
  CAIRN_ASSIGN_OR_RETURN(const MemoryFile answer, MemoryFile::Create());
  // What the recipe prints is for the user, and must not mix with a verb's JSON.
  const pid_t child =
      Spawn(command, {{answer.descriptor(), kAnswer}, {STDERR_FILENO, STDOUT_FILENO}});
  if (child < 0) return CannotStartPython(errno);
  const int ending = AwaitChild(child);
  if (WIFSIGNALED(ending)) {
    return absl::AbortedError(
        absl::StrCat(path.native(), ": ", python, " was killed by signal ", WTERMSIG(ending)));
  }
  CAIRN_ASSIGN_OR_RETURN(const std::string text, answer.Read());
  if (WEXITSTATUS(ending) == kMistake && !text.empty()) return Invalid(text);
  std::vector<v1::Experiment> pieces = ReadPieces(text);
  if (ending == 0 && !pieces.empty()) return pieces;
  return absl::FailedPreconditionError(
      absl::StrCat(python, " ended without giving the jobs of ", path.native(),
                   "; if it is older than 3.10, set CAIRN_PYTHON to another Python"));
}

}  // namespace cairn::experiment
