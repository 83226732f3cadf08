#include "client/experiment/python_recipe.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "google/protobuf/json/json.h"
#include "storage/files/file.h"
#include "storage/files/python.h"

namespace cairn::experiment {
namespace {

// What cairn/_recipe.py writes to: a piece on each line, in JSON, or with kMistake a message.
constexpr int kAnswer = 3;
constexpr int kMistake = 2;

// Returns how it ended, as waitpid gives that.
absl::StatusOr<int> RunToItsEnd(std::vector<std::string> command, const Descriptor& answer) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, answer.get(), kAnswer);
  posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, words[0], &files, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) return CannotStartPython(error);
  int ending = 0;
  while (waitpid(child, &ending, 0) < 0 && errno == EINTR) {
  }
  return ending;
}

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
  // Not a pipe, which a process that the recipe leaves behind could hold open.
  const Descriptor answer(memfd_create("recipe", MFD_CLOEXEC));
  if (!answer.is_open()) return FileError(errno, "make room for the jobs of", path);
  CAIRN_ASSIGN_OR_RETURN(const int ending, RunToItsEnd(std::move(command), answer));
  if (WIFSIGNALED(ending)) {
    return absl::AbortedError(
        absl::StrCat(path.native(), ": ", python, " was killed by signal ", WTERMSIG(ending)));
  }
  CAIRN_ASSIGN_OR_RETURN(const std::string text,
                         ReadFile(absl::StrCat("/proc/self/fd/", answer.get())));
  if (WEXITSTATUS(ending) == kMistake && !text.empty()) return Invalid(text);
  std::vector<v1::Experiment> pieces = ReadPieces(text);
  if (ending == 0 && !pieces.empty()) return pieces;
  return absl::FailedPreconditionError(
      absl::StrCat(python, " ended without giving the jobs of ", path.native(),
                   "; if it is older than 3.10, set CAIRN_PYTHON to another Python"));
}

}  // namespace cairn::experiment
