// The columns of a list of utterances that say which part of a recording is meant. Every tool has
// its own names for them, so a name is understood by its words. A column that may have such a
// meaning is read or refused, and never passed over.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

#include "storage/formats/utterances/excerpt.h"

namespace cairn::formats {

struct Cell {
  std::string column;
  std::string value;  // Empty if the row has none. A list is written as in "[0,1]".
};

// The channels in text such as "1", "B", "left" or "[0, 1]"; none for a word such as "both".
std::optional<std::vector<int>> ParseChannels(std::string_view text);

// Makes an excerpt of each row. It remembers the meaning of each column's name, so use one reader
// for a whole list.
class ExcerptReader {
 public:
  enum class Role {
    kNone,
    kStart,
    kEnd,
    kDuration,
    kChannel,
    kSampleRate,
    // A column with one of these roles may have one of the meanings above, so each of its values is
    // checked.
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
    std::string word;               // The word of the name that gave the role.
    double seconds_per_unit = 1;    // 0 for samples.
    bool has_other_senses = false;  // For example, `to` is an end only if it holds a time.
  };

  // `row` has the cells besides the id, the audio, the speaker and the `transcript`.
  absl::StatusOr<Excerpt> Read(std::span<const Cell> row, std::string_view transcript);

 private:
  std::unordered_map<std::string, Meaning> meanings_;
};

}  // namespace cairn::formats
