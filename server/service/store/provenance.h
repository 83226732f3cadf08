// A job's provenance.json, which says how the job was made and what it made. It repeats what the
// database knows, so that results can be understood, and found again, without the database. This is
// the only code that knows the file's keys.
#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "storage/db/records.h"

namespace cairn::server {

inline constexpr std::string_view kProvenanceName = "provenance.json";

struct Provenance {
  // A file or folder of the user's. It has a declared id, or else the digest of its content.
  struct Input {
    std::string id;
    std::string digest;
  };
  // An output of another job that this one uses.
  struct Use {
    std::string job_id;
    std::string job_name;
    std::string output;
    std::optional<std::string> digest;  // What the result was made from; unset before there is one.
  };
  struct Attempt {
    uint32_t number = 0;
    std::string outcome;  // In words, as in "out of memory".
    std::string started;  // In the form of RFC 3339.
    double seconds = 0;
    std::vector<std::string> workers;
    std::string code;         // The digest of its code snapshot, if it had one.
    nlohmann::json software;  // As server/service/ledger/software.h stores it; null if unknown.
    std::string workspace;    // Where it ran, if it was copied from a colleague.
  };

  // kFailedPrecondition: the text is no provenance of the format that this cairn reads. kDataLoss:
  // it says that it is, but a field is missing or has the wrong type.
  static absl::StatusOr<Provenance> Parse(std::string_view text);
  std::string Serialize() const;

  // As db::JobHistory::discarded_through, also for a file that does not say.
  uint32_t DiscardedThrough() const;

  std::string id;
  std::string kind;

  // These four may hold secrets, so a copy that is lent to colleagues has none of them.
  std::string canonical_form;
  nlohmann::json params;
  std::map<std::string, Input> inputs;  // By path.
  std::vector<std::string> names;       // As in "experiment/name".

  // db::JobHistory explains these.
  int32_t revision = 0;
  std::vector<uint32_t> finished;
  uint32_t last_attempt = 0;
  uint32_t result_attempt = 0;
  std::optional<uint32_t> discarded_through;
  bool mixed = false;
  uint64_t basis = 0;
  bool superseded = false;
  uint64_t accepted = 0;
  db::Sources sources;

  std::vector<Use> uses;
  std::vector<Attempt> attempts;
  std::vector<db::Output> outputs;
};

}  // namespace cairn::server
