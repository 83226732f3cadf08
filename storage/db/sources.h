// The user's files that a job ran, which its id does not cover (docs/writing/ids.md).
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <utility>
#include <vector>

namespace cairn::db {

struct SourceFile {
  std::string path;
  std::string digest;  // These two as in v1::SourceFile.
  bool is_input = false;
  std::string accepted;  // What the user has allowed the file to be instead.

  bool operator==(const SourceFile&) const = default;

  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const SourceFile& file) {
    return Hash::combine(std::move(hash), file.path, file.digest, file.accepted);
  }
};

// Sorted by path and digest. A file that was edited between two attempts is in the list twice.
using Sources = std::vector<SourceFile>;

// Merges two lists. Where both have a file with the same digest, the entry of `first` stays.
Sources Unite(Sources first, const Sources& second);

nlohmann::json ToJson(const Sources& sources);
// Throws nlohmann::json::exception for anything that ToJson did not make.
Sources SourcesFromJson(const nlohmann::json& list);

}  // namespace cairn::db
