// Kaldi's, Sphinx's and flashlight's lexica, and lists of words. No header tells them apart, so
// what most lines look like decides what every line must have.
#include <algorithm>
#include <cmath>
#include <span>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/text/text_file.h"
#include "worker/toolkit/data/lexicon/lexicon_formats.h"

namespace cairn::data {
namespace {

struct LexiconLine {
  int64_t number = 0;
  std::vector<std::string_view> fields;  // Not empty.
  size_t fields_before_tab = 0;          // 0 unless a tab lies between two fields.
  bool starts_with_tab = false;
};

// What most lines have.
struct LineLayout {
  bool has_tabs = false;
  bool has_tokens = false;
  bool has_probabilities = false;
  bool is_spreadsheet = false;
};

bool IsDigits(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

bool StartsComment(std::string_view field) { return field == "#" || field == "##"; }

// Whether the field is a number such as 0.5. A whole number may be a phoneme, but such a number
// never is.
bool IsFraction(std::string_view field) {
  return !absl::ascii_isalpha(field[0]) && !IsDigits(field) && ParseFloat(field).has_value();
}

std::vector<LexiconLine> SplitLexiconLines(std::string_view text) {
  std::vector<LexiconLine> lines;
  int64_t number = 0;
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    const bool starts_with_tab = line.starts_with('\t');
    line = absl::StripAsciiWhitespace(line);
    std::vector<std::string_view> fields = formats::SplitWords(line);
    if (fields.empty() || line.starts_with(";;")) continue;
    const size_t tab = line.find('\t');
    const auto is_before = [&](std::string_view field) { return field.data() < &line[tab]; };
    const size_t before = tab == line.npos ? 0 : std::ranges::count_if(fields, is_before);
    lines.push_back({number, std::move(fields), before, starts_with_tab});
  }
  return lines;
}

// "#" may also be a word or a token. It starts a comment if what follows it are not the tokens of
// other lines.
void DropComments(std::vector<LexiconLine>& lines) {
  const auto has_mark = [](const LexiconLine& line) {
    return std::ranges::any_of(line.fields, StartsComment);
  };
  if (std::ranges::none_of(lines, has_mark)) return;
  absl::flat_hash_set<std::string_view> tokens = {"#"};
  for (const LexiconLine& line : lines) {
    const auto mark = std::ranges::find_if(line.fields, StartsComment);
    if (mark != line.fields.begin()) tokens.insert(line.fields.begin() + 1, mark);
  }
  for (LexiconLine& line : lines) {
    const auto mark = std::ranges::find_if(line.fields, StartsComment);
    const auto is_token = [&](std::string_view field) { return tokens.contains(field); };
    if (mark == line.fields.end()) continue;
    if (line.fields.size() == 1 || !std::all_of(mark + 1, line.fields.end(), is_token))
      line.fields.erase(mark, line.fields.end());
  }
  std::erase_if(lines, [](const LexiconLine& line) { return line.fields.empty(); });
}

// Kaldi's words.txt numbers its words, and other lists count them.
void DropNumbers(std::vector<LexiconLine>& lines) {
  const auto is_numbered = [](const LexiconLine& line) {
    return line.fields.size() == 2 && IsDigits(line.fields[1]);
  };
  if (!std::ranges::all_of(lines, is_numbered)) return;
  for (LexiconLine& line : lines) line.fields.pop_back();
}

LineLayout LayoutOfMost(const std::vector<LexiconLine>& lines) {
  const auto most = [&](const auto& has) {
    return 2 * std::ranges::count_if(lines, has) >= std::ssize(lines);
  };
  const auto has_probability = [](const LexiconLine& line) {
    if (line.fields.size() < 2) return false;
    const std::string_view field = line.fields[1];
    return (field == "1" && line.fields[0][0] != '1') || IsFraction(field) ||
           field.starts_with("0,") || field.starts_with("1,");
  };
  const auto is_row = [](const LexiconLine& line) {
    const std::string_view word = line.fields[0];
    const std::string_view next = line.fields.size() > 1 ? line.fields[1] : "";
    return word.starts_with('"') || word.find_first_of(",;") < word.size() - 1 ||
           (next.find('.') == 1 && next.find_first_of(",;") != next.npos);
  };
  return {.has_tabs = most([](const LexiconLine& line) { return line.fields_before_tab == 1; }),
          .has_tokens = most([](const LexiconLine& line) { return line.fields.size() > 1; }),
          .has_probabilities = most(has_probability),
          .is_spreadsheet = most(is_row)};
}

// Sphinx numbers a word's variants: A, A(2).
std::string_view WithoutVariantNumber(std::string_view word) {
  const size_t open = word.rfind('(');
  const bool is_numbered = open != word.npos && open > 0 && word.ends_with(')') &&
                           IsDigits(word.substr(open + 1, word.size() - open - 2));
  return is_numbered ? word.substr(0, open) : word;
}

// Kaldi's #0, #1 and so on, which only its search graphs use.
bool IsDisambiguation(std::string_view field) {
  return field.starts_with('#') && IsDigits(field.substr(1));
}

bool IsAnyOf(std::string_view word, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(names, [&](auto name) { return absl::EqualsIgnoreCase(word, name); });
}

absl::Status AddLexiconLine(const LexiconLine& line, const LineLayout& layout, Lexicon& lexicon) {
  if (layout.has_tabs && line.starts_with_tab && line.fields_before_tab == 0)
    return Invalid("this line has no word before its tab; add it, or remove the line");
  std::span<const std::string_view> rest = line.fields;
  const bool is_phrase = layout.has_tabs && line.fields_before_tab > 1 &&
                         line.fields_before_tab < rest.size() && !ParseFloat(rest[1]);
  const size_t words = is_phrase ? line.fields_before_tab : 1;
  Pronunciation entry{
      .word = std::string(WithoutVariantNumber(absl::StrJoin(rest.first(words), " "))),
      .line = line.number};
  rest = rest.subspan(words);
  if (entry.word == "#0" || IsAnyOf(entry.word, {"<s>", "</s>", "<eps>", "<sil>", "!sil"}))
    return absl::OkStatus();
  if (!layout.has_tokens && !rest.empty()) {
    return Invalid("'", rest[0], "' follows the word '", entry.word,
                   "', but most lines have a word alone; give every word its phonemes, or none");
  }
  if (!rest.empty() && (layout.has_probabilities || IsFraction(rest[0]))) {
    const double probability = ParseFloat(rest[0]).value_or(0);
    if (probability <= 0 || probability > 1) {
      return Invalid("'", entry.word, "' has '", rest[0],
                     "' where its probability is due; write a number such as 0.5, above 0 and at "
                     "most 1");
    }
    entry.log_probability = static_cast<float>(std::log(probability));
    // Kaldi's lexiconp_silprob.txt goes on with three numbers for the silence around the word.
    const bool has_silence = rest.size() > 4 && IsFraction(rest[1]) &&
                             ParseFloat(rest[2]).has_value() && ParseFloat(rest[3]).has_value();
    rest = rest.subspan(has_silence ? 4 : 1);
  }
  if (rest.size() > 1 && IsDisambiguation(rest.back())) rest = rest.first(rest.size() - 1);
  if (layout.has_tokens && rest.empty()) {
    return Invalid("the word '", entry.word,
                   "' has no phonemes, as other words do; add them, or remove the line");
  }
  entry.phonemes.assign(rest.begin(), rest.end());
  const bool is_mark = IsAnyOf(entry.word, {"<unk>", "<spoken_noise>", "<noise>"});
  (is_mark ? lexicon.marks : lexicon.entries).push_back(std::move(entry));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Lexicon> ReadLexiconLines(const fs::path& path) {
  CAIRN_ASSIGN_OR_RETURN(const std::string text, formats::ReadTextFile(path));
  const std::string& name = path.native();
  std::vector<LexiconLine> lines = SplitLexiconLines(text);
  DropComments(lines);
  DropNumbers(lines);
  const LineLayout layout = LayoutOfMost(lines);
  if (layout.is_spreadsheet && !lines.empty()) {
    return Invalid(name, ":", lines[0].number,
                   ": most lines are quoted, or split by commas or semicolons; put spaces or a tab "
                   "between a word and its phonemes, without quotes");
  }
  Lexicon lexicon;
  lexicon.entries.reserve(lines.size());
  for (const LexiconLine& line : lines) {
    if (line.fields[0] == "\\data\\")
      return Invalid(name, ":", line.number, ": this is an ARPA language model, not a lexicon");
    if (const absl::Status status = AddLexiconLine(line, layout, lexicon); !status.ok())
      return WithContext(status, absl::StrCat(name, ":", line.number));
  }
  return lexicon;
}

}  // namespace cairn::data
