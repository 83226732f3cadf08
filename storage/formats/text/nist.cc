#include "storage/formats/text/nist.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <unordered_set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/display.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/text/text_file.h"

namespace cairn::formats {
namespace {

using NistFields = std::span<const std::string_view>;

bool IsNistComment(NistFields fields) {
  return fields.empty() || fields[0].starts_with(";;") || fields[0] == ";";
}

absl::StatusOr<double> NistSeconds(std::string_view field, std::string_view what) {
  const std::optional<double> seconds = ParseFloat(field);
  if (seconds && std::abs(*seconds) <= 1e12) return *seconds;
  return Invalid("the ", what, " '", Shorten(Printable(field), 40),
                 "' is not a number of seconds, such as 1.25");
}

absl::StatusOr<TrnLine> ParseTrnLine(NistFields fields) {
  const std::string line = absl::StrJoin(fields, " ");
  const size_t open = line.rfind('(');
  if (open == std::string::npos || line.find(')', open) != line.size() - 1) {
    return Invalid("a line of a trn file ends with its id in parentheses, as in `one two (a-1)`");
  }
  TrnLine parsed = {.id = CollapseSpaces(line.substr(open + 1, line.size() - open - 2)),
                    .text = CollapseSpaces(line.substr(0, open))};
  if (parsed.id.empty()) return Invalid("the parentheses at the end of the line hold no id");
  return parsed;
}

absl::StatusOr<StmLine> ParseStmLine(NistFields fields) {
  if (fields.size() < 5) {
    return Invalid("a line of an stm file is `recording channel speaker start end words`");
  }
  StmLine parsed = {std::string(fields[0]), std::string(fields[1]), std::string(fields[2])};
  CAIRN_ASSIGN_OR_RETURN(parsed.start, NistSeconds(fields[3], "start"));
  CAIRN_ASSIGN_OR_RETURN(parsed.end, NistSeconds(fields[4], "end"));
  if (parsed.end < parsed.start) {
    return Invalid("the segment ends at ", fields[4], ", before its start at ", fields[3],
                   "; an stm file has the end there, and not the duration");
  }
  fields = fields.subspan(5);
  if (!fields.empty() && fields[0].starts_with('<')) {
    parsed.labels = fields[0];
    fields = fields.subspan(1);
  }
  parsed.text = absl::StrJoin(fields, " ");
  return parsed;
}

absl::StatusOr<CtmLine> ParseCtmLine(NistFields fields) {
  if (fields.size() < 5) {
    return Invalid("a line of a ctm file is `recording channel start duration word`");
  }
  CtmLine parsed = {.recording = std::string(fields[0]),
                    .channel = std::string(fields[1]),
                    .word = std::string(fields[4])};
  for (const std::string_view mark : {"<ALT_BEGIN>", "<ALT>", "<ALT_END>"}) {
    if (absl::EqualsIgnoreCase(parsed.word, mark)) return parsed;
  }
  // Two ampersands mark a time that is in doubt.
  CAIRN_ASSIGN_OR_RETURN(parsed.start, NistSeconds(absl::StripPrefix(fields[2], "&&"), "start"));
  CAIRN_ASSIGN_OR_RETURN(parsed.duration, NistSeconds(fields[3], "duration"));
  // A second word in the place of the confidence would be lost.
  if (fields.size() > 5 && !ParseFloat(fields[5]) && !absl::EqualsIgnoreCase(fields[5], "NA") &&
      fields[5] != "<NA>" && !fields[5].starts_with(";;")) {
    return Invalid("the confidence '", Shorten(Printable(fields[5]), 40),
                   "' is neither a number nor NA; a ctm file has one word on each line");
  }
  return parsed;
}

template <typename Line>
absl::StatusOr<std::vector<Line>> ParseNistLines(std::string_view text, std::string_view name,
                                                 absl::StatusOr<Line> (*parse)(NistFields)) {
  std::vector<Line> lines;
  int64_t number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    const std::vector<std::string_view> fields = SplitWords(line);
    if (IsNistComment(fields)) continue;
    absl::StatusOr<Line> parsed = parse(fields);
    // sclite takes two stars for a comment too, but a transcript may begin with them.
    if (!parsed.ok() && line.starts_with("**")) continue;
    if (!parsed.ok()) return WithContext(parsed.status(), absl::StrCat(name, ":", number));
    lines.emplace_back(*std::move(parsed)).line = number;
  }
  return lines;
}

}  // namespace

absl::StatusOr<std::vector<TrnLine>> ParseTrn(std::string_view text, std::string_view name) {
  return ParseNistLines(text, name, ParseTrnLine);
}

absl::StatusOr<std::vector<StmLine>> ParseStm(std::string_view text, std::string_view name) {
  CAIRN_ASSIGN_OR_RETURN(std::vector<StmLine> lines, ParseNistLines(text, name, ParseStmLine));
  std::unordered_set<std::string> taken;
  for (StmLine& line : lines) {
    line.id = absl::StrFormat("%s_%s_%08d_%08d", line.recording, line.channel,
                              std::llround(1000 * line.start), std::llround(1000 * line.end));
    if (!taken.insert(line.id).second) absl::StrAppend(&line.id, "_", line.speaker);
  }
  return lines;
}

absl::StatusOr<std::vector<CtmLine>> ParseCtm(std::string_view text, std::string_view name) {
  return ParseNistLines(text, name, ParseCtmLine);
}

bool IsIgnoredSegment(std::string_view text) {
  return absl::StrContainsIgnoreCase(text, "IGNORE_TIME_SEGMENT_IN_SCORING") ||
         absl::StrContainsIgnoreCase(text, "IGNORETIMESEGMENTINSCORING");
}

NistForm NistFormOf(std::string_view text, std::string_view name, NistForm likelier) {
  if (absl::StripLeadingAsciiWhitespace(text).starts_with("{\"")) return NistForm::kNone;
  const std::string lower = absl::AsciiStrToLower(name);
  const std::string_view unpacked = absl::StripSuffix(lower, ".gz");
  if (unpacked.ends_with(".trn")) return NistForm::kTrn;
  if (unpacked.ends_with(".stm")) return NistForm::kStm;
  if (unpacked.ends_with(".ctm")) return NistForm::kCtm;

  constexpr int kLinesToJudge = 200;
  int lines = 0, trn = 0, stm = 0, ctm = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    const std::vector<std::string_view> fields = SplitWords(line);
    if (IsNistComment(fields)) continue;
    trn += ParseTrnLine(fields).ok();
    stm += ParseStmLine(fields).ok();
    ctm += ParseCtmLine(fields).ok();
    // The header of a table fits none, whatever its rows hold.
    if (trn + stm + ctm == 0 || ++lines == kLinesToJudge) break;
  }
  const int most = std::max({trn, stm, ctm});
  if (2 * most <= lines) return NistForm::kNone;
  if (ctm == most && (stm < most || likelier == NistForm::kCtm)) return NistForm::kCtm;
  return stm == most ? NistForm::kStm : NistForm::kTrn;
}

}  // namespace cairn::formats
