// The files inputs/EXPERIMENT.json, each of which has the HeldInputs of one experiment.
#include <unistd.h>

#include "base/status.h"
#include "server/service/store/store.h"

namespace cairn::server {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(HeldInputs, paths, attempts, results)

namespace {

constexpr int kHeldInputsFormat = 1;

fs::path HeldInputsFolder(const Workspace& workspace) { return workspace.root() / "inputs"; }

fs::path HeldInputsFile(const Workspace& workspace, const std::string& experiment) {
  return HeldInputsFolder(workspace) / (experiment + ".json");
}

}  // namespace

absl::StatusOr<std::set<std::string>> Store::ExperimentsWithHeldInputs() const {
  std::set<std::string> experiments;
  std::error_code error;
  for (fs::directory_iterator entry(HeldInputsFolder(workspace_), error), end;
       !error && entry != end; entry.increment(error)) {
    if (entry->path().extension() == ".json") experiments.insert(entry->path().stem());
  }
  if (!error || error == std::errc::no_such_file_or_directory) return experiments;
  return FileError(error.value(), "list", HeldInputsFolder(workspace_));
}

absl::StatusOr<HeldInputs> Store::ReadHeldInputs(const std::string& experiment) const {
  const fs::path path = HeldInputsFile(workspace_, experiment);
  const absl::StatusOr<std::string> text = ReadFile(path);
  if (absl::IsNotFound(text.status())) return HeldInputs();
  CAIRN_RETURN_IF_ERROR(text.status());
  try {
    const nlohmann::json file = nlohmann::json::parse(*text);
    if (file.at("format") == kHeldInputsFormat) return file.get<HeldInputs>();
  } catch (const nlohmann::json::exception&) {  // NOLINT(bugprone-empty-catch): reported below.
  }
  return absl::FailedPreconditionError(absl::StrCat(
      path.native(), " is damaged or from a newer cairn; submit or forget that experiment"));
}

absl::StatusOr<HeldInputs> Store::ReadAllHeldInputs() const {
  CAIRN_ASSIGN_OR_RETURN(const std::set<std::string> experiments, ExperimentsWithHeldInputs());
  HeldInputs all;
  for (const std::string& experiment : experiments) {
    CAIRN_ASSIGN_OR_RETURN(const HeldInputs held, ReadHeldInputs(experiment));
    all.Add(held);
  }
  return all;
}

absl::Status Store::WriteHeldInputs(const std::string& experiment, const HeldInputs& held) const {
  const fs::path path = HeldInputsFile(workspace_, experiment);
  const absl::StatusOr<HeldInputs> there = ReadHeldInputs(experiment);
  if (there.ok() && *there == held && access(path.c_str(), F_OK) == 0) return absl::OkStatus();
  nlohmann::json file = held;
  file["format"] = kHeldInputsFormat;
  CAIRN_RETURN_IF_ERROR(disk_.MakeFolders(path.parent_path()));
  return disk_.WriteFileAtomically(
      path, file.dump(1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
}

void Store::ReleaseInputs(const std::string& experiment) const {
  disk_.RemoveAll(HeldInputsFile(workspace_, experiment)).IgnoreError();
}

}  // namespace cairn::server
