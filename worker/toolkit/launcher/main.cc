// The program cairn-torch. It links no LibTorch, so that it can say what is wrong with one.
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "base/environment.h"
#include "base/status.h"
#include "storage/files/pytorch.h"

namespace cairn {
namespace {

using TrainerMain = int (*)(int, char**);

// Clusters put other versions of CUDA's libraries on LD_LIBRARY_PATH, where NVIDIA's libraries look
// first for their own parts. The variable cannot be dropped, as it may lead to the GPU's driver or
// to NCCL's plug-ins. So PyTorch's folders go in front. The loader reads the variable only when a
// program starts, so this one starts again, and then gives its children the user's value back.
absl::Status PreferLibrariesOf(const LinkedPyTorch& torch, char** argv) {
  constexpr char kVariable[] = "LD_LIBRARY_PATH";
  const std::string search_path = EnvironmentVariable(kVariable);
  if (search_path.empty()) return absl::OkStatus();
  std::string ours;
  for (const fs::path& folder : torch.library_folders) absl::StrAppend(&ours, folder.native(), ":");
  if (search_path.starts_with(ours)) {
    setenv(kVariable, search_path.substr(ours.size()).c_str(), /*replace=*/1);
    return absl::OkStatus();
  }
  setenv(kVariable, (ours + search_path).c_str(), /*replace=*/1);
  const fs::path program = ProgramFolder() / "cairn-torch";
  execv(program.c_str(), argv);
  return FileError(errno, "run", program);
}

absl::StatusOr<TrainerMain> LoadTrainer(char** argv) {
  CAIRN_ASSIGN_OR_RETURN(const LinkedPyTorch torch, LinkedPyTorch::Read());
  CAIRN_RETURN_IF_ERROR(torch.CheckUnchanged());
  CAIRN_RETURN_IF_ERROR(PreferLibrariesOf(torch, argv));
  // OpenMP reads this when it is loaded. By default an idle thread spins for milliseconds, which
  // makes a training up to ten times as slow when something else runs on its cores.
  if (EnvironmentVariable("OMP_WAIT_POLICY").empty())
    setenv("GOMP_SPINCOUNT", "2000", /*replace=*/0);
  const fs::path path = LibraryFolder() / "libcairn_trainer.so";
  void* trainer = dlopen(path.c_str(), RTLD_LAZY | RTLD_GLOBAL);
  void* entry = trainer == nullptr ? nullptr : dlsym(trainer, "cairn_trainer_main");
  if (entry != nullptr) return reinterpret_cast<TrainerMain>(entry);
  const std::string cause = dlerror();
  return absl::FailedPreconditionError(absl::StrCat(
      "cairn's trainer cannot be loaded with PyTorch ", torch.version, " in ",
      torch.folder.native(), " (", cause, "); ",
      torch.is_users ? "make sure that it can be imported, and then " : "", torch.Remedy()));
}

// The worker shows an `error` event as the job's cause of failure.
void ReportFailure(const std::string& message) {
  std::fprintf(stderr, "error: %s\n", message.c_str());
  const fs::path path = EnvironmentVariable("CAIRN_EVENTS");
  const absl::StatusOr<Descriptor> events = OpenFile(path, O_WRONLY | O_CREAT | O_APPEND);
  if (!events.ok()) return;
  const nlohmann::json event = {{"event", "error"}, {"message", message}};
  const std::string line = event.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  WriteAll(*events, line + "\n", path).IgnoreError();
}

}  // namespace
}  // namespace cairn

int main(int argc, char** argv) {
  const absl::StatusOr<cairn::TrainerMain> trainer = cairn::LoadTrainer(argv);
  if (trainer.ok()) return (*trainer)(argc, argv);
  cairn::ReportFailure(std::string(trainer.status().message()));
  return 1;
}
