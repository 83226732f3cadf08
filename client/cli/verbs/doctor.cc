// The verb doctor checks the health of the workspace, and what this installation can do on this
// machine.
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/display.h"
#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "client/cli/console/json.h"
#include "client/cli/console/terminal.h"
#include "client/cli/console/wording.h"
#include "client/cli/session/session.h"
#include "client/cli/verbs/verbs.h"
#include "server/service/server.h"
#include "storage/files/process.h"
#include "storage/files/python.h"
#include "storage/files/pytorch.h"
#include "worker/agent/gpus/selection.h"

namespace cairn::cli {
namespace {

using Facts = nlohmann::ordered_json;

void AddFinding(v1::DiagnoseResponse& diagnosis, std::string_view subject, bool ok,
                std::string_view text) {
  v1::Finding& finding = *diagnosis.add_findings();
  finding.set_subject(subject);
  finding.set_ok(ok);
  finding.set_text(ToValidUtf8(text));
}

void PrintFactsAsJson(const Facts& facts) {
  PrintLine(facts.dump(-1, ' ', /*ensure_ascii=*/true, Facts::error_handler_t::replace));
}

absl::Status Rebuild(const Arguments& arguments) {
  CAIRN_ASSIGN_OR_RETURN(const std::optional<Endpoint> remote, EndpointFromEnvironment());
  if (remote) return Invalid("--rebuild works on the workspace's files; unset CAIRN_SERVER");
  const Workspace workspace = Workspace::Locate();
  if (!IsInUse(workspace)) return NoWorkspace(workspace);
  CAIRN_ASSIGN_OR_RETURN(const fs::path aside, server::SetDatabaseAside(workspace));
  if (arguments.json) {
    PrintLine(R"({"set_aside": )", JsonString(aside.native()), "}");
  } else {
    PrintLine("Moved the database to ", Printable(aside.native()),
              "\nRun or submit each experiment again; its finished jobs are found in the store.");
  }
  return absl::OkStatus();
}

v1::DiagnoseResponse DiagnoseWorkspace(v1::ListWorkersResponse& workers) {
  Session session;
  const absl::StatusOr<v1::DiagnoseResponse> answer = session.client().Diagnose();
  if (answer.ok() && !session.is_scratch()) {
    workers = session.client().ListWorkers().value_or(v1::ListWorkersResponse());
    return *answer;
  }
  const absl::Status& status = answer.status();
  v1::DiagnoseResponse diagnosis;
  AddFinding(diagnosis,
             absl::IsDataLoss(status)      ? "database"
             : absl::IsUnavailable(status) ? "server"
                                           : "workspace",
             status.ok(),
             status.ok() ? absl::StrCat("there is none at ", session.workspace().root().native(),
                                        " yet; `cairn run FILE` makes one")
                         : status.message());
  return diagnosis;
}

// A card that somebody else is using is no problem.
void AddUnavailableGpu(v1::DiagnoseResponse& diagnosis, std::string_view where,
                       const v1::Gpu& gpu) {
  AddFinding(diagnosis, "gpus", gpu.unavailable().starts_with("is in use"),
             absl::StrCat("GPU ", gpu.id(), " of ", where, " ", gpu.unavailable()));
}

// The cards of all workers, and those of this machine that no worker offers.
void DiagnoseGpus(const v1::ListWorkersResponse& list, v1::DiagnoseResponse& diagnosis) {
  std::set<std::string> offered_here;
  for (const v1::WorkerSummary& worker : list.workers()) {
    for (const v1::Gpu& gpu : worker.resources().gpus()) {
      if (worker.host() == HostName()) offered_here.insert(gpu.id());
      if (!gpu.unavailable().empty()) AddUnavailableGpu(diagnosis, worker.name(), gpu);
    }
  }
  for (const v1::Gpu& gpu : worker::SelectGpus({}).value_or(std::vector<v1::Gpu>())) {
    if (gpu.unavailable().empty() || offered_here.contains(gpu.id())) continue;
    AddUnavailableGpu(diagnosis, "this machine", gpu);
  }
}

// Only cairn-torch has LibTorch. Gives its ending, as waitpid does.
absl::StatusOr<int> RunTrainerProgram(const std::string& option,
                                      const std::vector<Redirection>& redirections) {
  const fs::path program = ProgramFolder() / "cairn-torch";
  const pid_t child = Spawn({program, option}, redirections);
  if (child < 0) return FileError(errno, "run", program);
  return AwaitChild(child);
}

std::string DescribeCrash(int ending) {
  return absl::StrCat("cairn-torch was killed by signal ", WTERMSIG(ending));
}

absl::StatusOr<Facts> DescribeTrainer() {
  CAIRN_ASSIGN_OR_RETURN(const MemoryFile output, MemoryFile::Create());
  CAIRN_ASSIGN_OR_RETURN(const MemoryFile errors, MemoryFile::Create());
  CAIRN_ASSIGN_OR_RETURN(const int ending,
                         RunTrainerProgram("--describe", {{output.descriptor(), STDOUT_FILENO},
                                                          {errors.descriptor(), STDERR_FILENO}}));
  if (WIFSIGNALED(ending)) return absl::AbortedError(DescribeCrash(ending));
  if (ending != 0) {
    CAIRN_ASSIGN_OR_RETURN(const std::string said, errors.Read());
    return absl::AbortedError(absl::StripPrefix(absl::StripAsciiWhitespace(said), "error: "));
  }
  CAIRN_ASSIGN_OR_RETURN(const std::string text, output.Read());
  Facts description = Facts::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!description.is_object()) return absl::AbortedError("cairn-torch printed no description");
  return description;
}

std::string DescribeTorch(const Facts& trainer) {
  const std::string version = trainer.at("version"), cuda = trainer.at("cuda");
  if (cuda.empty()) return version + ", used without CUDA";
  const std::vector<int> architectures = trainer.at("gpu_architectures");
  return absl::StrCat(version, " with CUDA ", cuda, ", cuDNN ", trainer.value("cudnn", ""),
                      " and NCCL ", trainer.value("nccl", ""), "; cairn's kernels are for sm_",
                      absl::StrJoin(architectures, ", sm_"));
}

// Adds findings for people, and returns the same facts for --json. What cannot be found out stays
// empty.
Facts DiagnoseTrainer(v1::DiagnoseResponse& diagnosis) {
  const absl::StatusOr<LinkedPyTorch> linked = LinkedPyTorch::Read();
  const fs::path python = linked.ok() ? linked->python : "";
  const absl::StatusOr<Facts> described = DescribeTrainer();
  const Facts trainer = described.value_or(Facts::object());
  AddFinding(diagnosis, "pytorch", described.ok(),
             described.ok() ? DescribeTorch(trainer) : described.status().message());

  if (!python.empty() && access(python.c_str(), X_OK) != 0) {
    AddFinding(diagnosis, "python", false,
               absl::StrCat(python.native(), " is missing; ",
                            linked->is_users ? "restore that environment, and then " : "",
                            linked->Remedy()));
  } else {
    AddFinding(diagnosis, "python", true,
               absl::StrCat(python.empty() ? "" : python.native() + " has that PyTorch; ",
                            "capture and export jobs run under ", PythonForPyTorch()));
  }

  const Facts gpus = trainer.value("gpus", Facts::array());
  int number = 0;
  for (const Facts& gpu : gpus) {
    AddFinding(diagnosis, absl::StrCat("gpu ", number++), true,
               absl::StrCat(gpu.value("name", ""), ", sm_", gpu.value("architecture", 0), ", ",
                            FormatBytes(gpu.value("memory_bytes", int64_t{0}))));
  }
  if (described.ok() && linked.ok() && gpus.empty()) {
    // A login node has none, and is healthy. CUDA libraries that no longer load are a problem.
    const std::string reason = trainer.value("no_gpu_reason", "");
    const bool is_broken =
        trainer.value("cuda", "").empty() &&
        access((LibraryFolder() / "libcairn_trainer_cuda.so").c_str(), F_OK) == 0;
    AddFinding(diagnosis, "gpus", !is_broken,
               is_broken ? absl::StrCat("PyTorch's CUDA libraries do not load (", reason, "); ",
                                        linked->is_users ? "mend that environment, and then " : "",
                                        linked->Remedy())
                         : "none: " + reason);
  }
  return {{"torch",
           {{"version", trainer.value("version", "")},
            {"cuda", trainer.value("cuda", "")},
            {"cudnn", trainer.value("cudnn", "")},
            {"nccl", trainer.value("nccl", "")},
            {"python", python.native()}}},
          {"gpu_architectures", trainer.value("gpu_architectures", Facts::array())},
          {"gpus", gpus}};
}

absl::Status CheckGpus(const Arguments& arguments) {
  CAIRN_ASSIGN_OR_RETURN(const MemoryFile report, MemoryFile::Create());
  // The checks take a while, so a person sees each line as it comes.
  std::vector<Redirection> redirections;
  if (arguments.json) {
    redirections = {{report.descriptor(), STDOUT_FILENO}, {report.descriptor(), STDERR_FILENO}};
  }
  CAIRN_ASSIGN_OR_RETURN(const int ending, RunTrainerProgram("--check-gpus", redirections));
  if (arguments.json) {
    CAIRN_ASSIGN_OR_RETURN(const std::string text, report.Read());
    PrintFactsAsJson({{"ok", ending == 0}, {"report", text}});
  }
  if (ending == 0) return absl::OkStatus();
  return absl::AbortedError(WIFSIGNALED(ending) ? DescribeCrash(ending)
                                                : "the check of the GPUs did not pass");
}

}  // namespace

absl::Status Doctor(const Arguments& arguments) {
  if (arguments.rebuild && arguments.check_gpus)
    return Invalid("give --rebuild or --gpu, not both");
  if (arguments.rebuild) return Rebuild(arguments);
  if (arguments.check_gpus) return CheckGpus(arguments);
  v1::ListWorkersResponse workers;
  v1::DiagnoseResponse diagnosis = DiagnoseWorkspace(workers);
  const Facts trainer = DiagnoseTrainer(diagnosis);
  DiagnoseGpus(workers, diagnosis);
  if (arguments.json) {
    Facts facts = Facts::parse(ToJson(diagnosis));
    facts.update(trainer);
    PrintFactsAsJson(facts);
  } else {
    Table table;
    for (const v1::Finding& finding : diagnosis.findings()) {
      table.Add({finding.ok() ? Paint("ok", Style::kGreen) : Paint("problem", Style::kRed),
                 Printable(finding.subject()), Printable(finding.text())});
    }
    table.Print();
  }
  const auto problems = std::ranges::count(diagnosis.findings(), false, &v1::Finding::ok);
  return problems == 0 ? absl::OkStatus()
                       : absl::AbortedError("found " + Plural(problems, "problem"));
}

}  // namespace cairn::cli
