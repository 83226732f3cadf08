#include "server/service/store/provenance.h"

#include <utility>

namespace cairn::server {
namespace {

constexpr int kProvenanceFormat = 1;

// A key is left out where its field is empty, false or 0, except for those that every file has.

nlohmann::json AttemptToJson(const Provenance::Attempt& attempt) {
  nlohmann::json entry;
  entry["number"] = attempt.number;
  entry["outcome"] = attempt.outcome;
  entry["started"] = attempt.started;
  entry["seconds"] = attempt.seconds;
  if (!attempt.workers.empty()) entry["workers"] = attempt.workers;
  if (!attempt.code.empty()) entry["code"] = attempt.code;
  if (!attempt.software.is_null()) entry["software"] = attempt.software;
  if (!attempt.workspace.empty()) entry["workspace"] = attempt.workspace;
  return entry;
}

Provenance::Attempt AttemptFromJson(const nlohmann::json& entry) {
  return {.number = entry.at("number"),
          .outcome = entry.at("outcome"),
          .started = entry.value("started", ""),
          .seconds = entry.value("seconds", 0.0),
          .workers = entry.value("workers", std::vector<std::string>()),
          .code = entry.value("code", ""),
          .software = entry.contains("software") ? entry["software"] : nlohmann::json(),
          .workspace = entry.value("workspace", "")};
}

nlohmann::json OutputToJson(const db::Output& output) {
  nlohmann::json entry;
  entry["digest"] = output.digest;
  entry["attempt"] = output.attempt;
  if (output.path.empty()) {
    entry["value"] = nlohmann::json::parse(output.json, nullptr, /*allow_exceptions=*/false);
  } else {
    entry["path"] = output.path;
    entry["stamp"] = output.stamp;
    entry["bytes"] = output.size_bytes;
    entry["folder"] = output.is_folder;
  }
  if (output.removed) entry["removed"] = true;
  return entry;
}

db::Output OutputFromJson(const std::string& name, const nlohmann::json& entry) {
  return {.name = name,
          .path = entry.value("path", ""),
          .json = entry.contains("value") ? entry["value"].dump() : "",
          .digest = entry.at("digest"),
          .stamp = entry.value("stamp", ""),
          .size_bytes = entry.value("bytes", int64_t{0}),
          .is_folder = entry.value("folder", false),
          .removed = entry.value("removed", false),
          .attempt = entry.at("attempt")};
}

// `file` is not const so that a missing key reads as null, which has no entries.
Provenance ProvenanceFromJson(nlohmann::json& file) {
  Provenance record = {.id = file.at("id"),
                       .kind = file.value("kind", ""),
                       .canonical_form = file.value("canonical_form", ""),
                       .names = file.value("names", std::vector<std::string>()),
                       .revision = file.at("revision"),
                       .finished = file.at("finished"),
                       .last_attempt = file.at("last_attempt"),
                       .result_attempt = file.at("result_attempt"),
                       .mixed = file.value("mixed", false),
                       .basis = file.value("basis", uint64_t{0}),
                       .superseded = file.value("superseded", false),
                       .accepted = file.value("accepted", uint64_t{0}),
                       .sources = db::SourcesFromJson(file["sources"])};
  record.params = std::move(file["params"]);
  if (file.contains("discarded_through")) {
    record.discarded_through = file["discarded_through"].get<uint32_t>();
  }
  for (const auto& [path, entry] : file["inputs"].items()) {
    record.inputs[path] = {.id = entry.value("id", ""), .digest = entry.value("digest", "")};
  }
  for (const nlohmann::json& entry : file["consumed"]) {
    record.uses.push_back(
        {entry.value("job", ""), entry.value("name", ""), entry.value("output", "")});
    if (entry.contains("digest")) record.uses.back().digest = entry["digest"].get<std::string>();
  }
  for (const nlohmann::json& entry : file["attempts"]) {
    record.attempts.push_back(AttemptFromJson(entry));
  }
  for (const auto& [name, entry] : file["outputs"].items()) {
    record.outputs.push_back(OutputFromJson(name, entry));
  }
  return record;
}

}  // namespace

absl::StatusOr<Provenance> Provenance::Parse(std::string_view text) {
  nlohmann::json file = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!file.is_object() || file["format"] != kProvenanceFormat ||
      !file["last_attempt"].is_number() || !file["result_attempt"].is_number()) {
    return absl::FailedPreconditionError("it is no provenance of a known format");
  }
  try {
    return ProvenanceFromJson(file);
  } catch (const nlohmann::json::exception& error) {
    return absl::DataLossError(error.what());
  }
}

std::string Provenance::Serialize() const {
  nlohmann::json file;
  file["format"] = kProvenanceFormat;
  file["id"] = id;
  file["kind"] = kind;
  if (!canonical_form.empty()) file["canonical_form"] = canonical_form;
  if (!params.is_null()) file["params"] = params;
  for (const auto& [path, input] : inputs) {
    file["inputs"][path][input.id.empty() ? "digest" : "id"] =
        input.id.empty() ? input.digest : input.id;
  }
  if (!names.empty()) file["names"] = names;
  file["revision"] = revision;
  file["finished"] = finished;
  file["last_attempt"] = last_attempt;
  file["result_attempt"] = result_attempt;
  if (discarded_through) file["discarded_through"] = *discarded_through;
  if (mixed) file["mixed"] = true;
  if (basis != 0) file["basis"] = basis;
  if (superseded) file["superseded"] = true;
  if (accepted != 0) file["accepted"] = accepted;
  if (!sources.empty()) file["sources"] = db::ToJson(sources);
  for (const Use& use : uses) {
    nlohmann::json& entry = file["consumed"].emplace_back();
    entry["job"] = use.job_id;
    entry["name"] = use.job_name;
    entry["output"] = use.output;
    if (use.digest) entry["digest"] = *use.digest;
  }
  for (const Attempt& attempt : attempts) file["attempts"].push_back(AttemptToJson(attempt));
  for (const db::Output& output : outputs) file["outputs"][output.name] = OutputToJson(output);
  return file.dump(1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

// A job succeeds once for each length that it reaches. If it has succeeded more often than that, it
// was rerun, and the first successes are the ones that were discarded.
uint32_t Provenance::DiscardedThrough() const {
  if (discarded_through) return *discarded_through;
  std::vector<uint32_t> successes;
  for (const Attempt& attempt : attempts) {
    if (attempt.outcome == "succeeded") successes.push_back(attempt.number);
  }
  return successes.size() > finished.size() ? successes[successes.size() - finished.size() - 1] : 0;
}

}  // namespace cairn::server
