#include "worker/agent/results/outputs.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>

#include "base/status.h"
#include "proto/spec/names.h"
#include "storage/files/content.h"
#include "storage/files/digest.h"
#include "worker/agent/common/assignment.h"

namespace cairn::worker {

OutputKeeper::OutputKeeper(fs::path store, const v1::Assignment& job)
    : store_(std::move(store)),
      paths_(job.key().job_id(), job.key().number()),
      may_share_(MayShareFiles(job)) {}

absl::StatusOr<fs::path> OutputKeeper::Inside(const std::string& path) const {
  const std::string work = (store_ / paths_.work()).native() + "/";
  const std::string relative = path.starts_with(work) ? path.substr(work.size()) : path;
  CAIRN_RETURN_IF_ERROR(spec::CheckInnerPath(relative));
  const fs::path normal = fs::path(relative).lexically_normal();
  if (normal == ".") return fs::path();
  return normal.has_filename() ? normal : normal.parent_path();
}

absl::Status OutputKeeper::SyncAncestors() {
  for (fs::path folder = paths_.work(); !ancestors_synced_; ancestors_synced_ = folder.empty()) {
    folder = folder.parent_path();
    CAIRN_RETURN_IF_ERROR(Sync(store_ / folder));
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Output> OutputKeeper::Seal(const std::string& name, const fs::path& stored) {
  CAIRN_ASSIGN_OR_RETURN(const Listing listing, Listing::Of(store_ / stored));
  CAIRN_RETURN_IF_ERROR(listing.Seal());
  // A synced file is still lost in a crash unless the folders that lead to it are synced too.
  CAIRN_RETURN_IF_ERROR(SyncAncestors());
  const fs::path top = AttemptPaths::IsKept(stored) ? paths_.work().parent_path() : paths_.work();
  for (fs::path folder = stored; folder != top;) {
    folder = folder.parent_path();
    CAIRN_RETURN_IF_ERROR(Sync(store_ / folder));
  }
  v1::Output output;
  CAIRN_ASSIGN_OR_RETURN(*output.mutable_digest(), listing.Digest());
  output.set_name(name);
  output.set_path(stored.native());
  output.set_stamp(listing.OutputStamp());
  output.set_size_bytes(listing.size_bytes());
  output.set_is_folder(listing.is_folder());
  return output;
}

absl::StatusOr<v1::Output> OutputKeeper::Collect(const std::string& name, const std::string& path) {
  CAIRN_ASSIGN_OR_RETURN(const fs::path inner, Inside(path));
  return Seal(name, inner.empty() ? paths_.work() : paths_.work() / inner);
}

fs::path OutputKeeper::NextKeptFolder() { return paths_.kept() / absl::StrCat(++kept_count_); }

absl::StatusOr<v1::Output> OutputKeeper::Publish(const std::string& name, const std::string& path,
                                                 const timespec& asked) {
  if (may_share_) return Collect(name, path);
  CAIRN_ASSIGN_OR_RETURN(const fs::path inner, Inside(path));
  if (inner.empty())
    return Invalid("the whole working folder cannot be published while the job runs");
  const fs::path kept = NextKeptFolder() / inner;
  CAIRN_RETURN_IF_ERROR(Copy(store_ / paths_.work() / inner, store_ / kept));
  // The hooks hold a job back until the copy is made, but some processes run without them.
  CAIRN_ASSIGN_OR_RETURN(const Listing source, Listing::Of(store_ / paths_.work() / inner));
  const auto is_later = [&](const timespec& time) {
    return std::pair(time.tv_sec, time.tv_nsec) > std::pair(asked.tv_sec, asked.tv_nsec);
  };
  for (const Listing::Entry& entry : source.entries()) {
    if (!is_later(entry.status.st_mtim) || !is_later(entry.status.st_ctim)) continue;
    return Invalid(entry.path.lexically_relative(store_ / paths_.work()).native(),
                   " was written after it was published; give each part a name of its own");
  }
  return Seal(name, kept);
}

absl::StatusOr<v1::Output> OutputKeeper::KeepResumeState(const std::string& path, bool move) {
  CAIRN_ASSIGN_OR_RETURN(const fs::path inner, Inside(path));
  if (inner.empty()) return Invalid("name a file or a folder inside the working folder");
  const fs::path folder = NextKeptFolder();
  const fs::path from = store_ / paths_.work() / inner;
  const fs::path to = store_ / folder / inner.filename();
  absl::Status status = MakeFolders(store_ / folder);
  if (status.ok() && !move) status = Copy(from, to);
  if (status.ok() && move && rename(from.c_str(), to.c_str()) != 0)
    status = FileError(errno, "move", from);
  absl::StatusOr<v1::Output> state = status.ok() ? Seal("", folder / inner.filename()) : status;
  if (state.ok()) {
    resume_folders_.push_back(folder);
  } else {
    RemoveAll(store_ / folder).IgnoreError();
  }
  return state;
}

void OutputKeeper::DropResumeStatesBefore(const std::string& path) {
  const fs::path folder = fs::path(path).parent_path();
  if (std::ranges::count(resume_folders_, folder) == 0) return;
  for (; resume_folders_.front() != folder; resume_folders_.pop_front()) {
    RemoveAll(store_ / resume_folders_.front()).IgnoreError();
  }
}

void OutputKeeper::DropResumeState(const std::string& path) {
  const fs::path folder = fs::path(path).parent_path();
  if (std::erase(resume_folders_, folder) > 0) RemoveAll(store_ / folder).IgnoreError();
}

bool DiskIsFull(const fs::path& store) {
  struct statvfs disk{};
  // A file system that reports no size at all is not full.
  if (statvfs(store.c_str(), &disk) != 0) return false;
  return (disk.f_blocks > 0 && (geteuid() == 0 ? disk.f_bfree : disk.f_bavail) == 0) ||
         (disk.f_files > 0 && disk.f_favail == 0);
}

v1::Output ValueOutput(const std::string& name, std::string json) {
  v1::Output output;
  output.set_name(name);
  output.set_digest(DigestOf(json));
  output.set_size_bytes(json.size());
  output.set_json(std::move(json));
  return output;
}

}  // namespace cairn::worker
