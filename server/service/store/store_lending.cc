// Lends finished results to colleagues (docs/running/clusters.md) while the workspace stays closed.
// The shared folder is laid out like a workspace, but has only what a borrower needs: outputs,
// events, and provenance without the parameters. The link `shared` in the workspace leads to it.
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"
#include "server/service/store/store.h"
#include "storage/files/random_hex.h"

namespace cairn::server {
namespace {

// The shared folder's own mode says who may enter, so all that is in it is readable.
constexpr mode_t kOpenFolder = 0755;
constexpr mode_t kReadableByAll = 0444;

fs::path SharingLink(const Workspace& workspace) { return workspace.root() / "shared"; }

fs::path SharedFolder(const Workspace& workspace) {
  std::error_code not_shared;
  return fs::read_symlink(SharingLink(workspace), not_shared);
}

bool LiesIn(const fs::path& path, const fs::path& folder) {
  return (path.native() + "/").starts_with(folder.native() + "/");
}

// Never makes the shared folder itself, which would then be open to all.
absl::Status MakeOpenFolders(Disk& disk, const fs::path& existing, const fs::path& inner) {
  fs::path folder = existing;
  for (const fs::path& name : inner) {
    folder /= name;
    if (const int error = disk.MakeFolder(folder, kOpenFolder); error != 0 && error != EEXIST) {
      return FileError(error, "create", folder);
    }
    disk.SetMode(folder, kOpenFolder);
  }
  return absl::OkStatus();
}

// Fills one job's folder under a temporary name. Add fails with kPermissionDenied if the job has
// made one of its files less readable than `usual`, the mode that its files get when it sets none.
class LoanBuilder {
 public:
  LoanBuilder(const Store& store, Disk& disk, fs::path draft, mode_t usual)
      : disk_(disk), draft_(std::move(draft)), usual_(usual) {
    std::error_code ignored;
    store_ = fs::canonical(store.location(), ignored);
  }

  absl::Status Add(const fs::path& from, const fs::path& inner) {
    const absl::StatusOr<Listing> listing = Listing::Of(from);
    if (absl::IsNotFound(listing.status())) return absl::OkStatus();  // The borrower will notice.
    CAIRN_RETURN_IF_ERROR(listing.status());
    std::vector<fs::path> links;
    for (const Listing::Entry& entry : listing->entries()) {
      const auto is_behind = [&](const fs::path& link) { return LiesIn(entry.path, link); };
      if (std::ranges::any_of(links, is_behind)) continue;
      const bool is_folder = S_ISDIR(entry.status.st_mode);
      const std::string name = entry.name.substr(0, entry.name.size() - (is_folder ? 1 : 0));
      const fs::path to = name.empty() ? inner : inner / name;
      CAIRN_RETURN_IF_ERROR(MakeOpenFolders(disk_, draft_, to.parent_path()));
      if (const fs::path target = TargetToKeep(entry); !target.empty()) {
        // It is there already if two outputs overlap.
        if (const int error = disk_.Symlink(target, draft_ / to); error != 0 && error != EEXIST) {
          return FileError(error, "create", draft_ / to);
        }
        if (is_folder) links.push_back(entry.path);
      } else {
        CAIRN_RETURN_IF_ERROR(Place(entry, to));
      }
    }
    return absl::OkStatus();
  }

 private:
  // A link to anything but an output stays a link, so that its target's own mode decides.
  fs::path TargetToKeep(const Listing::Entry& entry) const {
    std::error_code error;
    if (S_ISLNK(entry.status.st_mode)) return fs::read_symlink(entry.path, error);
    if (!entry.through_link) return {};
    fs::path target = fs::canonical(entry.path, error);
    return LiesIn(target, store_) && !LiesIn(target, store_ / Store::kCodeFolder) ? fs::path()
                                                                                  : target;
  }

  absl::Status Place(const Listing::Entry& entry, const fs::path& inner) const {
    const mode_t mode = entry.status.st_mode;
    if ((usual_ & ~mode & kReadableByAll) != 0) {
      return absl::PermissionDeniedError(absl::StrCat(entry.path.native(), " is private"));
    }
    if (S_ISDIR(mode)) return MakeOpenFolders(disk_, draft_, inner);
    const fs::path to = draft_ / inner;
    if (!S_ISREG(mode) || access(to.c_str(), F_OK) == 0) return absl::OkStatus();
    // A hard link shares its mode with the original, which may be a file of the user's.
    const bool fits = (mode & kReadableByAll) == kReadableByAll && (mode & 0022) == 0;
    if (fits && disk_.HardLink(entry.path, to) == 0) return absl::OkStatus();
    CAIRN_RETURN_IF_ERROR(disk_.Copy(entry.path, to));
    disk_.SetMode(to, (mode & S_IXUSR) != 0 ? 0555 : kReadableByAll);
    return absl::OkStatus();
  }

