// The folders under results/, through which people find a finished job's outputs by its name.
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "base/text.h"
#include "proto/spec/job/recipe.h"
#include "server/service/store/store.h"
#include "storage/files/digest.h"

namespace cairn::server {
namespace {

// The link is relative, so that it still works when the workspace is moved.
absl::Status LinkIntoStore(Disk& disk, const fs::path& from_store, const fs::path& link) {
  const int error = disk.Symlink("../../../store" / from_store, link);
  return error == 0 ? absl::OkStatus() : FileError(error, "create", link);
}

absl::Status WriteValue(Disk& disk, const db::Output& output, const fs::path& file) {
  const auto value = nlohmann::json::parse(output.json, nullptr, /*allow_exceptions=*/false);
  absl::Status written =
      disk.WriteFile(file, (value.is_string() ? value.get<std::string>() : output.json) + "\n");
  if (written.ok()) {
    disk.SetMode(file, 0444);
  } else {
    disk.Unlink(file);  // The first digits of a number would pass for the number.
  }
  return written;
}

// Removes what cairn has put there, which is links and read-only files. The user's own files stay.
void ClearResultFolder(Disk& disk, const fs::path& folder) {
  std::error_code error;
  if (!fs::is_directory(fs::symlink_status(folder, error))) return;  // It may be a user's link.
  disk.Unlink(folder / kProvenanceName);
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const auto mode = entry->symlink_status(error);
    if (fs::is_symlink(mode) || (mode.permissions() & fs::perms::owner_write) == fs::perms::none) {
      disk.Unlink(entry->path());
    }
  }
  disk.RemoveEmptyFolder(folder);
}

void ClearUnlessHeld(Disk& disk, const absl::StatusOr<HeldInputs>& held, const fs::path& folder) {
  if (held.ok() && !held->results.contains(folder.parent_path().filename() / folder.filename())) {
    ClearResultFolder(disk, folder);
  }
}

}  // namespace

std::string Store::ResultFolderName(const std::string& job_name) {
  constexpr size_t kLongestFileName = 255;
  std::string file_name = absl::StrReplaceAll(job_name, {{"%", "%25"}, {"/", "%2F"}});
  if (file_name.size() <= kLongestFileName) return file_name;
  return absl::StrCat(ToValidUtf8(file_name.substr(0, 220)), "~", DigestOf(job_name).substr(0, 16));
}

absl::Status Store::ShowResult(const std::string& experiment, const std::string& job_name,
                               std::string_view id,
                               const std::vector<const db::Output*>& outputs) const {
  const fs::path folder = ResultsOf(experiment) / ResultFolderName(job_name);
  // The folder is usually new, and then this one system call is enough.
  if (disk_.MakeFolder(folder, 0777) != 0) {
    ClearResultFolder(disk_, folder);
    CAIRN_RETURN_IF_ERROR(disk_.MakeFolders(folder));
  }
  for (const db::Output* output : outputs) {
    const fs::path path = folder / spec::NameWithoutLength(output->name);
    CAIRN_RETURN_IF_ERROR(output->path.empty() ? WriteValue(disk_, *output, path)
                                               : LinkIntoStore(disk_, output->path, path));
  }
  return LinkIntoStore(disk_, AttemptPaths::JobFolder(id) / kProvenanceName,
                       folder / kProvenanceName);
}

void Store::HideResult(const std::string& experiment, const std::string& job_name) const {
  ClearResultFolder(disk_, ResultsOf(experiment) / ResultFolderName(job_name));
}

void Store::RemoveResults(const std::string& experiment,
                          const std::vector<std::string>& job_names) const {
  const absl::StatusOr<HeldInputs> held = ReadAllHeldInputs();
  for (const std::string& name : job_names) {
    ClearUnlessHeld(disk_, held, ResultsOf(experiment) / ResultFolderName(name));
  }
}

void Store::RemoveResults(const std::string& experiment) const {
  const fs::path folder = ResultsOf(experiment);
  std::error_code error;
  if (!fs::exists(folder, error)) return;
  const absl::StatusOr<HeldInputs> held = ReadAllHeldInputs();
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    ClearUnlessHeld(disk_, held, entry->path());
  }
  disk_.RemoveEmptyFolder(folder);
}

}  // namespace cairn::server
