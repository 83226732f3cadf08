// The files that the server keeps beside its database: the store itself, results/, inputs/, the
// reserve and the folder that is shared with colleagues. docs/running/workspace.md describes each.
// This class knows where they are, and makes every change to them, through a Disk. Only the folders
// and logs of attempts are written by others, namely by workers and their jobs.
//
// Each group of methods is in the file that its heading names. Any thread may call, but calls that
// write the same file must not overlap, unless their comment allows it.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/workspace/workspace.h"
#include "server/core/events.h"
#include "server/service/store/disk.h"
#include "server/service/store/held_inputs.h"
#include "server/service/store/provenance.h"
#include "storage/formats/epochs/wanted_epochs.h"

namespace cairn::server {

// When an edit discards a job's results, its provenance is kept aside so that `cairn accept` can
// bring them back.
enum class ProvenanceVersion : uint8_t {
  kCurrent,
  kSuperseded,
  // A second edit came while the job was being redone. What it discards must not replace the first.
  kSupersededAgain,
};

struct LentJobs {
  int lent = 0;
  int withheld = 0;  // These have made an output private.
};

class Store {
 public:
  // `disk` must outlive the store and its copies.
  explicit Store(Workspace workspace, Disk& disk = Disk::Real())
      : workspace_(std::move(workspace)), location_(workspace_.store()), disk_(disk) {}

  // Paths.

  const Workspace& workspace() const { return workspace_; }
  const fs::path& location() const { return location_; }
  // The database and the workers give paths from the store, so that a workspace can be moved.
  fs::path PathOf(const fs::path& from_store) const { return location_ / from_store; }
  fs::path JobFolder(std::string_view id) const { return PathOf(AttemptPaths::JobFolder(id)); }
  // Where the code snapshots are, and where one of them is, from the store.
  static constexpr std::string_view kCodeFolder = "code";
  static fs::path CodeFolder(const std::string& digest) { return fs::path(kCodeFolder) / digest; }
  fs::path LanguageModelsFolder() const { return PathOf("language-models"); }
  fs::path DigestCacheFile() const { return workspace_.root() / "digests.db"; }
  fs::path ResultsOf(const std::string& experiment) const {
    return workspace_.results() / experiment;
  }

  // A job's folder (store.cc).

  // kNotFound: there is no such file. Other errors are those of Provenance::Parse.
  absl::StatusOr<Provenance> ReadProvenance(
      std::string_view id, ProvenanceVersion version = ProvenanceVersion::kCurrent) const;
  // Replaces the job's file whole, and updates what is lent of the job. Attempts that only the old
  // file knows stay in it. If the old file knows of later attempts than `record`, it is left as it
  // is.
  absl::Status WriteProvenance(Provenance record) const;
  // Keeps the present provenance, if there is any, as `version`.
  absl::Status KeepProvenanceAs(std::string_view id, ProvenanceVersion version) const;
  // What the provenance says that the job has made, as far as those files are still intact. The
  // curves are left out.
  std::optional<core::StoredResult> ReadResult(
      std::string_view id, ProvenanceVersion version = ProvenanceVersion::kCurrent) const;
  // Adds the curves, from the events of the attempts that made the result.
  void AddCurves(std::string_view id, core::StoredResult& result) const;

  formats::WantedEpochs ReadWantedEpochs(std::string_view id) const;
  // What was wanted before stays so. Calls may overlap.
  absl::Status AddWantedEpochs(std::string_view id, const formats::WantedEpochs& wanted) const;
  // Only this is wanted from now on. The caller sees to it that nothing is added meanwhile.
  absl::Status SetWantedEpochs(std::string_view id, const formats::WantedEpochs& wanted) const;

  // Removes a folder of the store, even if folders in it are read-only.
  absl::Status RemoveFolder(const fs::path& folder) const;
  // Writes a small file, and removes it again.
  absl::Status CheckWritable() const;

  // Code snapshots (store_code.cc).

  // Makes sure that the store has a copy of `code`, whose content had `digest`. It returns the
  // digest of the copy, which is another if the code was edited meanwhile. Calls may overlap.
  absl::StatusOr<std::string> KeepCode(const Listing& code, const std::string& digest) const;

  // The folders under results/ (store_results.cc).

  // The name of a job's folder there.
  static std::string ResultFolderName(const std::string& job_name);
  // Fills the folder with a link for each file, a small file for each value and a link to the
  // provenance. That link comes last, so a folder that has it is whole.
  absl::Status ShowResult(const std::string& experiment, const std::string& job_name,
                          std::string_view id, const std::vector<const db::Output*>& outputs) const;
  // Removes what ShowResult made. Files that the user has put there stay.
  void HideResult(const std::string& experiment, const std::string& job_name) const;
  // These two are for jobs that the experiment no longer has. They spare each folder that some
  // experiment's input leads through.
  void RemoveResults(const std::string& experiment,
                     const std::vector<std::string>& job_names) const;
  void RemoveResults(const std::string& experiment) const;

  // The records under inputs/ (store_inputs.cc).

  absl::StatusOr<std::set<std::string>> ExperimentsWithHeldInputs() const;
  // An experiment without a record holds nothing.
  absl::StatusOr<HeldInputs> ReadHeldInputs(const std::string& experiment) const;
  // Fails if any record cannot be read, since nothing is then known to be safe to delete.
  absl::StatusOr<HeldInputs> ReadAllHeldInputs() const;
  absl::Status WriteHeldInputs(const std::string& experiment, const HeldInputs& held) const;
  void ReleaseInputs(const std::string& experiment) const;

  // Lending to colleagues (store_lending.cc). These may overlap with those of another process.

  // Makes `folder` the shared folder, readable by `group` or else by everyone, and fills it.
  absl::StatusOr<LentJobs> StartSharing(const fs::path& folder, std::optional<gid_t> group) const;
  // Removes the shared folder, if there is one.
  absl::Status StopSharing() const;
  // Where the job is lent from. It is empty if nothing is shared.
  fs::path LentFolder(std::string_view id) const;

  // Borrowing from colleagues (store_borrowing.cc).

  // Copies the result `theirs` of a job from `lender`, and checks each output against its digest.
  // Its attempts are numbered after our `last_attempt`. Unless it gets as far as the provenance,
  // which is written last, ReadResult finds nothing of the copy.
  absl::Status CopyResultFrom(const Store& lender, const std::string& id, uint32_t last_attempt,
                              const core::StoredResult& theirs) const;

  // The reserve (store_reserve.cc): room on the database's disk that is set aside for the day that
  // it is full, since making room takes a commit or two. Calls may overlap.

  // Sets aside what is missing, as far as there is room.
  void FillReserve() const;
  // Frees one part, but never the last, since a job that is still writing would take whatever is
  // freed.
  void SpendSomeReserve() const;
  void SpendReserve() const;
  // Whether there is room, besides the reserve, for as much as one of its parts.
  bool HasRoomForCommits() const;

 private:
  fs::path ProvenanceFile(std::string_view id, ProvenanceVersion version) const;
  // Brings the shared folder, if there is one, up to date with the job's provenance.
  void UpdateLoan(const std::string& id) const;

  Workspace workspace_;
  fs::path location_;
  Disk& disk_;
};

}  // namespace cairn::server
