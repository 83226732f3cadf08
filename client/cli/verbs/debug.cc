// The verb debug runs a job's next attempt in the foreground, and records nothing of it.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <set>
#include <span>

#include "absl/strings/str_join.h"
#include "base/display.h"
#include "base/shell_word.h"
#include "base/status.h"
#include "client/cli/console/terminal.h"
#include "client/cli/console/wording.h"
#include "client/cli/session/flags.h"
#include "client/cli/session/session.h"
#include "client/cli/verbs/verbs.h"
#include "worker/agent/launch/prepare.h"
#include "worker/agent/resources.h"
#include "worker/agent/results/event_reader.h"

namespace cairn::cli {
namespace {

using supervisor::Process;

// All nodes of a gang become this machine.
absl::Status PlaceHere(const Arguments& arguments, v1::Assignment& job) {
  v1::Needs& needs = *job.mutable_needs();
  needs.set_cpu(needs.cpu() * needs.nodes());
  needs.set_gpu(needs.gpu() * needs.nodes());
  needs.set_nodes(1);
  if (job.ranks() > 1) {
    CAIRN_ASSIGN_OR_RETURN(const uint32_t port, worker::FindFreePort());
    job.set_master_address("127.0.0.1");
    job.set_master_port(port);
  }
  if (needs.gpu() == 0 && !arguments.worker.gpus) return absl::OkStatus();
  CAIRN_ASSIGN_OR_RETURN(const worker::Options options, WorkerOptions(arguments));
  CAIRN_ASSIGN_OR_RETURN(v1::Resources here, worker::FindResources(options));
  if (!arguments.worker.gpus) {
    std::stable_partition(here.mutable_gpus()->begin(), here.mutable_gpus()->end(),
                          [](const v1::Gpu& gpu) { return gpu.unavailable().empty(); });
  }
  // GPUs that were named are all given, whatever the job asked for.
  const int given = arguments.worker.gpus ? here.gpus_size() : static_cast<int>(needs.gpu());
  if (given > here.gpus_size()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the job needs ", Plural(given, "GPU"), " and this machine has ", here.gpus_size(),
        "; debug it on one that has enough, or name others with --gpus"));
  }
  for (int i = 0; i < given; ++i) {
    job.add_gpus(here.gpus(i).id());
    // What follows a semicolon is advice for a worker.
    if (const std::string& why = here.gpus(i).unavailable(); !why.empty()) {
      Warn(absl::StrCat("note: GPU ", here.gpus(i).id(), " ", why.substr(0, why.find(';'))));
    }
  }
  return absl::OkStatus();
}

absl::Status ApplyFlags(const Arguments& arguments, v1::Assignment& job) {
  if (arguments.debug.fresh) {
    job.clear_resume_path();
    job.clear_inherited();
  }
  if (const std::string& code = arguments.debug.code; !code.empty()) {
    std::error_code error;
    if (job.code_path().empty()) return Invalid("--code: the job has no `code` to replace");
    if (!fs::is_directory(code, error)) return Invalid("--code: ", code, " is not a folder");
    job.set_code_path(fs::canonical(code, error).native());
  }
  return PlaceHere(arguments, job);
}

absl::StatusOr<fs::path> MakeDebugFolder(const Workspace& workspace, const v1::Assignment& job) {
  CAIRN_RETURN_IF_ERROR(MakeFolders(workspace.debug_folder()));
  std::string path = workspace.debug_folder() / (ShortId(job.key().job_id()) + "-XXXXXX");
  if (mkdtemp(path.data()) == nullptr) return FileError(errno, "create", path);
  return path;
}

[[noreturn]] void Become(const Process& process) {
  for (const int number : {SIGINT, SIGQUIT, SIGPIPE}) std::signal(number, SIG_DFL);
  unsetenv("CAIRN_TOKEN");
  for (const std::string& entry : process.environment) putenv(const_cast<char*>(entry.c_str()));
  std::vector<char*> argv;
  argv.reserve(process.argv.size() + 1);
  for (const std::string& word : process.argv) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);
  if (chdir(process.folder.c_str()) == 0) execvp(argv[0], argv.data());
  Warn(FileError(errno, "run", process.argv[0]).message());
  std::_Exit(127);
}

