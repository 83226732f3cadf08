#include "deploy/slurm/commands.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "storage/files/process.h"

namespace cairn::slurm {
namespace {

using namespace std::chrono_literals;

// Slurm's own timeouts are shorter, and say more.
constexpr auto kPatience = 3min;

// Variables would override the script's options, hide jobs from squeue, or pass the allocation that
// the scaler itself runs in off as its workers'.
bool IsPassedOn(std::string_view variable) {
  const auto starts = [&](std::string_view prefix) { return variable.starts_with(prefix); };
  constexpr std::array kKept = {"SLURM_CONF=", "SLURM_CONF_SERVER=", "SLURM_JWT="};
  constexpr std::array kDropped = {"SLURM_",        "SLURMD_",      "SBATCH_",
                                   "SQUEUE_",       "SCANCEL_",     "SRUN_",
                                   "CAIRN_SERVER=", "CAIRN_TOKEN=", "CUDA_VISIBLE_DEVICES="};
  return std::ranges::any_of(kKept, starts) || std::ranges::none_of(kDropped, starts);
}

std::vector<std::string_view> Lines(std::string_view text) {
  return absl::StrSplit(text, '\n', absl::SkipWhitespace());
}

bool IsNumber(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

}  // namespace

absl::StatusOr<std::string> Commands::Run(std::vector<std::string> words,
                                          const std::string& input) const {
  CAIRN_ASSIGN_OR_RETURN(const MemoryFile in, MemoryFile::Create(input));
  CAIRN_ASSIGN_OR_RETURN(const MemoryFile out, MemoryFile::Create());
  CAIRN_ASSIGN_OR_RETURN(const MemoryFile errors, MemoryFile::Create());
  std::vector<char*> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (IsPassedOn(*entry)) environment.push_back(*entry);
  }
  environment.push_back(nullptr);
  const pid_t child = Spawn(words,
                            {{in.descriptor(), STDIN_FILENO},
                             {out.descriptor(), STDOUT_FILENO},
                             {errors.descriptor(), STDERR_FILENO}},
                            environment.data());
  const int error = child < 0 ? errno : 0;
  if (error == ENOENT) {
    return absl::NotFoundError(words[0] + " is not on PATH; run this where Slurm takes jobs");
  }
  if (error != 0) return FileError(error, "run", words[0]);

  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (stopping_ || std::chrono::steady_clock::now() > deadline) {
      kill(child, SIGKILL);
      waitpid(child, nullptr, 0);
      return absl::DeadlineExceededError(words[0] + " did not answer");
    }
    std::this_thread::sleep_for(10ms);
  }
  if (status == 0) return out.Read();
  const std::string said =
      absl::StrJoin(Lines(errors.Read().value_or("") + out.Read().value_or("")), "; ");
  return absl::UnavailableError(said.empty() ? words[0] + " failed without a message" : said);
}

absl::StatusOr<std::vector<QueueEntry>> Commands::List(const std::string& name_prefix) const {
  // --all: also in partitions that are hidden.
  CAIRN_ASSIGN_OR_RETURN(const std::string text,
                         Run({"squeue", "--noheader", "--all", absl::StrCat("--user=", getuid()),
                              "--states=all", "--sort=i", "--format=%A|%T|%j|%r"}));
  std::vector<QueueEntry> entries;
  for (const std::string_view line : Lines(text)) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits('|', 3));
    if (fields.size() < 4 || !IsNumber(fields[0]) || !fields[2].starts_with(name_prefix)) continue;
    entries.push_back({fields[0], fields[1], fields[2].substr(name_prefix.size()), fields[3]});
  }
  return entries;
}

absl::StatusOr<std::string> Commands::Submit(const std::string& script) const {
  CAIRN_ASSIGN_OR_RETURN(const std::string text, Run({"sbatch", "--parsable"}, script));
  // Sites print notices around it.
  for (const std::string_view line : Lines(text)) {
    if (const std::string_view id = line.substr(0, line.find(';')); IsNumber(id)) {
      return std::string(id);
    }
  }
  return absl::UnknownError("sbatch gave no job id, but: " + absl::StrJoin(Lines(text), "; "));
}

absl::Status Commands::Cancel(const std::string& id, bool only_if_pending) const {
  std::vector<std::string> words = {"scancel", id};
  if (only_if_pending) words.insert(words.begin() + 1, "--state=PENDING");
  return Run(std::move(words)).status();
}

}  // namespace cairn::slurm
