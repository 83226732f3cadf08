#include "worker/agent/hooks/steps.h"

#include <cerrno>
#include <cstdlib>

#include "worker/agent/hooks/protocol.h"
#include "worker/agent/hooks/system.h"

namespace cairn::hooks {

void MarkStep() {
  // A site that wraps srun in a script gives the program a name such as srun.real.
  if (!std::string_view(program_invocation_short_name).starts_with("srun")) return;
  const char* path = std::getenv(kStepMarkVariable);
  if (path == nullptr) return;
  const KeepErrno keep;
  Close(OpenAt(AT_FDCWD, path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
}

}  // namespace cairn::hooks
