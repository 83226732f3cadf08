#include "worker/agent/environment/check.h"

#include <unistd.h>

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "worker/agent/common/ending.h"

namespace cairn::worker {
namespace {

// As in "numpy went from 1.26 to 2.0". Empty if all of `before` is as it was.
std::string FindReplaced(const Packages& before, const Packages& now) {
  for (const auto& [name, version] : before) {
    const auto found = now.find(name);
    if (found == now.end()) return name + " was removed";
    if (found->second != version)
      return absl::StrCat(name, " went from ", version, " to ", found->second);
  }
  return "";
}

// A package that is added while the job runs is no reason to fail it, since its program has started
// without that package.
std::optional<v1::Ending> CheckNothingReplaced(const std::string& path, const Installed& first) {
  const absl::StatusOr<Installed> now = Installed::In(path);
  if (!now.ok() && !absl::IsInvalidArgument(now.status()))
    return MakeEnding(v1::OUTCOME_WORKER_LOST, now.status().message());
  std::string change = now.ok() ? FindReplaced(first.packages, now->packages) : "it is gone";
  if (change.empty()) change = FindReplaced(first.conda_packages, now->conda_packages);
  if (change.empty()) return std::nullopt;
  return MakeEnding(v1::OUTCOME_INPUT_CHANGED,
                    absl::StrCat("the environment ", path, " was changed while the job ran (",
                                 change, "); put it back, or submit again"));
}

}  // namespace

std::optional<v1::Ending> CheckEnvironment(const v1::EnvironmentCheck& environment,
                                           std::optional<Installed>& first) {
  if (environment.type() == kImageType) return std::nullopt;
  const std::string& path = environment.path();
  if (first) return environment.has_id() ? std::nullopt : CheckNothingReplaced(path, *first);
  absl::StatusOr<Installed> now = Installed::In(path);
  if (!now.ok()) {
    return MakeEnding(v1::OUTCOME_LAUNCH_FAILED,
                      absl::StrCat("environment: ", now.status().message()));
  }
  if (!environment.has_id() && now->digest != environment.digest()) {
    return MakeEnding(v1::OUTCOME_INPUT_CHANGED,
                      absl::StrCat("the environment ", path,
                                   " has changed since it was submitted, or holds other packages "
                                   "on this machine; put it back, or submit again"));
  }
  // If the environment's Python cannot be run here, the job would silently get the next one on
  // PATH.
  const fs::path python = fs::path(path) / "bin/python3";
  if (now->python_version.starts_with("3.") && access(python.c_str(), X_OK) != 0) {
    return MakeEnding(v1::OUTCOME_LAUNCH_FAILED,
                      absl::StrCat(FileError(errno, "run", python).message(),
                                   "; make the environment from a Python that all workers have"));
  }
  first = *std::move(now);
  return std::nullopt;
}

}  // namespace cairn::worker
