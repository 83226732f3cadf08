// The columns of a list of utterances that say which part of a recording is meant. Every tool has
// its own names for them, so a name is understood by its words. A column that may have such a
// meaning is read or refused, and never passed over.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

#include "storage/formats/excerpt.h"

namespace cairn::formats {

struct Cell {
  std::string column;
  std::string value;  // Empty if the row has none. A list is written as in "[0,1]".
};

// The channels in text such as "1", "B", "left" or "[0, 1]"; none for a word such as "both".
std::optional<std::vector<int>> ParseChannels(std::string_view text);

// Remembers what it has made of each name, so use one for a whole list.
class ExcerptReader {
 public:
  enum class Role {
    kNone,
    kStart,
    kEnd,
    kDuration,
    kChannel,
    kSampleRate,
    // These may have one of the roles above.
    kMaybeBound,
    kMaybeDuration,
    kMaybeLength,
    kMaybeMoment,
    kMaybeRange,
    kMaybeChannel,
    kUnknown,
  };

  struct Meaning {
    Role role = Role::kUnknown;
    std::string word;               // The one that gave the role.
    double seconds_per_unit = 1;    // 0 for samples.
    bool has_other_senses = false;  // As `to` has, which is an end only if it holds a time.
  };

  // `row` has the cells besides the id, the audio, the speaker and the `transcript`.
  absl::StatusOr<Excerpt> Read(std::span<const Cell> row, std::string_view transcript);

 private:
  std::unordered_map<std::string, Meaning> meanings_;
};

}  // namespace cairn::formats
