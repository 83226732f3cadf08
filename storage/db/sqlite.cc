#include "storage/db/sqlite.h"

#include <fcntl.h>
#include <sqlite3.h>

#include <cerrno>
#include <cmath>
#include <system_error>

#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "base/text.h"

namespace cairn::db {

int64_t Row::Int() { return sqlite3_column_int64(statement_, column_++); }

double Row::Real() { return OptionalReal().value_or(std::nan("")); }

std::string_view Row::View() {
  const int column = column_++;
  const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement_, column));
  if (text == nullptr) return {};
  return {text, static_cast<size_t>(sqlite3_column_bytes(statement_, column))};
}

std::optional<uint32_t> Row::OptionalIndex() {
  const bool absent = sqlite3_column_type(statement_, column_) == SQLITE_NULL;
  const uint32_t index = Index();
  return absent ? std::nullopt : std::optional(index);
}

std::optional<double> Row::OptionalReal() {
  const int column = column_++;
  if (sqlite3_column_type(statement_, column) == SQLITE_NULL) return std::nullopt;
  return sqlite3_column_double(statement_, column);
}

absl::StatusOr<std::unique_ptr<Sqlite>> Sqlite::Open(const fs::path& path) {
  // SQLite would let everyone read a new file. Its log takes the same mode.
  if (path != ":memory:") OpenFile(path, O_WRONLY | O_CREAT | O_EXCL, 0600).IgnoreError();
  sqlite3* handle = nullptr;
  const int code =
      sqlite3_open_v2(path.c_str(), &handle,
                      SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX, nullptr);
  std::unique_ptr<Sqlite> connection(new Sqlite(handle, path));
  connection->Check(code);
  CAIRN_RETURN_IF_ERROR(connection->status());
  return connection;
}

// SQLite itself must open the file: closing any other descriptor of it would end the locks that
// this process holds on it.
absl::StatusOr<std::unique_ptr<Sqlite>> Sqlite::OpenImmutable(const fs::path& path,
                                                              std::function<bool()> stop) {
  constexpr int kStepsBetweenQuestions = 10'000;
  const std::string uri = absl::StrCat(
      "file://", absl::StrReplaceAll(path.native(), {{"%", "%25"}, {"?", "%3f"}, {"#", "%23"}}),
      "?immutable=1");
  sqlite3* handle = nullptr;
  const int code = sqlite3_open_v2(
      uri.c_str(), &handle, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX, nullptr);
  std::unique_ptr<Sqlite> connection(new Sqlite(handle, path));
  connection->Check(code);
  CAIRN_RETURN_IF_ERROR(connection->status());
  connection->stop_ = std::move(stop);
  sqlite3_progress_handler(
      handle, kStepsBetweenQuestions,
      [](void* self) { return static_cast<Sqlite*>(self)->stop_() ? 1 : 0; }, connection.get());
  return connection;
}

Sqlite::~Sqlite() {
  for (const auto& [sql, statement] : statements_) sqlite3_finalize(statement);
  sqlite3_close(handle_);
}

void Sqlite::RunScript(const char* sql) {
  if (status_.ok()) Check(sqlite3_exec(handle_, sql, nullptr, nullptr, nullptr));
}

void Sqlite::ReportDamage(std::string_view what) {
  status_.Update(absl::DataLossError(ToValidUtf8(absl::StrCat(
      "the database ", path_.native(), " is damaged (", what,
      "). Your outputs are not: run `cairn doctor --rebuild`, or put a backup in its place, and "
      "submit your experiments again to reuse them"))));
}

absl::Status Sqlite::TakeStatus() { return std::exchange(status_, absl::OkStatus()); }

bool Sqlite::in_transaction() const { return sqlite3_get_autocommit(handle_) == 0; }

sqlite3_stmt* Sqlite::Prepare(const char* sql) {
  if (!status_.ok()) return nullptr;
  sqlite3_stmt*& statement = statements_[sql];
  if (statement == nullptr) {
    Check(sqlite3_prepare_v3(handle_, sql, -1, SQLITE_PREPARE_PERSISTENT, &statement, nullptr));
  }
  return statement;
}

void Sqlite::Step(sqlite3_stmt* statement, absl::FunctionRef<void(Row&)> on_row) {
  int code = SQLITE_OK;
  while (status_.ok() && (code = sqlite3_step(statement)) == SQLITE_ROW) {
    Row row(statement);
    on_row(row);
  }
  Check(code);
  sqlite3_reset(statement);
}

void Sqlite::Check(int code) {
  if (code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE || !status_.ok()) return;
  const int error = code == SQLITE_FULL ? ENOSPC : sqlite3_system_errno(handle_);
  if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB) {
    ReportDamage(sqlite3_errmsg(handle_));
  } else if (code == SQLITE_INTERRUPT) {
    status_ = absl::UnavailableError(absl::StrCat("reading ", path_.native(), " was broken off"));
  } else if (code == SQLITE_BUSY) {
    status_ = absl::FailedPreconditionError(
        absl::StrCat("another program has ", path_.native(), " open; close it and try again"));
  } else if (error != 0 &&
             (code == SQLITE_FULL || code == SQLITE_IOERR || code == SQLITE_CANTOPEN)) {
    status_ = FileError(error, "write the database", path_);
  } else {
    status_ = absl::InternalError(
        ToValidUtf8(absl::StrCat("database ", path_.native(), ": ", sqlite3_errmsg(handle_))));
  }
}

void Sqlite::BindInt(sqlite3_stmt* statement, int position, int64_t value) {
  sqlite3_bind_int64(statement, position, value);
}

void Sqlite::Bind(sqlite3_stmt* statement, int position, double value) {
  sqlite3_bind_double(statement, position, value);
}

void Sqlite::Bind(sqlite3_stmt* statement, int position, std::string_view value) {
  // A null pointer would bind NULL rather than empty text.
  sqlite3_bind_text64(statement, position, value.empty() ? "" : value.data(), value.size(),
                      SQLITE_STATIC, SQLITE_UTF8);
}

void Sqlite::Bind(sqlite3_stmt* statement, int position, const std::optional<uint32_t>& value) {
  if (value) {
    BindInt(statement, position, *value);
  } else {
    sqlite3_bind_null(statement, position);
  }
}

void Sqlite::Bind(sqlite3_stmt* statement, int position, const std::optional<double>& value) {
  if (value) {
    sqlite3_bind_double(statement, position, *value);
  } else {
    sqlite3_bind_null(statement, position);
  }
}

}  // namespace cairn::db
