// The files in a job's folder that the server reads and writes.
#include "server/service/store/store.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <iterator>
#include <mutex>

#include "base/status.h"
#include "proto/spec/event_lines.h"

namespace cairn::server {
namespace {

void WarnOfUnknownFormat(const fs::path& provenance) {
  spdlog::warn("{} is damaged or from a newer cairn, and is not used", provenance.native());
}

bool KnowsLaterAttempts(const Provenance& file, const Provenance& than) {
  const core::StoredResult known = {file.last_attempt, file.result_attempt};
  return known.IsNewerThan({.last_attempt = than.last_attempt,
                            .result_attempt = than.result_attempt,
                            .discarded_through = than.discarded_through.value_or(0)});
}

// Attempts from before the database was rebuilt, and those of a colleague, are known only to the
// file.
void KeepEarlierAttempts(std::vector<Provenance::Attempt> earlier, Provenance& record) {
  const uint32_t first = record.attempts.empty() ? UINT32_MAX : record.attempts[0].number;
  std::erase_if(earlier, [&](const Provenance::Attempt& attempt) {
    return attempt.number >= first && attempt.workspace.empty();
  });
  record.attempts.insert(record.attempts.begin(), std::move_iterator(earlier.begin()),
                         std::move_iterator(earlier.end()));
}

}  // namespace

fs::path Store::ProvenanceFile(std::string_view id, ProvenanceVersion version) const {
  return JobFolder(id) / (version == ProvenanceVersion::kCurrent      ? kProvenanceName
                          : version == ProvenanceVersion::kSuperseded ? "superseded.json"
                                                                      : "superseded-again.json");
}

absl::StatusOr<Provenance> Store::ReadProvenance(std::string_view id,
                                                 ProvenanceVersion version) const {
  const fs::path file = ProvenanceFile(id, version);
  // Most jobs that are asked about have none yet, and composing a message for each would take time.
  if (access(file.c_str(), F_OK) != 0) return absl::NotFoundError("");
  return Provenance::Parse(ReadFile(file).value_or(""));
}

absl::Status Store::WriteProvenance(Provenance record) const {
  const fs::path folder = JobFolder(record.id);
  const fs::path file = folder / kProvenanceName;
  if (absl::StatusOr<Provenance> earlier = ReadProvenance(record.id); earlier.ok()) {
    // A database that was restored from a backup must not erase what the store knows better.
    if (KnowsLaterAttempts(*earlier, record)) return absl::OkStatus();
    KeepEarlierAttempts(std::move(earlier->attempts), record);
  } else if (!absl::IsNotFound(earlier.status())) {
    WarnOfUnknownFormat(file);
  }
  // There is no sync, which would take longer than a brief job. The database can write the file
  // again.
  const std::string text = record.Serialize();
  const fs::path draft = folder / ".provenance";
  absl::Status written = disk_.WriteFile(draft, text);
  if (absl::IsNotFound(written) && disk_.MakeFolders(folder).ok()) {
    written = disk_.WriteFile(draft, text);
  }
  CAIRN_RETURN_IF_ERROR(written);
  if (const int error = disk_.Rename(draft, file)) return FileError(error, "write", file);
  UpdateLoan(record.id);
  return absl::OkStatus();
}

absl::Status Store::KeepProvenanceAs(std::string_view id, ProvenanceVersion version) const {
  const fs::path kept = ProvenanceFile(id, version);
  CAIRN_RETURN_IF_ERROR(disk_.RemoveAll(ProvenanceFile(id, ProvenanceVersion::kSupersededAgain)));
  CAIRN_RETURN_IF_ERROR(disk_.RemoveAll(kept));
  // A provenance.json is only ever replaced, so a hard link to it keeps the present text.
  const absl::Status linked =
      disk_.LinkOrCopy(ProvenanceFile(id, ProvenanceVersion::kCurrent), kept);
  return absl::IsNotFound(linked) ? absl::OkStatus() : linked;
}

std::optional<core::StoredResult> Store::ReadResult(std::string_view id,
                                                    ProvenanceVersion version) const {
  absl::StatusOr<Provenance> record = ReadProvenance(id, version);
  if (absl::IsFailedPrecondition(record.status())) WarnOfUnknownFormat(ProvenanceFile(id, version));
  if (absl::IsDataLoss(record.status())) {
    spdlog::warn("{} is damaged, so its job will run again: {}",
                 ProvenanceFile(id, version).native(), record.status().message());
  }
  if (!record.ok() || record->id != id) return std::nullopt;
  core::StoredResult result = {.last_attempt = record->last_attempt,
                               .result_attempt = record->result_attempt,
                               .revision = record->revision,
                               .finished = record->finished,
                               .mixed = record->mixed,
                               .basis = record->basis,
                               .discarded_through = record->DiscardedThrough(),
                               .sources = record->sources,
                               .superseded = record->superseded,
                               .accepted = record->accepted};
  for (const Provenance::Use& use : record->uses)
    result.consumed.push_back(use.digest.value_or(""));
  for (db::Output& output : record->outputs) {
    if (output.removed) continue;
    if (output.path.empty() || CheckOutput(PathOf(output.path), output.digest, output.stamp).ok()) {
      result.outputs.push_back(std::move(output));
    } else if (!db::IsPart(output.name) && output.name != db::kResumeName) {
      result.finished.clear();
    }
  }
  return result;
}

void Store::AddCurves(std::string_view id, core::StoredResult& result) const {
  spec::Curves curves;
  for (uint32_t number = result.discarded_through + 1; number <= result.last_attempt; ++number) {
    spec::ReadCurves(PathOf(AttemptPaths(id, number).events()), curves);
  }
  for (const auto& [key, value] : curves.points) {
    result.points.push_back({key.first, key.second, value});
  }
  result.step_unit = std::move(curves.step_unit);
}

formats::WantedEpochs Store::ReadWantedEpochs(std::string_view id) const {
  return formats::ReadWantedEpochs(JobFolder(id));
}

absl::Status Store::AddWantedEpochs(std::string_view id,
                                    const formats::WantedEpochs& wanted) const {
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  const formats::WantedEpochs before = ReadWantedEpochs(id);
  formats::WantedEpochs both = before;
  both.Add(wanted);
  return both == before ? absl::OkStatus() : SetWantedEpochs(id, both);
}

absl::Status Store::SetWantedEpochs(std::string_view id,
                                    const formats::WantedEpochs& wanted) const {
  CAIRN_RETURN_IF_ERROR(disk_.MakeFolders(JobFolder(id)));
  return disk_.WriteFileAtomically(JobFolder(id) / formats::kWantedEpochsName, wanted.Serialize());
}

// Jobs copy read-only folders, such as their code, and the copies are read-only too.
absl::Status Store::RemoveFolder(const fs::path& folder) const {
  if (disk_.RemoveAll(folder).ok()) return absl::OkStatus();
  std::error_code error;
  disk_.SetMode(folder, 0700);
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (fs::is_directory(entry->symlink_status(error))) disk_.SetMode(entry->path(), 0700);
  }
  return disk_.RemoveAll(folder);
}

absl::Status Store::CheckWritable() const {
  const fs::path probe = PathOf(".probe");
  absl::Status written = disk_.WriteFileAtomically(probe, "probe");
  disk_.RemoveAll(probe).IgnoreError();
  return written;
}

}  // namespace cairn::server
