#include "worker/agent/launch/prepare.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/environment.h"
#include "base/status.h"
#include "proto/workspace/workspace.h"
#include "worker/agent/cluster/job_variables.h"
#include "worker/agent/cluster/sentinel.h"
#include "worker/agent/common/assignment.h"
#include "worker/agent/common/hooks_library.h"
#include "worker/agent/gpus/variables.h"
#include "worker/agent/hooks/protocol.h"
#include "worker/agent/launch/shell_script.h"
#include "worker/agent/staging/stager.h"

namespace cairn::worker {
namespace {

using Json = nlohmann::json;
using Variables = std::map<std::string, std::string>;

constexpr int kJobFileFormat = 1;
// Linux's limit for one argument or variable.
constexpr size_t kLongestWord = (128 << 10) - 1;
// A worker may itself be a rank of some launcher, whose gang its jobs must not try to join.
constexpr std::array<std::string_view, 9> kNotInherited = {
    "CAIRN_TOKEN", "RANK",        "LOCAL_RANK",
    "GROUP_RANK",  "WORLD_SIZE",  "LOCAL_WORLD_SIZE",
    "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_USE_AGENT_STORE"};

bool IsInherited(std::string_view name) {
  return std::ranges::count(kNotInherited, name) == 0 && !IsAboutWorkersLaunch(name);
}

absl::Status MakeWorkFolder(const fs::path& folder) {
  CAIRN_RETURN_IF_ERROR(MakeFolders(folder.parent_path()));
  return mkdir(folder.c_str(), 0777) == 0 ? absl::OkStatus() : FileError(errno, "create", folder);
}

// Puts what earlier attempts published into the new working folder. A file that is gone is left
// out: the job makes it again, or the jobs that use it ask for that.
absl::Status Inherit(const fs::path& store, const v1::Assignment& job, const fs::path& work) {
  for (const v1::Output& output : job.inherited()) {
    const fs::path from = store / output.path();
    const fs::path to = work / AttemptPaths::WrittenAs(output.path());
    if (std::error_code ignored; !fs::exists(from, ignored) || fs::exists(to, ignored)) continue;
    CAIRN_RETURN_IF_ERROR(MayShareFiles(job) ? LinkOrCopy(from, to) : Copy(from, to));
  }
  return absl::OkStatus();
}

fs::path ResumeCopyFolder(const AttemptPaths& paths) { return paths.stem + ".resume"; }

// A user's job gets a copy, so that nothing it does can spoil the state for the next attempt. The
// ranks of a node share one. Empty if there is no state.
absl::StatusOr<fs::path> GiveResumeState(const fs::path& store, const v1::Assignment& job,
                                         const fs::path& copy_folder) {
  fs::path state = store / job.resume_path();
  std::error_code ignored;
  if (job.resume_path().empty() || !fs::exists(state, ignored)) return fs::path();
  if (MayShareFiles(job)) return state;
  CAIRN_RETURN_IF_ERROR(Copy(state, copy_folder / state.filename()));
  return copy_folder / state.filename();
}

uint32_t CpusPerRank(const v1::Assignment& job) {
  return std::max(job.needs().cpu() / LocalRanks(job), 1U);
}

std::string JobFile(const v1::Assignment& job, const Json& params, uint32_t rank) {
  const v1::Needs& needs = job.needs();
  Json file = Json::object();
  file["format"] = kJobFileFormat;
  file["id"] = job.key().job_id();
  file["name"] = job.name();
  file["kind"] = job.kind();
  file["attempt"] = job.key().number();
  file["rank"] = rank;
  file["ranks"] = job.ranks();
  file["params"] = params;
  Json& granted = file["needs"];
  granted["cpu"] = CpusPerRank(job);
  granted["gpu"] = needs.gpu();
  if (needs.gpu_share() > 0) granted["gpu_share"] = needs.gpu_share();
  granted["nodes"] = needs.nodes();
  granted["memory_bytes"] = needs.memory_bytes();
  granted["time_seconds"] = needs.time_seconds();
  return file.dump(1) + "\n";
}

// The parameters `run` and `env` of a command. Both are empty for a built-in job.
struct UsersCommand {
  std::vector<std::string> argv;
  Variables env;
};

UsersCommand ReadUsersCommand(const v1::Assignment& job, const Json& params) {
  UsersCommand command;
  if (!job.program().empty()) return command;
  const Json& run = params.at("run");
  command.argv = run.is_array() ? run.get<std::vector<std::string>>()
                                : ShellCommandLine(run.get<std::string>());
  for (const auto& [name, value] : params.at("env").items()) {
    command.env[name] = value.is_array()
                            ? absl::StrJoin(value.get<std::vector<std::string>>(), "\n")
                            : value.get<std::string>();
  }
  return command;
}

std::vector<std::string> CommandLine(const v1::Assignment& job, const UsersCommand& command,
                                     const fs::path& job_file) {
  static const fs::path& programs = *new fs::path(ProgramFolder());
  if (job.program().empty()) return command.argv;
  return {programs / job.program(), job_file};
}

void AddGangVariables(const v1::Assignment& job, uint32_t rank, Variables& variables) {
  variables["RANK"] = absl::StrCat(rank);
  variables["LOCAL_RANK"] = absl::StrCat(rank - FirstRank(job));
  variables["GROUP_RANK"] = absl::StrCat(job.node());
  variables["WORLD_SIZE"] = absl::StrCat(job.ranks());
  variables["LOCAL_WORLD_SIZE"] = absl::StrCat(LocalRanks(job));
  variables["MASTER_ADDR"] = job.master_address();
  variables["MASTER_PORT"] = absl::StrCat(job.master_port());
}

// A job of a `cairn run` that shares another run's worker inherits the variables of its own run,
// which come with the assignment.
void AddSubmittersVariables(const v1::Assignment& job, Variables& variables) {
  for (const std::string& entry : job.environment()) {
    const std::pair<std::string, std::string> variable =
        absl::StrSplit(entry, absl::MaxSplits('=', 1));
    if (IsInherited(variable.first)) variables.insert(variable);
  }
}

// `watch` is false under `cairn debug`, where no worker reads what the hooks write or answers them.
std::vector<std::string> Environment(const fs::path& store, const v1::Assignment& job,
                                     const UsersCommand& command, uint32_t rank,
                                     const AttemptPaths& paths, const fs::path& state, bool watch) {
  const std::string code = job.code_path().empty() ? "" : store / job.code_path();
  Variables variables = {{"CAIRN_JOB", store / paths.job_file()},
                         {"CAIRN_EVENTS", store / paths.events()},
                         {"CAIRN_ATTEMPT", absl::StrCat(job.key().number())},
                         {"CAIRN_RESUME", state},
                         {"CAIRN_CODE", code},
                         {"CAIRN_STORE", store},
                         {"OMP_NUM_THREADS", absl::StrCat(CpusPerRank(job))},
                         {"PWD", store / paths.work()}};
  for (const auto& [name, value] : command.env) variables[name] = value;
  if (job.ranks() > 1) AddGangVariables(job, rank, variables);
  variables[hooks::kTraceVariable] = watch && job.node() == 0 ? TraceFile(store, job) : "";
  variables[hooks::kTakenVariable] =
      watch && rank == 0 && !MayShareFiles(job) ? TakenFile(store, job) : "";
  variables[hooks::kWorkerVariable] = absl::StrCat(getpid());
  if (watch && MayMissNotice(job)) variables[hooks::kStepMarkVariable] = StepMarkFile(store, job);
  AddGpuVariables(job, variables);
  if (watch && StagesAnything(job))
    variables[hooks::kStagedVariable] = StagedTable(store, job, job.node());
  // What a job inherits into an environment of its own is for EnvironmentEntry to decide.
  if (!job.has_own_environment()) AddSubmittersVariables(job, variables);
  AddClusterVariables(job, variables);
  const bool inherits = job.environment().empty() && !job.has_own_environment();
  const auto inherited = [&](const char* name) -> std::string& {
    return variables.try_emplace(name, inherits ? EnvironmentVariable(name) : "").first->second;
  };
  std::string& preloads = inherited("LD_PRELOAD");
  preloads = WithHooks(preloads);
  if (!code.empty()) {
    std::string& path = inherited("PYTHONPATH");
    path = path.empty() ? code : absl::StrCat(code, ":", path);
  }
  std::vector<std::string> entries;
  entries.reserve(variables.size());
  for (const auto& [name, value] : variables) entries.push_back(absl::StrCat(name, "=", value));
  return entries;
}

absl::Status EnterEnvironment(const fs::path& store, const v1::Assignment& job,
                              const LocalCopies& copies,
                              std::vector<supervisor::Process>& processes) {
  std::vector<std::string> inherited;
  if (job.environment().empty()) inherited = InheritedEnvironment();
  Variables submitters;
  AddSubmittersVariables(job, submitters);
  for (const auto& [name, value] : submitters) inherited.push_back(absl::StrCat(name, "=", value));
  CAIRN_ASSIGN_OR_RETURN(const EnvironmentEntry entry,
                         EnvironmentEntry::Plan(store, job, inherited, copies));
  for (supervisor::Process& process : processes) CAIRN_RETURN_IF_ERROR(entry.Wrap(process));
  return absl::OkStatus();
}

absl::Status CheckLengths(const supervisor::Process& process) {
  for (const std::string& variable : process.environment) {
    if (variable.size() <= kLongestWord) continue;
    return Invalid("env: ", variable.substr(0, variable.find('=')),
                   " is longer than the 128 KiB that Linux allows; "
                   "gather the list in several jobs, or in a Python function");
  }
  for (const std::string& word : process.argv) {
    if (word.size() <= kLongestWord) continue;
    return Invalid(
        "run: it has a word longer than the 128 KiB that Linux allows; put that in a file");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<supervisor::Process>> Prepare(const fs::path& store,
                                                         const v1::Assignment& job,
                                                         const fs::path& elsewhere,
                                                         const LocalCopies& copies) {
  const Json params = Json::parse(job.params_json());
  const UsersCommand command = ReadUsersCommand(job, params);
  std::vector<supervisor::Process> processes;
  fs::path state;
  for (uint32_t rank = FirstRank(job); processes.size() < LocalRanks(job); ++rank) {
    AttemptPaths paths(job.key().job_id(), job.key().number(), rank);
    // An absolute path stays as it is when it is joined to the store's.
    if (!elsewhere.empty()) paths.stem = fs::absolute(elsewhere) / paths.work().filename();
    CAIRN_RETURN_IF_ERROR(MakeWorkFolder(store / paths.work()));
    if (rank == 0) CAIRN_RETURN_IF_ERROR(Inherit(store, job, store / paths.work()));
    if (processes.empty()) {
      CAIRN_ASSIGN_OR_RETURN(state, GiveResumeState(store, job, store / ResumeCopyFolder(paths)));
    }
    CAIRN_RETURN_IF_ERROR(WriteFile(store / paths.job_file(), JobFile(job, params, rank)));
    CAIRN_RETURN_IF_ERROR(WriteFile(store / paths.events(), ""));
    processes.push_back({.folder = store / paths.work(),
                         .log = store / paths.log(),
                         .events = store / paths.events(),
                         .argv = CommandLine(job, command, store / paths.job_file()),
                         .environment = Environment(store, job, command, rank, paths, state,
                                                    /*watch=*/elsewhere.empty())});
    for (const v1::ExpectedOutput* output : FileOutputs(job)) {
      if (rank == 0) processes.back().outputs.push_back(store / paths.work() / output->path());
    }
    CAIRN_RETURN_IF_ERROR(CheckLengths(processes.back()));
  }
  if (job.has_own_environment())
    CAIRN_RETURN_IF_ERROR(EnterEnvironment(store, job, copies, processes));
  return processes;
}

void DropResumeCopy(const fs::path& store, const v1::Assignment& job) {
  if (job.resume_path().empty()) return;
  const AttemptPaths paths(job.key().job_id(), job.key().number(), FirstRank(job));
  RemoveAll(store / ResumeCopyFolder(paths)).IgnoreError();
}

void Unprepare(const fs::path& store, const v1::Assignment& job) {
  for (uint32_t rank = FirstRank(job); rank < FirstRank(job) + LocalRanks(job); ++rank) {
    const AttemptPaths paths(job.key().job_id(), job.key().number(), rank);
    // Removing an empty folder by name needs no descriptor, of which there may be none.
    if (rmdir((store / paths.work()).c_str()) != 0) RemoveAll(store / paths.work()).IgnoreError();
    for (const fs::path& file : {paths.job_file(), paths.events(), paths.log()})
      unlink((store / file).c_str());
    if (job.has_own_environment()) unlink((store / (paths.stem + kEntryScriptEnding)).c_str());
  }
}

std::vector<std::string> InheritedEnvironment() {
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name(*entry, std::strcspn(*entry, "="));
    if (IsInherited(name)) variables.emplace_back(*entry);
  }
  return variables;
}

absl::StatusOr<uint32_t> FindFreePort() {
  const Descriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address = {.sin_family = AF_INET};
  socklen_t size = sizeof address;
  if (bind(probe.get(), reinterpret_cast<sockaddr*>(&address), size) != 0 ||
      getsockname(probe.get(), reinterpret_cast<sockaddr*>(&address), &size) != 0) {
    return absl::UnavailableError("there is no free port for the gang to meet at");
  }
  return ntohs(address.sin_port);
}

}  // namespace cairn::worker
