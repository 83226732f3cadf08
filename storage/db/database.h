// The workspace's database. One process has it open, and uses it from one thread.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "storage/db/records.h"
#include "storage/db/sqlite.h"

namespace cairn::db {

// What a name meant until its experiment was submitted without it, or with another job under it.
struct RetiredName {
  ExperimentIndex experiment;
  JobIndex job;
  uint32_t length;
};

// How well an attempt used its hardware, as in `v1::Usage`. It may have reported only some of this.
struct Usage {
  std::optional<double> gpu_utilization;
  std::optional<double> gpu_memory_bytes;
  std::optional<double> data_wait;
  std::optional<double> audio_hours_per_hour;
};

// Reads and writes report no errors themselves: the first one sticks, later reads find nothing, and
// Commit returns it. Reads see what has been applied, committed or not.
class Database {
 public:
  static absl::StatusOr<std::unique_ptr<Database>> Open(const fs::path& path);

  absl::StatusOr<Snapshot> Load();

  void Apply(Changes changes, double unix_seconds);
  void SetStepUnit(JobIndex job, const std::string& unit);
  void SetUsage(JobIndex job, uint32_t attempt, const Usage& usage);
  // Changes nothing, but makes the next commit write to the disk, to find out whether it can.
  void Touch();
  // Makes what was applied durable. After an error none of it has happened.
  absl::Status Commit();
  bool has_uncommitted() const { return dirty_; }
  const absl::Status& status() const { return sqlite_->status(); }

  // The number of the last commit. It rises with each.
  uint64_t serial() const { return serial_; }
  // Records that the derived files, which are provenance.json and results/, are up to date with
  // that commit.
  void SetDerivedSerial(uint64_t serial);
  // The jobs that have changed since that commit.
  std::vector<JobIndex> JobsWithOutdatedFiles();

  std::string Recipe(JobIndex job);
  std::vector<Attempt> Attempts(JobIndex job);
  std::optional<Attempt> LastAttempt(JobIndex job);
  std::vector<Output> Outputs(JobIndex job);
  std::optional<Output> FindOutput(JobIndex job, std::string_view name);
  std::vector<Consumed> ConsumedBy(JobIndex job, uint32_t attempt);
  std::vector<Point> Points(JobIndex job);  // By curve, then by step.
  std::vector<Point> LatestPoints(JobIndex job, size_t most);
  std::string StepUnit(JobIndex job);
  std::optional<Usage> FindUsage(JobIndex job, uint32_t attempt);
  std::vector<RetiredName> FindRetired(std::string_view name);
  std::optional<std::string> RetiredNameOf(JobIndex job);

  // These two need everything committed, and report their own errors.
  absl::Status CopyTo(const fs::path& path);
  absl::Status CheckIntegrity();

  // Brings the main file up to date, and then keeps later commits in the log alone until Thaw.
  // It needs everything committed, and reports its own errors.
  absl::Status Freeze();
  void Thaw();
  // A second connection, for another thread, to the file of a frozen database. It only reads, and
  // its statements fail with kUnavailable once `stop` gives true.
  static absl::StatusOr<std::unique_ptr<Database>> OpenFrozen(const fs::path& path,
                                                              std::function<bool()> stop);

  // For the tables whose statements have files of their own in this folder.
  Sqlite& ForReading() { return *sqlite_; }
  Sqlite& ForWriting() {
    Begin();
    return *sqlite_;
  }

 private:
  explicit Database(std::unique_ptr<Sqlite> sqlite) : sqlite_(std::move(sqlite)) {}

  void Begin();

  std::unique_ptr<Sqlite> sqlite_;
  bool dirty_ = false;
  uint64_t serial_ = 0;
  int64_t thawed_checkpoint_pages_ = 0;
};

}  // namespace cairn::db
