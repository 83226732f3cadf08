#include "worker/toolkit/scoring/report.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/display.h"
#include "storage/formats/text/json_line.h"

namespace cairn::scoring {
namespace {

using Json = nlohmann::json;

constexpr int kAlignmentsFormat = 1;

struct CommonError {
  std::string_view reference;
  std::string_view hypothesis;
  int64_t count;
};

struct ErrorKind {
  AlignedWord::Mark mark;
  const char* name;
};

constexpr ErrorKind kErrorKinds[] = {{AlignedWord::kSubstituted, "confusions"},
                                     {AlignedWord::kDeleted, "deletions"},
                                     {AlignedWord::kInserted, "insertions"}};

std::vector<CommonError> Commonest(const Scores& scores, AlignedWord::Mark mark) {
  constexpr size_t kMost = 30;
  std::map<std::pair<std::string_view, std::string_view>, int64_t> counts;
  for (const ScoredUtterance& scored : scores.utterances) {
    for (const AlignedWord& word : scored.alignment)
      if (word.mark == mark) ++counts[{word.reference, word.hypothesis}];
  }
  std::vector<CommonError> errors;
  errors.reserve(counts.size());
  for (const auto& [words, count] : counts) errors.push_back({words.first, words.second, count});
  std::ranges::stable_sort(errors, std::greater(), &CommonError::count);
  errors.resize(std::min(errors.size(), kMost));
  return errors;
}

std::string DescribeErrors(const Counts& counts) {
  return absl::StrFormat("%d substituted, %d inserted, %d deleted", counts.substitutions,
                         counts.insertions, counts.deletions);
}

std::string Padded(std::string text, int width) {
  return text.append(std::max(0, width - Columns(text)), ' ');
}

void AppendSpeakers(const Scores& scores, std::string& text) {
  int width = Columns("speaker");
  for (const auto& [name, counts] : scores.speakers)
    width = std::max(width, Columns(Printable(name)));
  absl::StrAppend(&text, "\n", Padded("speaker", width),
                  "  sentences  wrong    words  correct  substituted  deleted  inserted     WER\n");
  for (const auto& [name, counts] : scores.speakers) {
    absl::StrAppendFormat(&text, "%s  %9d  %5d  %7d  %7d  %11d  %7d  %8d  %6s\n",
                          Padded(Printable(name), width), counts.sentences, counts.wrong_sentences,
                          counts.length(), counts.correct, counts.substitutions, counts.deletions,
                          counts.insertions,
                          counts.length() > 0 ? absl::StrFormat("%.2f", counts.percent()) : "-");
  }
}

void AppendAlignment(const ScoredUtterance& scored, std::string& text) {
  constexpr int kLineWidth = 86;
  absl::StrAppend(&text, "\n", Printable(scored.utterance->id), ": ", DescribeErrors(scored.words),
                  "\n");
  for (auto word = scored.alignment.begin(); word != scored.alignment.end();) {
    std::string lines[] = {"  reference:  ", "  hypothesis: ", "              "};
    for (int used = 0; word != scored.alignment.end(); ++word) {
      const std::string sides[] = {Printable(word->reference), Printable(word->hypothesis)};
      const int width = std::max({1, Columns(sides[0]), Columns(sides[1])});
      if (used > 0 && used + width > kLineWidth) break;
      used += width + 1;
      for (int i = 0; i < 2; ++i)
        lines[i] += Padded(sides[i].empty() ? std::string(width, '*') : sides[i], width + 1);
      lines[2] +=
          Padded(word->mark == AlignedWord::kCorrect ? "" : std::string(1, word->mark), width + 1);
    }
    for (const std::string& line : lines)
      absl::StrAppend(&text, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
}

}  // namespace

std::string Summary(const Scores& scores, const Counts& characters,
                    std::array<double, 2> interval) {
  const Counts& words = scores.words;
  std::string text = absl::StrFormat(
      "WER %.2f%% of %d words: %s\nCER %.2f%% of %d characters: %s\nSER %.2f%% of %d sentences\n"
      "the WER's 95%% interval is %.2f%% to %.2f%%\n",
      words.percent(), words.length(), DescribeErrors(words), characters.percent(),
      characters.length(), DescribeErrors(characters),
      100.0 * words.wrong_sentences / words.sentences, words.sentences, interval[0], interval[1]);
  for (const std::string& note : scores.notes) absl::StrAppend(&text, Printable(note), "\n");
  return text;
}

std::string TextReport(const Scores& scores) {
  std::string text;
  AppendSpeakers(scores, text);
  for (const auto& [mark, name] : kErrorKinds) {
    const std::vector<CommonError> errors = Commonest(scores, mark);
    if (!errors.empty()) absl::StrAppend(&text, "\nthe commonest ", name, "\n");
    for (const CommonError& error : errors) {
      absl::StrAppendFormat(&text, "%7d  %s%s%s\n", error.count, Printable(error.reference),
                            mark == AlignedWord::kSubstituted ? " -> " : "",
                            Printable(error.hypothesis));
    }
  }
  for (const ScoredUtterance& scored : scores.utterances)
    if (scored.words.errors() > 0) AppendAlignment(scored, text);
  return text;
}

Json CountsJson(const Counts& counts) {
  return {{"wer", counts.length() > 0 ? Json(counts.percent()) : Json()},
          {"length", counts.length()},
          {"correct", counts.correct},
          {"substitutions", counts.substitutions},
          {"deletions", counts.deletions},
          {"insertions", counts.insertions},
          {"sentences", counts.sentences},
          {"wrong_sentences", counts.wrong_sentences}};
}

std::string AlignmentLines(const Scores& scores, const Counts& characters,
                           std::array<double, 2> interval) {
  Json head = {{"format", kAlignmentsFormat},
               {"total", CountsJson(scores.words)},
               {"cer", characters.percent()},
               {"wer_interval", interval},
               {"notes", scores.notes}};
  for (const auto& [name, counts] : scores.speakers) head["speakers"][name] = CountsJson(counts);
  for (const auto& [mark, name] : kErrorKinds) {
    Json& list = head[name] = Json::array();
    for (const CommonError& error : Commonest(scores, mark)) {
      list.push_back({{"reference", error.reference},
                      {"hypothesis", error.hypothesis},
                      {"count", error.count}});
    }
  }
  std::string text = formats::JsonLine(head);
  for (const ScoredUtterance& scored : scores.utterances) {
    std::string marks;
    std::vector<std::string_view> right, heard;
    for (const AlignedWord& word : scored.alignment) {
      marks += static_cast<char>(word.mark);
      right.push_back(word.reference);
      heard.push_back(word.hypothesis);
    }
    text += formats::JsonLine({{"id", scored.utterance->id},
                               {"speaker", scored.speaker},
                               {"has_audio", scored.utterance->has_audio},
                               {"marks", marks},
                               {"reference", right},
                               {"hypothesis", heard}});
  }
  return text;
}

}  // namespace cairn::scoring
