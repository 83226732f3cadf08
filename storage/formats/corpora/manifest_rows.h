// From the rows of a manifest, in whichever file format, to utterances.
#pragma once

#include <array>
#include <span>

#include "storage/formats/utterances/excerpt_columns.h"
#include "storage/formats/utterances/utterance_list.h"

namespace cairn::formats {

enum Field { kId, kAudio, kMember, kText, kSpeaker, kFieldCount };
using Fields = std::array<std::optional<std::string>, kFieldCount>;

// Where a row has each field.
struct Columns {
  explicit Columns(std::vector<std::string> names);

  std::array<std::optional<size_t>, kFieldCount> places;
  // A rival is a further column whose name could mean the same field, as `path` beside `wav`. It
  // must not contradict the column that is read.
  std::vector<std::pair<Field, size_t>> rivals;
  std::vector<size_t> others;
};

// Fails if a rival in `row` contradicts the column that is read.
absl::Status CheckRivals(const Columns& columns, std::span<const Cell> row);

// Turns the rows of one manifest into utterances. It makes the ids that rows lack, and checks that
// no id occurs twice.
class Collector {
 public:
  explicit Collector(const fs::path& manifest);

  std::string Place(int64_t line) const;
  // The path of a file that the manifest lists.
  fs::path Locate(const std::string& listed) const;

  // The errors of these two name the file and the line.
  absl::Status Add(Fields fields, std::span<const Cell> others, int64_t line, Origin origin = {});
  absl::StatusOr<UtteranceList> Finish();

 private:
  struct Row {
    int64_t line;
    bool states_id;
    std::string audio;  // As it is written.
  };

  absl::StatusOr<Utterance> Convert(const Fields& fields, std::span<const Cell> others);
  void TellChannelsApart();
  void NameRecordings();

  fs::path manifest_;
  AudioLocator locator_;
  ExcerptReader excerpts_;
  std::vector<Utterance> utterances_;
  std::vector<Row> rows_;
};

}  // namespace cairn::formats
