// Opening, transactions and writes. Reads are in database_read.cc.
#include "storage/db/database.h"

#include <nlohmann/json.hpp>
#include <unordered_map>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "storage/db/schema.h"

namespace cairn::db {
namespace {

std::string PlacesText(const std::vector<Place>& places) {
  nlohmann::json list = nlohmann::json::array();
  for (const Place& place : places) {
    nlohmann::json& entry = list.emplace_back();
    entry["instance"] = place.worker_instance;
    entry["worker"] = place.worker_name;
    if (place.embedded) entry["embedded"] = true;
    if (place.vacated) entry["vacated"] = true;
    if (!place.gpus.empty()) entry["gpus"] = place.gpus;
    if (!place.gpu_uuids.empty()) entry["uuids"] = place.gpu_uuids;
  }
  return list.dump();
}

// Writes one change.
struct Writer {
  Sqlite& sql;
  uint64_t serial;
  double unix_seconds;

  void operator()(const AddSettings& change) {
    sql.Run("INSERT INTO settings VALUES (?, ?)", change.index, change.settings.Serialize());
  }

  void operator()(const AddSources& change) {
    sql.Run("INSERT INTO sources VALUES (?, ?)", change.index, ToJson(change.sources).dump());
  }

  void operator()(const AddJob& change) {
    const Job& job = change.job;
    sql.Run("INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?)", change.index, job.id.ToHex(), job.kind,
            job.ranks, job.recipe_fingerprint, job.recipe);
    for (size_t i = 0; i < job.uses.size(); ++i) {
      sql.Run("INSERT INTO uses VALUES (?, ?, ?, ?)", change.index, i, job.uses[i].producer,
              job.uses[i].output);
    }
  }

  void operator()(const SetRecipe& change) {
    sql.Run("UPDATE jobs SET recipe = ?, recipe_fingerprint = ? WHERE number = ?", change.recipe,
            change.fingerprint, change.job);
  }

  void operator()(const SetHistory& change) {
    const JobHistory& h = change.history;
    sql.Run("REPLACE INTO histories VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)", change.job,
            absl::StrJoin(h.finished, ","), h.failure, h.last_attempt, h.starts, h.failures,
            h.result_attempt, h.discarded_through, h.revision, h.grown_from, h.grown_to, h.held,
            h.count_resets, h.basis, h.mixed, absl::StrJoin(h.lost_parts, ","), serial, h.sources,
            h.superseded, h.accepted, h.losses);
  }

  void operator()(const SetExperiment& change) {
    sql.Run("REPLACE INTO experiments VALUES (?, ?, ?, ?, ?)", change.index, change.experiment.name,
            change.experiment.submission, change.experiment.request_id, change.experiment.origin);
  }

  void operator()(const SetNames& change) {
    if (change.forget) {
      sql.Run("DELETE FROM retired_names WHERE experiment = ?", change.experiment);
    } else {
      RetireNames(change);
    }
    sql.Run("DELETE FROM names WHERE experiment = ?", change.experiment);
    for (size_t i = 0; i < change.names.size(); ++i) {
      const JobName& name = change.names[i];
      sql.Run("INSERT INTO names VALUES (?, ?, ?, ?, ?, ?, ?)", change.experiment, i, name.text,
              name.job, name.settings, name.length, name.cancelled);
    }
  }

  void RetireNames(const SetNames& change) {
    std::unordered_map<std::string_view, JobIndex> kept;
    sql.Query(
        "SELECT name, job, length FROM names WHERE experiment = ?",
        [&](Row& row) {
          if (kept.empty()) {
            for (const JobName& name : change.names) kept.emplace(name.text, name.job);
          }
          const std::string_view name = row.View();
          const JobIndex job = row.Index();
          if (const auto now = kept.find(name); now != kept.end() && now->second == job) return;
          sql.Run("REPLACE INTO retired_names VALUES (?, ?, ?, ?)", name, change.experiment, job,
                  row.Index());
        },
        change.experiment);
  }

  void operator()(const SetCancelled& change) {
    sql.Run("UPDATE names SET cancelled = ? WHERE experiment = ? AND position = ?",
            change.cancelled, change.experiment, change.position);
  }

  void operator()(const OpenAttempt& change) {
    const Attempt& attempt = change.attempt;
    sql.Run(
        "INSERT INTO attempts (job, number, length, settings, experiment, places, "
        "started_unix_seconds, code) "
        "SELECT ?1, ?, ?, ?, ?, ?, ?, coalesce(recipe ->> 'code', '') FROM jobs WHERE number = ?1",
        attempt.job, attempt.number, attempt.length, attempt.settings, attempt.experiment,
        PlacesText(attempt.places), unix_seconds);
    sql.Run(
        "INSERT INTO consumed SELECT uses.job, ?2, position, digest FROM uses "
        "JOIN outputs ON outputs.job = producer AND name = output WHERE uses.job = ?1",
        attempt.job, attempt.number);
  }

