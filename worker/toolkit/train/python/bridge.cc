#include "worker/toolkit/train/python/bridge.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <unistd.h>

#include "absl/strings/str_format.h"
#include "base/environment.h"
#include "base/status.h"
#include "storage/files/process.h"
#include "storage/files/python.h"
#include "storage/files/pytorch.h"

namespace cairn::train {
namespace {

constexpr char kBridgeOperator[] = "cairn_python::call";
// Compares a Python's PyTorch with the trainer's by its version.py, since an import would take
// seconds.
constexpr char kCompareVersion[] =
    "import sys, pathlib; sys.path[:] = filter(None, sys.path); from importlib.util import "
    "find_spec; found = find_spec('torch'); sys.exit(not found or not found.origin or "
    "pathlib.Path(found.origin).with_name('version.py').read_text() != sys.argv[1])";

std::string& JobFile() {
  static auto* const path = new std::string;
  return *path;
}

// Python and the trainer share their tensors, so they must share one build of PyTorch.
absl::StatusOr<std::string> PythonWith(const LinkedPyTorch& torch) {
  std::string users = PythonForPyTorch();
  if (users == torch.python) return users;
  const pid_t child = Spawn({users, "-c", kCompareVersion, torch.version_file}, {});
  if (child > 0 && AwaitChild(child) == 0) return users;
  const std::string problem =
      absl::StrCat(users, " does not have the trainer's PyTorch ", torch.version);
  constexpr char kRemedy[] = "install cairn with `./dev install PREFIX --python PYTHON`";
  // Another Python must not stand in for that of the job's environment, which counts in its id.
  if (torch.python.empty() || !EnvironmentVariable("CAIRN_RUNS_IN").empty())
    return Invalid("this job runs Python code of yours, but ", problem, "; ", kRemedy);
  absl::PrintF("%s, so %s runs your code; if that lacks a package, %s\n", problem,
               torch.python.native(), kRemedy);
  return torch.python.native();
}

PythonObject::Reply Request(const nlohmann::json& request, const std::vector<at::Tensor>& tensors) {
  static const c10::OperatorHandle call =
      c10::Dispatcher::singleton().findSchemaOrThrow(kBridgeOperator, "");
  c10::Stack stack = {request.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace),
                      tensors};
  call.callBoxed(stack);
  nlohmann::json reply = nlohmann::json::parse(stack[0].toStringRef());
  TORCH_CHECK_WITH(OutOfMemoryError, !reply.contains("out_of_memory"), reply["error"]);
  if (reply.contains("error")) throw std::runtime_error(reply["error"].get<std::string>());
  return {std::move(reply["result"]), stack[1].toTensorVector()};
}

}  // namespace

void RememberJobFile(std::string path) { JobFile() = std::move(path); }

absl::Status EnterPython() {
  if (c10::Dispatcher::singleton().findSchema({kBridgeOperator, ""})) return absl::OkStatus();
  CAIRN_ASSIGN_OR_RETURN(const LinkedPyTorch torch, LinkedPyTorch::Read());
  std::vector<std::string> command = PythonCommand("cairn._live.host");
  CAIRN_ASSIGN_OR_RETURN(command[0], PythonWith(torch));
  command.insert(command.end(), {LibraryFolder() / "libcairn_trainer.so", JobFile()});
  // For the same reason as in worker/toolkit/launcher/main.cc.
  if (std::string path = EnvironmentVariable("LD_LIBRARY_PATH"); !path.empty()) {
    for (const fs::path& folder : torch.library_folders) path.insert(0, folder.native() + ":");
    setenv("LD_LIBRARY_PATH", path.c_str(), /*replace=*/1);
  }
  setenv("PYTHONUNBUFFERED", "1", /*replace=*/1);
  // Inputs and code count by their content, which byte code written into it would change.
  setenv("PYTHONDONTWRITEBYTECODE", "1", /*replace=*/1);
  // A module may make its layers, or sum its losses, in the order of a set of strings. With a fixed
  // seed for hashes, that order is the same in every process.
  setenv("PYTHONHASHSEED", "0", /*replace=*/1);
  std::fflush(nullptr);
  execvp(command[0].c_str(), WordPointers(command).data());
  return FileError(errno, "run", command[0]);
}

PythonObject::PythonObject(const char* type, const nlohmann::json& arguments,
                           const std::vector<at::Tensor>& tensors)
    : place_(Request({{"new", type}, {"with", arguments}}, tensors).result) {}

PythonObject::Reply PythonObject::Call(const char* method, const nlohmann::json& arguments,
                                       const std::vector<at::Tensor>& tensors) const {
  return Request({{"object", place_}, {"method", method}, {"with", arguments}}, tensors);
}

}  // namespace cairn::train
