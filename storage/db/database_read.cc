// The reads of Database: loading the scheduler's state, and the questions about one job.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/curves.h"
#include "base/status.h"
#include "storage/db/database.h"

namespace cairn::db {
namespace {

// The readers of whole rows follow the order of columns in schema.cc.

Attempt ReadAttempt(Row& row, Sqlite& sql) {
  Attempt attempt = {.job = row.Index(),
                     .number = row.Index(),
                     .length = row.Index(),
                     .settings = row.Index(),
                     .experiment = row.Index()};
  try {
    for (const nlohmann::json& place : nlohmann::json::parse(row.View())) {
      attempt.places.push_back(
          {place.at("instance"), place.at("worker"), place.value("embedded", false),
           place.value("gpus", std::vector<std::string>()), place.value("vacated", false),
           place.value("uuids", std::vector<std::string>())});
    }
  } catch (const nlohmann::json::exception& error) {
    sql.ReportDamage(error.what());
  }
  attempt.open = row.Bool();
  attempt.cancelled = row.Bool();
  attempt.progressed = row.Bool();
  attempt.ending = {
      static_cast<Outcome>(row.Int()), row.Text(), row.Index(), row.Real(), row.Real(), row.Int()};
  attempt.started_unix_seconds = row.Real();
  attempt.code = row.Text();
  attempt.sources = row.Index();
  attempt.ending.gpu_busy_seconds = row.OptionalReal();
  return attempt;
}

Output ReadOutput(Row& row) {
  row.Index();
  return {row.Text(), row.Text(), row.Text(), row.Text(), row.Text(),
          row.Int(),  row.Bool(), row.Bool(), row.Index()};
}

Consumed ReadConsumed(Row& row) { return {row.Index(), row.Index(), row.Index(), row.Text()}; }

JobHistory ReadHistory(Row& row) {
  std::vector<uint32_t> finished;
  for (const std::string_view length : absl::StrSplit(row.View(), ',', absl::SkipEmpty())) {
    if (uint32_t number = 0; absl::SimpleAtoi(length, &number)) finished.push_back(number);
  }
  return {std::move(finished),
          row.Text(),
          row.Index(),
          row.Index(),
          row.Index(),
          row.Index(),
          row.Index(),
          static_cast<int32_t>(row.Int()),
          row.Index(),
          row.OptionalIndex(),
          row.Bool(),
          row.Index(),
          static_cast<uint64_t>(row.Int()),
          row.Bool(),
          absl::StrSplit(row.View(), ',', absl::SkipEmpty())};
}

// Reads a Snapshot, and checks every number that the scheduler will use as an index: SQLite has no
// checksums, so damage can look like data.
class Loader {
 public:
  explicit Loader(Sqlite& sql) : sql_(sql) {}

  Snapshot Load(uint64_t& serial) && {
    LoadSettings();
    LoadSources();
    LoadJobs(serial);
    LoadExperiments();
    LoadAttempts();
    return std::move(state_);
  }

 private:
  bool Expect(bool holds, std::string_view table) {
    if (!holds) sql_.ReportDamage(absl::StrCat("the table ", table, " contradicts the others"));
    return holds;
  }

  void LoadSettings() {
    sql_.Query("SELECT * FROM settings ORDER BY number", [&](Row& row) {
      Expect(row.Index() == state_.settings.size(), "settings");
      try {
        state_.settings.push_back(spec::Settings::Parse(row.View()));
      } catch (const nlohmann::json::exception& error) {
        sql_.ReportDamage(error.what());
      }
    });
  }

  void LoadSources() {
    sql_.Query("SELECT * FROM sources ORDER BY number", [&](Row& row) {
      Expect(row.Index() == state_.sources.size(), "sources");
      try {
        state_.sources.push_back(SourcesFromJson(nlohmann::json::parse(row.View())));
      } catch (const nlohmann::json::exception& error) {
        sql_.ReportDamage(error.what());
      }
    });
    Expect(!state_.sources.empty(), "sources");
  }