  void operator()(const UpdateAttempt& change) {
    const Attempt& attempt = change.attempt;
    const Ending& ending = attempt.ending;
    sql.Run(
        "UPDATE attempts SET open = ?, cancelled = ?, progressed = ?, outcome = ?, message = ?, "
        "failed_rank = ?, seconds = ?, cpu_seconds = ?, peak_memory_bytes = ?, sources = ?, "
        "experiment = ?, gpu_busy_seconds = ? WHERE job = ? AND number = ?",
        attempt.open, attempt.cancelled, attempt.progressed, static_cast<int>(ending.outcome),
        ending.message, ending.failed_rank, ending.seconds, ending.cpu_seconds,
        ending.peak_memory_bytes, attempt.sources, attempt.experiment, ending.gpu_busy_seconds,
        attempt.job, attempt.number);
    if (!attempt.open || attempt.places.size() == 1) return;
    sql.Run("UPDATE attempts SET places = ? WHERE job = ? AND number = ?",
            PlacesText(attempt.places), attempt.job, attempt.number);
  }

  void operator()(const EraseAttempt& change) {
    sql.Run("DELETE FROM attempts WHERE job = ? AND number = ?", change.job, change.number);
    sql.Run("DELETE FROM consumed WHERE job = ? AND attempt = ?", change.job, change.number);
  }

  void operator()(const SetOutput& change) {
    const Output& output = change.output;
    sql.Run("REPLACE INTO outputs VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0, ?)", change.job, output.name,
            output.path, output.json, output.digest, output.stamp, output.size_bytes,
            output.is_folder, output.attempt);
  }

  void operator()(const RemoveOutput& change) {
    sql.Run("UPDATE outputs SET removed = 1 WHERE job = ? AND name = ?", change.job, change.name);
  }

  void operator()(const AddPoints& change) {
    for (const Point& point : change.points) {
      sql.Run("REPLACE INTO points VALUES (?, ?, ?, ?)", change.job, point.curve, point.step,
              point.value);
    }
    if (!change.unit.empty())
      sql.Run("REPLACE INTO step_units VALUES (?, ?)", change.job, change.unit);
  }

  void operator()(const DiscardResults& change) {
    sql.Run("DELETE FROM outputs WHERE job = ?", change.job);
    sql.Run("DELETE FROM points WHERE job = ?", change.job);
  }

  void operator()(const Consumed& change) {
    sql.Run("REPLACE INTO consumed VALUES (?, ?, ?, ?)", change.job, change.attempt, change.use,
            change.digest);
  }
};

}  // namespace

absl::StatusOr<std::unique_ptr<Database>> Database::Open(const fs::path& path) {
  CAIRN_ASSIGN_OR_RETURN(std::unique_ptr<Sqlite> sqlite, Sqlite::Open(path));
  // With an exclusive lock the write-ahead log needs no shared memory, which network file systems
  // lack. That is also why every read goes through the one connection.
  sqlite->RunScript(
      "PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;"
      "PRAGMA cache_size=-16384; PRAGMA journal_size_limit=16777216; PRAGMA temp_store=MEMORY");
  CAIRN_RETURN_IF_ERROR(Migrate(*sqlite));
  return std::unique_ptr<Database>(new Database(std::move(sqlite)));
}

void Database::Begin() {
  if (!std::exchange(dirty_, true)) sqlite_->Run("BEGIN");
}

void Database::Apply(Changes changes, double unix_seconds) {
  if (changes.empty()) return;
  Begin();
  Writer writer = {*sqlite_, serial_ + 1, unix_seconds};
  for (; !changes.empty(); changes.pop_front()) std::visit(writer, changes.front());
}

void Database::SetStepUnit(JobIndex job, const std::string& unit) {
  Begin();
  sqlite_->Run("REPLACE INTO step_units VALUES (?, ?)", job, unit);
}

void Database::SetUsage(JobIndex job, uint32_t attempt, const Usage& usage) {
  Begin();
  sqlite_->Run("REPLACE INTO usages VALUES (?, ?, ?, ?, ?, ?)", job, attempt, usage.gpu_utilization,
               usage.gpu_memory_bytes, usage.data_wait, usage.audio_hours_per_hour);
}

void Database::SetDerivedSerial(uint64_t serial) {
  Begin();
  sqlite_->Run("UPDATE exported SET serial = ?", serial);
}

void Database::Touch() {
  Begin();
  // SQLite writes nothing for a row that is set to what it holds, so this one is changed and put
  // back.
  sqlite_->Run("UPDATE exported SET serial = serial + 1");
  sqlite_->Run("UPDATE exported SET serial = serial - 1");
}

absl::Status Database::Commit() {
  if (std::exchange(dirty_, false)) {
    sqlite_->Run("COMMIT");
    ++serial_;
  }
  absl::Status status = sqlite_->TakeStatus();
  if (sqlite_->in_transaction()) {
    sqlite_->Run("ROLLBACK");
    sqlite_->TakeStatus().IgnoreError();
  }
  return status;
}

absl::Status Database::CopyTo(const fs::path& path) {
  sqlite_->Run("VACUUM INTO ?", path.native());
  CAIRN_RETURN_IF_ERROR(sqlite_->TakeStatus());
  return Sync(path);
}

absl::Status Database::CheckIntegrity() {
  sqlite_->Query("PRAGMA quick_check(1)", [&](Row& row) {
    if (const std::string_view verdict = row.View(); verdict != "ok")
      sqlite_->ReportDamage(verdict);
  });
  return sqlite_->TakeStatus();
}

}  // namespace cairn::db
