#include "server/service/ledger/software.h"

#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "storage/db/software.h"

namespace cairn::server {
namespace {

using Versions = google::protobuf::Map<std::string, std::string>;
using SoftwareFields = std::map<std::string, std::string>;

nlohmann::json VersionsAsJson(const Versions& versions) {
  nlohmann::json map = nlohmann::json::object();
  for (const auto& [name, version] : versions) map[name] = version;
  return map;
}

nlohmann::json SoftwareAsJson(const v1::Software& software) {
  nlohmann::json record = nlohmann::json::object();
  if (!software.type().empty()) {
    record = {{"type", software.type()}, {"path", software.path()}, {"digest", software.digest()}};
  }
  for (const v1::Python& python : software.pythons()) {
    record["pythons"].push_back({{"interpreter", python.interpreter()},
                                 {"version", python.version()},
                                 {"packages", VersionsAsJson(python.packages())}});
  }
  if (!software.conda_packages().empty())
    record["conda_packages"] = VersionsAsJson(software.conda_packages());
  return record;
}

void ReadVersions(const nlohmann::json& record, const char* key, Versions& versions) {
  for (const auto& [name, version] : record.value(key, SoftwareFields())) versions[name] = version;
}

// Throws nlohmann::json::exception for anything that SoftwareAsJson did not make.
v1::Software SoftwareFromJson(const nlohmann::json& record) {
  v1::Software software;
  software.set_type(record.value("type", ""));
  software.set_path(record.value("path", ""));
  software.set_digest(record.value("digest", ""));
  for (const nlohmann::json& entry : record.value("pythons", nlohmann::json::array())) {
    v1::Python& python = *software.add_pythons();
    python.set_interpreter(entry.value("interpreter", ""));
    python.set_version(entry.value("version", ""));
    ReadVersions(entry, "packages", *python.mutable_packages());
  }
  ReadVersions(record, "conda_packages", *software.mutable_conda_packages());
  return software;
}

SoftwareFields FieldsOf(const v1::Software& software, bool with_packages) {
  SoftwareFields fields;
  if (!software.type().empty()) fields[software.type() + " digest"] = software.digest();
  for (int i = 0; i < software.pythons_size(); ++i) {
    const v1::Python& python = software.pythons(i);
    const std::string name = i == 0 ? "python" : absl::StrCat("python[", i, "]");
    fields[name] = python.version();
    fields[name + " (path)"] = python.interpreter();
    if (!with_packages) continue;
    for (const auto& [package, version] : python.packages())
      fields[absl::StrCat(name, ".packages.", package)] = version;
  }
  if (!with_packages) return fields;
  for (const auto& [package, version] : software.conda_packages())
    fields["conda.packages." + package] = version;
  return fields;
}

}  // namespace

void NoteSoftware(db::Database& db, const db::Attempt& attempt, const v1::Report& report) {
  // The number of an attempt that was handed back is used again.
  if (report.ending().outcome() == v1::OUTCOME_RETURNED) return;
  db::SetSoftware(db, attempt.job, attempt.number, SoftwareAsJson(report.software()).dump());
}

std::optional<v1::Software> ParseSoftware(const std::string& json) {
  try {
    return SoftwareFromJson(nlohmann::json::parse(json));
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

std::optional<v1::Software> SoftwareInProvenance(const Store& store, const std::string& job_id,
                                                 uint32_t attempt) {
  const absl::StatusOr<Provenance> record = store.ReadProvenance(job_id);
  if (!record.ok()) return std::nullopt;
  for (const Provenance::Attempt& entry : record->attempts) {
    if (entry.number == attempt && !entry.software.is_null()) {
      return ParseSoftware(entry.software.dump());
    }
  }
  return std::nullopt;
}

void LatestSoftware::Look(const Ledger& ledger, core::JobIndex index) {
  const core::Job& job = ledger.graph().job(index);
  id_ = job.id.ToHex();
  attempt_ =
      job.history().finished.empty() ? job.history().last_attempt : job.history().result_attempt;
  json_ = db::ReadSoftware(ledger.db, index)[attempt_];
}

std::optional<v1::Software> LatestSoftware::Get(const Store& store) const {
  return json_.empty() ? SoftwareInProvenance(store, id_, attempt_) : ParseSoftware(json_);
}

void AddSoftwareDifferences(const ComparedSoftware& first, const ComparedSoftware& second,
                            v1::DiffResponse& response) {
  // If nothing is known of one job, every package of the other would be a difference, so they are
  // left out.
  const bool both = first.software && second.software;
  std::map<std::string, std::pair<std::string, std::string>> sides;
  for (const auto& [field, text] : FieldsOf(first.software.value_or(v1::Software()), both))
    sides[field].first = nlohmann::json(text).dump();
  for (const auto& [field, text] : FieldsOf(second.software.value_or(v1::Software()), both))
    sides[field].second = nlohmann::json(text).dump();
  for (const auto& [field, texts] : sides) {
    if (texts.first == texts.second) continue;
    v1::Difference& difference = *response.add_differences();
    difference.set_field(field);
    difference.set_first(texts.first);
    difference.set_second(texts.second);
    difference.set_hashed((first.counts || texts.first.empty()) &&
                          (second.counts || texts.second.empty()) && !field.ends_with("(path)"));
  }
}

}  // namespace cairn::server