  void LoadJobs(uint64_t& serial) {
    std::deque<Job>& jobs = state_.jobs;
    sql_.Query("SELECT number, id, kind, ranks, recipe_fingerprint FROM jobs ORDER BY number",
               [&](Row& row) {
                 const bool in_order = row.Index() == jobs.size();
                 const std::optional<JobId> id = JobId::FromHex(row.View());
                 if (!Expect(in_order && id, "jobs")) return;
                 jobs.push_back({.id = *id,
                                 .kind = row.Text(),
                                 .ranks = row.Index(),
                                 .recipe_fingerprint = static_cast<uint64_t>(row.Int())});
               });
    sql_.Query("SELECT job, producer, output FROM uses ORDER BY job, position", [&](Row& row) {
      const JobIndex job = row.Index();
      Use use = {row.Index(), row.Text()};
      if (Expect(job < jobs.size() && use.producer < job, "uses")) {
        jobs[job].uses.push_back(std::move(use));
      }
    });
    sql_.Query("SELECT serial FROM exported", [&](Row& row) { serial = row.Int(); });
    sql_.Query("SELECT * FROM histories", [&](Row& row) {
      const JobIndex job = row.Index();
      JobHistory& history = state_.histories.emplace_back(job, ReadHistory(row)).second;
      serial = std::max<uint64_t>(serial, row.Int());
      history.sources = row.Index();
      history.superseded = row.Bool();
      history.accepted = row.Int();
      history.losses = row.Index();
      Expect(job < jobs.size() && history.grown_to.value_or(0) < state_.settings.size() &&
                 history.sources < state_.sources.size(),
             "histories");
    });
    sql_.Query("SELECT job, name, digest FROM outputs WHERE NOT removed", [&](Row& row) {
      state_.outputs.push_back({row.Index(), row.Text(), Fingerprint(row.View())});
      Expect(state_.outputs.back().job < jobs.size(), "outputs");
    });
  }

  void LoadExperiments() {
    sql_.Query("SELECT * FROM experiments ORDER BY number", [&](Row& row) {
      Expect(row.Index() == state_.experiments.size(), "experiments");
      state_.experiments.push_back(
          {row.Text(), static_cast<uint64_t>(row.Int()), row.Text(), row.Text()});
    });
    state_.names.resize(state_.experiments.size());
    sql_.Query("SELECT * FROM names ORDER BY experiment, position", [&](Row& row) {
      const ExperimentIndex experiment = row.Index();
      const uint32_t position = row.Index();
      JobName name = {row.Text(), row.Index(), row.Index(), row.Index(), row.Bool()};
      if (Expect(experiment < state_.names.size() && position == state_.names[experiment].size() &&
                     name.job < state_.jobs.size() && name.settings < state_.settings.size(),
                 "names")) {
        state_.names[experiment].push_back(std::move(name));
      }
    });
  }

  void LoadAttempts() {
    sql_.Query("SELECT * FROM attempts WHERE open", [&](Row& row) {
      const Attempt& attempt = state_.open_attempts.emplace_back(ReadAttempt(row, sql_));
      Expect(attempt.job < state_.jobs.size() && attempt.settings < state_.settings.size() &&
                 attempt.experiment < state_.experiments.size() && !attempt.places.empty() &&
                 attempt.sources < state_.sources.size(),
             "attempts");
    });
    sql_.Query(
        "SELECT consumed.* FROM consumed JOIN histories USING (job) "
        "WHERE attempt IN (result_attempt, last_attempt)",
        [&](Row& row) {
          const Consumed& consumed = state_.consumed.emplace_back(ReadConsumed(row));
          Expect(consumed.job < state_.jobs.size() &&
                     consumed.use < state_.jobs[consumed.job].uses.size(),
                 "consumed");
        });
  }

