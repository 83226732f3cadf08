// Copies one job's result from a colleague's store into ours.
#include <algorithm>
#include <map>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"
#include "server/service/store/attempt_names.h"
#include "server/service/store/store.h"

namespace cairn::server {
namespace {

std::vector<fs::path> Children(const fs::path& folder) {
  std::vector<fs::path> children;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    children.push_back(entry->path());
  }
  return children;
}

// Gathers the copies in a hidden folder inside the job's, and moves them out once all are there. We
// may have attempts of our own, so `shift_` is added to the number of each of the colleague's.
class Transfer {
 public:
  Transfer(const Store& from, const Store& to, Disk& disk, const std::string& id,
           uint32_t last_attempt)
      : lender_(from),
        disk_(disk),
        id_(id),
        folder_(AttemptPaths::JobFolder(id)),
        source_(from.JobFolder(id)),
        target_(to.JobFolder(id)),
        staging_(target_ / ".borrowing"),
        shift_(last_attempt) {
    for (const fs::path& child : Children(target_)) {
      shift_ = std::max(shift_, SplitAttempt(child.filename().native()).first);
    }
  }

  absl::Status Run(const core::StoredResult& theirs) {
    const absl::Cleanup tidy = [&] { disk_.RemoveAll(staging_).IgnoreError(); };
    CAIRN_RETURN_IF_ERROR(disk_.RemoveAll(staging_));
    CAIRN_RETURN_IF_ERROR(disk_.MakeFolders(staging_));
    absl::StatusOr<Provenance> record = lender_.ReadProvenance(id_);
    if (!record.ok() || record->result_attempt != theirs.result_attempt) {
      return absl::AbortedError("it was made again meanwhile");
    }
    record->outputs = theirs.outputs;
    for (db::Output& output : record->outputs) {
      if (output.name.empty() || output.name.find('/') != std::string::npos ||
          output.attempt > theirs.last_attempt) {
        return Damaged();
      }
      output.attempt += shift_;
      if (!output.path.empty()) CAIRN_RETURN_IF_ERROR(CopyOutput(output, theirs.last_attempt));
    }
    CopyLogsAndEvents(theirs.last_attempt);
    for (Provenance::Attempt& attempt : record->attempts) {
      attempt.number += shift_;
      if (attempt.workspace.empty()) attempt.workspace = lender_.workspace().root().native();
    }
    record->last_attempt = shift_ + theirs.last_attempt;
    record->result_attempt = shift_ + theirs.result_attempt;
    // Our own attempts had no part in this result, so their points must stay out of its curves.
    record->discarded_through = shift_ + theirs.discarded_through;
    return Publish(*record);
  }

 private:
  absl::Status Damaged() const { return absl::DataLossError("its provenance.json is damaged"); }

  std::string Renumbered(uint32_t number, const std::string& rest) const {
    return absl::StrCat("attempt-", shift_ + number, rest);
  }

  // Copies the output's files, and makes `output` describe the copy.
  absl::Status CopyOutput(db::Output& output, uint32_t last_attempt) {
    const fs::path inner = fs::path(output.path).lexically_normal().lexically_relative(folder_);
    const std::string first = inner.empty() ? "" : inner.begin()->native();
    const auto [number, rest] = SplitAttempt(first);
    if (number == 0 || number > last_attempt) return Damaged();
    const fs::path renumbered = Renumbered(number, rest) + inner.native().substr(first.size());
    CAIRN_ASSIGN_OR_RETURN(const Listing theirs, Listing::Of(source_ / inner));
    for (const Listing::Entry& file : theirs.entries()) {
      CAIRN_RETURN_IF_ERROR(CopyEntry(file, file.name.empty() || file.name == "/"
                                                ? staging_ / renumbered
                                                : staging_ / renumbered / file.name));
    }
    CAIRN_ASSIGN_OR_RETURN(const Listing ours, Listing::Of(staging_ / renumbered));
    CAIRN_ASSIGN_OR_RETURN(const std::string digest, ours.Digest());
    if (digest != output.digest) {
      return absl::DataLossError(absl::StrCat("its output ", output.name, " has been altered"));
    }
    CAIRN_RETURN_IF_ERROR(disk_.Seal(ours));
    output.path = (folder_ / renumbered).native();
    output.stamp = ours.OutputStamp();
    return absl::OkStatus();
  }

  // It never makes a hard link to the colleague's file, which they could still change. But files
  // that are hard links to each other there become such here too, so that the copy takes no more
  // room.
  absl::Status CopyEntry(const Listing::Entry& file, const fs::path& to) {
    const mode_t mode = file.status.st_mode;
    std::error_code error;
    if (S_ISDIR(mode)) return disk_.MakeFolders(to);
    if (fs::exists(fs::symlink_status(to, error))) return absl::OkStatus();  // Outputs overlap.
    CAIRN_RETURN_IF_ERROR(disk_.MakeFolders(to.parent_path()));
    if (S_ISLNK(mode)) return disk_.CopySymlink(file.path, to);
    const auto [copy, is_new] = copies_.try_emplace({file.status.st_dev, file.status.st_ino}, to);
    CAIRN_RETURN_IF_ERROR(is_new ? disk_.Copy(file.path, to) : disk_.LinkOrCopy(copy->second, to));
    disk_.SetMode(to, (mode & 0555) | S_IRUSR);
    return absl::OkStatus();
  }

  // The result is of use without these, so one that cannot be copied is passed over.
  void CopyLogsAndEvents(uint32_t last_attempt) {
    for (const fs::path& child : Children(source_)) {
      const auto [number, rest] = SplitAttempt(child.filename().native());
      std::error_code ignored;
      if (number == 0 || number > last_attempt || !fs::is_regular_file(child, ignored)) continue;
      disk_.Copy(child, staging_ / Renumbered(number, rest)).IgnoreError();
    }
  }

  // The provenance goes last, so a crash leaves only folders, whose numbers later attempts skip.
  absl::Status Publish(const Provenance& record) const {
    std::error_code error;
    for (fs::recursive_directory_iterator entry(staging_, error), end; !error && entry != end;
         entry.increment(error)) {
      if (fs::is_directory(entry->symlink_status(error))) {
        CAIRN_RETURN_IF_ERROR(disk_.Sync(entry->path()));
      }
    }
    const std::vector<fs::path> children = Children(staging_);
    for (const fs::path& child : children) {
      if (!fs::exists(target_ / child.filename(), error)) continue;
      return absl::AbortedError("it has started here meanwhile");
    }
    for (const fs::path& child : children) {
      if (const int failure = disk_.Rename(child, target_ / child.filename())) {
        return FileError(failure, "move", child);
      }
    }
    CAIRN_RETURN_IF_ERROR(disk_.Sync(target_.parent_path()));
    CAIRN_RETURN_IF_ERROR(disk_.Sync(target_.parent_path().parent_path()));
    return disk_.WriteFileAtomically(target_ / kProvenanceName, record.Serialize());
  }

  const Store& lender_;
  Disk& disk_;
  const std::string id_;
  const fs::path folder_;  // The job's folder, from either store.
  const fs::path source_;
  const fs::path target_;
  const fs::path staging_;
  uint32_t shift_;
  std::map<std::pair<dev_t, ino_t>, fs::path> copies_;  // By the colleague's file.
};

}  // namespace

absl::Status Store::CopyResultFrom(const Store& lender, const std::string& id,
                                   uint32_t last_attempt, const core::StoredResult& theirs) const {
  return Transfer(lender, *this, disk_, id, last_attempt).Run(theirs);
}

}  // namespace cairn::server
