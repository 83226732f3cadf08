#include "worker/agent/common/hooks_library.h"

#include <fcntl.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "worker/agent/hooks/protocol.h"

namespace cairn::worker {
namespace {

// LD_PRELOAD has no way to escape a space or a colon, so such a path is reached by a descriptor.
std::string PreloadablePath() {
  std::string path = HooksFolder() / hooks::kLibraryName;
  if (path.find_first_of(" :") == std::string::npos) return path;
  return absl::StrCat("/proc/", getpid(), "/fd/", open(path.c_str(), O_RDONLY | O_CLOEXEC));
}

}  // namespace

fs::path HooksFolder() {
  static const fs::path& folder = *new fs::path(ProgramFolder().parent_path() / "lib/cairn");
  return folder;
}

absl::Status CheckHooks() {
  const fs::path path = HooksFolder() / hooks::kLibraryName;
  if (access(path.c_str(), R_OK) == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(path.native(), " is missing; build or install cairn whole"));
}

std::string WithHooks(const std::string& others) {
  static const std::string& library = *new std::string(PreloadablePath());
  if (others.ends_with(library)) return others;  // The worker is itself part of a job.
  return others.empty() ? library : absl::StrCat(others, ":", library);
}

}  // namespace cairn::worker
