// The lines of NIST's trn, stm and ctm files, as they are written. What their words mean, such as
// alternatives in braces, is left to the caller. Errors start with `name` and the line's number.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace cairn::formats {

// WORDS (ID)
struct TrnLine {
  std::string id;
  std::string text;  // Words between single spaces.
  int64_t line = 0;
};

// RECORDING CHANNEL SPEAKER START END [<LABELS>] WORDS
struct StmLine {
  std::string recording;
  std::string channel;
  std::string speaker;
  double start = 0;  // In seconds.
  double end = 0;
  std::string labels;  // With their brackets, or empty.
  std::string text;
  int64_t line = 0;
  // An stm file has no ids, so this one is made of the recording, the channel and the times, and
  // also of the speaker if an earlier segment has those.
  std::string id;
};

// RECORDING CHANNEL START DURATION WORD [CONFIDENCE ...]
struct CtmLine {
  std::string recording;
  std::string channel;
  double start = 0;  // Both are 0 for <ALT_BEGIN>, <ALT> and <ALT_END>, which have no times.
  double duration = 0;
  std::string word;
  int64_t line = 0;
};

// `text` is as ReadTextFile gives it. Empty lines and comments are skipped.
absl::StatusOr<std::vector<TrnLine>> ParseTrn(std::string_view text, std::string_view name);
absl::StatusOr<std::vector<StmLine>> ParseStm(std::string_view text, std::string_view name);
absl::StatusOr<std::vector<CtmLine>> ParseCtm(std::string_view text, std::string_view name);

// Whether a segment's text says that it is not transcribed: IGNORE_TIME_SEGMENT_IN_SCORING.
bool IsIgnoredSegment(std::string_view text);

enum class NistForm { kNone, kTrn, kStm, kCtm };

// Tells the form by the ending of `name`, or else by the first lines, since such files are often
// called .ref or .hyp. Lines with a number for a word or a speaker fit both stm and ctm; `likelier`
// then decides.
NistForm NistFormOf(std::string_view text, std::string_view name,
                    NistForm likelier = NistForm::kStm);

}  // namespace cairn::formats
