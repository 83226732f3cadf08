// A thin layer over SQLite's C interface.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "storage/files/file.h"

struct sqlite3;
struct sqlite3_stmt;

namespace cairn::db {

// Reads the columns of one row, from left to right.
class Row {
 public:
  explicit Row(sqlite3_stmt* statement) : statement_(statement) {}

  int64_t Int();
  uint32_t Index() { return static_cast<uint32_t>(Int()); }
  bool Bool() { return Int() != 0; }
  double Real();  // SQLite stores NaN as NULL, so NULL reads as NaN.
  std::string_view View();
  std::string Text() { return std::string(View()); }
  // These two give nothing for NULL.
  std::optional<uint32_t> OptionalIndex();
  std::optional<double> OptionalReal();

 private:
  sqlite3_stmt* statement_;
  int column_ = 0;
};

// One connection, for one thread at a time. After the first error every statement does nothing,
// so a caller runs many and asks once. A full disk is kResourceExhausted, and damage kDataLoss.
class Sqlite {
 public:
  static absl::StatusOr<std::unique_ptr<Sqlite>> Open(const fs::path& path);
  // Reads a file that nobody changes meanwhile, without its locks or its log. Statements fail with
  // kUnavailable once `stop` gives true.
  static absl::StatusOr<std::unique_ptr<Sqlite>> OpenImmutable(const fs::path& path,
                                                               std::function<bool()> stop);
  ~Sqlite();

  // `sql` is a literal: its prepared statement is kept under its address.
  template <typename... Values>
  void Run(const char* sql, const Values&... values) {
    Query(sql, [](Row&) {}, values...);
  }

  template <typename... Values>
  void Query(const char* sql, absl::FunctionRef<void(Row&)> on_row, const Values&... values) {
    sqlite3_stmt* statement = Prepare(sql);
    if (statement == nullptr) return;
    [[maybe_unused]] int position = 0;
    (Bind(statement, ++position, values), ...);
    Step(statement, on_row);
  }

  // Several statements, without values.
  void RunScript(const char* sql);

  // Records an error that the caller found in the rows.
  void ReportDamage(std::string_view what);

  const absl::Status& status() const { return status_; }
  // Returns the error and forgets it.
  absl::Status TakeStatus();
  bool in_transaction() const;

 private:
  Sqlite(sqlite3* handle, fs::path path) : handle_(handle), path_(std::move(path)) {}

  sqlite3_stmt* Prepare(const char* sql);
  void Step(sqlite3_stmt* statement, absl::FunctionRef<void(Row&)> on_row);
  void Check(int code);

  static void BindInt(sqlite3_stmt* statement, int position, int64_t value);
  static void Bind(sqlite3_stmt* statement, int position, std::integral auto value) {
    BindInt(statement, position, static_cast<int64_t>(value));
  }
  static void Bind(sqlite3_stmt* statement, int position, double value);
  static void Bind(sqlite3_stmt* statement, int position, std::string_view value);
  static void Bind(sqlite3_stmt* statement, int position, const std::optional<uint32_t>& value);
  static void Bind(sqlite3_stmt* statement, int position, const std::optional<double>& value);

  sqlite3* handle_;
  fs::path path_;
  std::unordered_map<const char*, sqlite3_stmt*> statements_;
  absl::Status status_;
  std::function<bool()> stop_;
};

}  // namespace cairn::db