// Returns the first failure. The processes share the terminal, and Ctrl-C goes only to them, as a
// debugger needs.
absl::Status RunTogether(const std::vector<Process>& processes) {
  for (const int number : {SIGINT, SIGQUIT}) std::signal(number, SIG_IGN);
  absl::Status first;
  std::set<pid_t> running;
  for (const Process& process : processes) {
    const pid_t child = fork();
    if (child == 0) Become(process);
    if (child < 0) first.Update(FileError(errno, "start", process.argv[0]));
    if (child > 0) running.insert(child);
  }
  while (!running.empty()) {
    if (!first.ok()) {
      for (const pid_t other : running) kill(other, SIGKILL);
    }
    int status = 0;
    const pid_t ended = wait(&status);
    if (ended < 0 && errno != EINTR) break;
    if (running.erase(ended) == 0 || status == 0) continue;
    first.Update(absl::UnknownError(
        WIFEXITED(status)
            ? absl::StrCat("the job exited with status ", WEXITSTATUS(status))
            : absl::StrCat("the job was ended by SIG", sigabbrev_np(WTERMSIG(status)))));
  }
  return first;
}

absl::Status CheckOutputs(const v1::Assignment& job, const Process& leader) {
  const fs::path folder = leader.folder;
  const std::set<std::string> values = worker::ReportedValues(leader.events);
  for (const v1::ExpectedOutput& output : job.outputs()) {
    if (output.path().empty() && !values.contains(output.name())) {
      return absl::UnknownError(absl::StrCat("the job exited with 0 but did not report the value '",
                                             output.name(), "' in a `value` event"));
    }
    if (std::error_code ignored;
        !output.path().empty() && !fs::exists(folder / output.path(), ignored)) {
      return absl::UnknownError(absl::StrCat("the job exited with 0 but did not make ",
                                             output.path(), ", its output ", output.name()));
    }
  }
  return absl::OkStatus();
}

absl::Status OpenShell(Process process) {
  const auto quote = [](std::string* line, const std::string& word) { *line += ShellWord(word); };
  Warn("this shell has the job's folder and variables; the job would run");
  const size_t entry_words = worker::CountEntryWords(process);
  WriteError("  " + absl::StrJoin(std::span(process.argv).subspan(entry_words), " ", quote) + "\n");
  process.argv.resize(entry_words);
  const char* shell = std::getenv("SHELL");
  if (entry_words == 0) {
    process.argv = {shell == nullptr || *shell == '\0' ? "/bin/sh" : shell};
  } else {
    // An image may lack the user's shell, whose start-up files may activate another environment.
    process.argv.insert(
        process.argv.end(),
        {"/bin/sh", "-c", "command -v bash >/dev/null && exec bash --norc; exec sh"});
  }
  // A shell's status is only that of its last command.
  RunTogether({process}).IgnoreError();
  return absl::OkStatus();
}

}  // namespace

absl::Status Debug(const Arguments& arguments) {
  CAIRN_ASSIGN_OR_RETURN(const v1::GetAssignmentResponse next,
                         Session().client().GetAssignment(arguments.subject));
  v1::Assignment job;
  const fs::path store = next.store_path();
  if (std::error_code ignored;
      !job.ParseFromString(next.assignment()) || !fs::exists(store.parent_path(), ignored)) {
    return absl::FailedPreconditionError(
        absl::StrCat("debug needs a machine that sees the workspace's ", store.native()));
  }
  CAIRN_RETURN_IF_ERROR(ApplyFlags(arguments, job));
  CAIRN_ASSIGN_OR_RETURN(const fs::path folder,
                         MakeDebugFolder(Workspace(store.parent_path()), job));
  CAIRN_ASSIGN_OR_RETURN(const std::vector<Process> processes, worker::Prepare(store, job, folder));
  Warn(absl::StrCat("debugging ", job.name(), " in ", processes[0].folder,
                    job.resume_path().empty() ? "" : ", from its saved state"));
  if (arguments.debug.shell) return OpenShell(processes[0]);
  CAIRN_RETURN_IF_ERROR(RunTogether(processes));
  CAIRN_RETURN_IF_ERROR(CheckOutputs(job, processes[0]));
  Warn("the job succeeded; nothing was recorded, so run its experiment again");
  return absl::OkStatus();
}

}  // namespace cairn::cli