  Sqlite& sql_;
  Snapshot state_;
};

}  // namespace

absl::StatusOr<Snapshot> Database::Load() {
  Snapshot snapshot = Loader(*sqlite_).Load(serial_);
  CAIRN_RETURN_IF_ERROR(sqlite_->TakeStatus());
  return snapshot;
}

std::vector<JobIndex> Database::JobsWithOutdatedFiles() {
  std::vector<JobIndex> jobs;
  sqlite_->Query("SELECT job FROM histories WHERE serial > (SELECT serial FROM exported)",
                 [&](Row& row) { jobs.push_back(row.Index()); });
  return jobs;
}

std::string Database::Recipe(JobIndex job) {
  std::string recipe;
  sqlite_->Query(
      "SELECT recipe FROM jobs WHERE number = ?", [&](Row& row) { recipe = row.View(); }, job);
  return recipe;
}

std::vector<Attempt> Database::Attempts(JobIndex job) {
  std::vector<Attempt> attempts;
  sqlite_->Query(
      "SELECT * FROM attempts WHERE job = ? ORDER BY number",
      [&](Row& row) { attempts.push_back(ReadAttempt(row, *sqlite_)); }, job);
  return attempts;
}

std::optional<Attempt> Database::LastAttempt(JobIndex job) {
  std::optional<Attempt> attempt;
  sqlite_->Query(
      "SELECT * FROM attempts WHERE job = ? ORDER BY number DESC LIMIT 1",
      [&](Row& row) { attempt = ReadAttempt(row, *sqlite_); }, job);
  return attempt;
}

std::vector<Output> Database::Outputs(JobIndex job) {
  std::vector<Output> outputs;
  // Shorter names first puts checkpoints.9 before checkpoints.10.
  sqlite_->Query(
      "SELECT * FROM outputs WHERE job = ? ORDER BY rtrim(name, '0123456789'), length(name), name",
      [&](Row& row) { outputs.push_back(ReadOutput(row)); }, job);
  return outputs;
}

std::optional<Output> Database::FindOutput(JobIndex job, std::string_view name) {
  std::optional<Output> output;
  sqlite_->Query(
      "SELECT * FROM outputs WHERE job = ? AND name = ?",
      [&](Row& row) { output = ReadOutput(row); }, job, name);
  return output;
}

std::vector<Consumed> Database::ConsumedBy(JobIndex job, uint32_t attempt) {
  std::vector<Consumed> consumed;
  sqlite_->Query(
      "SELECT * FROM consumed WHERE job = ? AND attempt = ? ORDER BY position",
      [&](Row& row) { consumed.push_back(ReadConsumed(row)); }, job, attempt);
  return consumed;
}

std::vector<Point> Database::Points(JobIndex job) {
  std::vector<Point> points;
  sqlite_->Query(
      "SELECT curve, step, value FROM points WHERE job = ? ORDER BY curve, step",
      [&](Row& row) { points.push_back({row.Text(), row.Int(), row.Real()}); }, job);
  return points;
}

std::vector<Point> Database::LatestPoints(JobIndex job, size_t most) {
  std::vector<Point> points;
  // One seek for each curve, however long the curves are.
  std::string after;
  for (bool has_more = true; has_more && points.size() < most;) {
    has_more = false;
    sqlite_->Query(
        "SELECT curve, step, value FROM points WHERE job = ?1 AND curve = "
        "(SELECT min(curve) FROM points WHERE job = ?1 AND curve > ?2) ORDER BY step DESC LIMIT 1",
        [&](Row& row) {
          Point point{row.Text(), row.Int(), row.Real()};
          after = point.curve;
          has_more = true;
          if (!after.starts_with(kUpdateCurves)) points.push_back(std::move(point));
        },
        job, std::string(after));
  }
  return points;
}

std::string Database::StepUnit(JobIndex job) {
  std::string unit;
  sqlite_->Query(
      "SELECT unit FROM step_units WHERE job = ?", [&](Row& row) { unit = row.View(); }, job);
  return unit;
}

std::optional<Usage> Database::FindUsage(JobIndex job, uint32_t attempt) {
  std::optional<Usage> usage;
  sqlite_->Query(
      "SELECT gpu_utilization, gpu_memory_bytes, data_wait, audio_hours_per_hour FROM usages "
      "WHERE job = ? AND attempt = ?",
      [&](Row& row) {
        usage = {row.OptionalReal(), row.OptionalReal(), row.OptionalReal(), row.OptionalReal()};
      },
      job, attempt);
  return usage;
}

std::vector<RetiredName> Database::FindRetired(std::string_view name) {
  std::vector<RetiredName> names;
  sqlite_->Query(
      "SELECT experiment, job, length FROM retired_names WHERE name = ?",
      [&](Row& row) { names.push_back({row.Index(), row.Index(), row.Index()}); }, name);
  return names;
}

std::optional<std::string> Database::RetiredNameOf(JobIndex job) {
  std::optional<std::string> name;
  sqlite_->Query(
      "SELECT name FROM retired_names WHERE job = ? LIMIT 1", [&](Row& row) { name = row.Text(); },
      job);
  return name;
}

}  // namespace cairn::db