  Disk& disk_;
  const fs::path draft_;
  const mode_t usual_;
  fs::path store_;
};

// Returns whether the job is lent now.
absl::StatusOr<bool> Lend(const Store& store, Disk& disk, const fs::path& shared,
                          const std::string& id) {
  const fs::path job = AttemptPaths::JobFolder(id);
  const fs::path target = Workspace(shared).store() / job;
  absl::StatusOr<Provenance> record = store.ReadProvenance(id);
  if (!record.ok() || record->finished.empty()) {
    CAIRN_RETURN_IF_ERROR(disk.RemoveAll(target));
    return false;
  }
  // A parameter may be a secret, and whoever asks for this id has the same ones anyway.
  record->params = nullptr;
  record->canonical_form.clear();
  record->inputs.clear();
  record->names.clear();
  const std::string text = record->Serialize();
  if (ReadFile(target / kProvenanceName).value_or("") == text) return true;
  CAIRN_RETURN_IF_ERROR(disk.RemoveAll(target));

  const fs::path inner = "store" / job.parent_path() / (".partial-" + RandomHex(6));
  const fs::path draft = shared / inner;
  CAIRN_RETURN_IF_ERROR(MakeOpenFolders(disk, shared, inner));
  const absl::Cleanup tidy = [&] { disk.RemoveAll(draft).IgnoreError(); };
  // The job file was written under the same umask as the outputs.
  struct stat usual = {.st_mode = kReadableByAll};
  stat(store.PathOf(AttemptPaths(id, record->result_attempt).job_file()).c_str(), &usual);
  LoanBuilder loan(store, disk, draft, usual.st_mode);
  for (const db::Output& output : record->outputs) {
    const fs::path path = output.path;
    if (path.empty() || output.removed) continue;
    CAIRN_RETURN_IF_ERROR(loan.Add(store.PathOf(path), path.lexically_relative(job)));
  }
  // An attempt after the last success may have published checkpoints, so its curves are lent too.
  for (uint32_t number = 1; number <= record->last_attempt; ++number) {
    const fs::path events = AttemptPaths(id, number).events();
    CAIRN_RETURN_IF_ERROR(loan.Add(store.PathOf(events), events.filename()));
  }
  CAIRN_RETURN_IF_ERROR(disk.WriteFile(draft / kProvenanceName, text));
  disk.SetMode(draft / kProvenanceName, kReadableByAll);
  // The server and `cairn share` may lend the same job at once, and then one of them comes second.
  if (const int error = disk.Rename(draft, target); error != 0 && error != ENOTEMPTY) {
    return FileError(error, "create", target);
  }
  return true;
}

absl::StatusOr<LentJobs> LendAll(const Store& store, Disk& disk, const fs::path& shared) {
  LentJobs jobs;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(store.location(), error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry.depth() == 0) continue;
    entry.disable_recursion_pending();
    const std::string id = entry->path().filename();
    if (entry->path() != store.JobFolder(id)) continue;
    const absl::StatusOr<bool> lent = Lend(store, disk, shared, id);
    if (!lent.ok() && !absl::IsPermissionDenied(lent.status())) return lent.status();
    jobs.lent += lent.value_or(false) ? 1 : 0;
    jobs.withheld += lent.ok() ? 0 : 1;
  }
  if (error) return FileError(error.value(), "list", store.location());
  return jobs;
}

}  // namespace

absl::StatusOr<LentJobs> Store::StartSharing(const fs::path& folder,
                                             std::optional<gid_t> group) const {
  CAIRN_RETURN_IF_ERROR(workspace_.Create());
  std::error_code error;
  fs::path shared = fs::weakly_canonical(fs::absolute(folder, error), error);
  if (error) return FileError(error.value(), "read", folder);
  if (!shared.has_filename()) shared = shared.parent_path();
  if (LiesIn(shared, workspace_.root())) {
    return Invalid(shared.native(),
                   " is in the workspace, which others cannot enter; name a "
                   "folder elsewhere");
  }
  const fs::path earlier = SharedFolder(workspace_);
  if (!earlier.empty() && earlier != shared) {
    return Invalid("results are already shared in ", earlier.native(),
                   "; `cairn share --stop` ends that");
  }
  if (earlier.empty() && fs::exists(shared, error) && !fs::is_empty(shared, error)) {
    return Invalid(shared.native(), " is not empty; name a new folder");
  }
  CAIRN_RETURN_IF_ERROR(disk_.MakeFolders(shared));
  int failure = group ? disk_.SetGroup(shared, *group) : 0;
  if (failure == 0) failure = disk_.SetMode(shared, group ? 0750 : kOpenFolder);
  if (failure != 0) return FileError(failure, "set the group and mode of", shared);
  // The link comes before anything in the folder, so that after a failure a second try is not
  // refused.
  if (earlier.empty()) failure = disk_.Symlink(shared, SharingLink(workspace_));
  if (failure != 0) return FileError(failure, "create", SharingLink(workspace_));
  CAIRN_RETURN_IF_ERROR(MakeOpenFolders(disk_, shared, "store"));
  return LendAll(*this, disk_, shared);
}

absl::Status Store::StopSharing() const {
  CAIRN_RETURN_IF_ERROR(workspace_.CheckIsOurs());
  const fs::path shared = SharedFolder(workspace_);
  if (shared.empty()) return absl::OkStatus();
  disk_.SetMode(shared, 0700);  // This keeps others out even if the rest fails.
  CAIRN_RETURN_IF_ERROR(disk_.RemoveAll(SharingLink(workspace_)));
  CAIRN_RETURN_IF_ERROR(disk_.RemoveAll(Workspace(shared).store()));
  disk_.RemoveEmptyFolder(shared);
  return absl::OkStatus();
}

fs::path Store::LentFolder(std::string_view id) const {
  const fs::path shared = SharedFolder(workspace_);
  return shared.empty() ? shared : Workspace(shared).store() / AttemptPaths::JobFolder(id);
}

void Store::UpdateLoan(const std::string& id) const {
  const fs::path shared = SharedFolder(workspace_);
  if (shared.empty()) return;
  if (const absl::Status status = Lend(*this, disk_, shared, id).status(); !status.ok()) {
    spdlog::warn("job {} is not shared: {}", id.substr(0, 12), status.message());
  }
}

}  // namespace cairn::server
