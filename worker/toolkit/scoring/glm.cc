#include "worker/toolkit/scoring/glm.h"

#include <re2/re2.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/text/text_file.h"

namespace cairn::scoring {
namespace {

// Brackets or quotes keep the spaces at a field's ends.
std::string RuleField(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  // One of the rules in NIST's en20030506.glm lacks its last bracket.
  if (text.starts_with("[{") && text.ends_with('}')) return std::string(text.substr(1));
  const bool enclosed = text.size() >= 2 && ((text.front() == '[' && text.back() == ']') ||
                                             (text.front() == '"' && text.back() == '"'));
  return std::string(enclosed ? text.substr(1, text.size() - 2) : text);
}

// The file's first word says how its comments start.
std::string_view CommentMark(std::string_view text) {
  const std::string_view first = text.substr(0, text.find_first_of(" \t\n"));
  const bool is_mark = !first.empty() && first.find_first_not_of(";#%/!-") == std::string::npos;
  return is_mark && !first.starts_with(";;") ? first : ";;";
}

// A hyphen at either end of a word marks a fragment, and stays.
void SplitAtHyphens(std::string& text) {
  for (size_t i = 1; i + 1 < text.size(); ++i) {
    const char before = text[i - 1], after = text[i + 1];
    if (text[i] == '-' && before != ' ' && before != '(' && after != ' ' && after != ')')
      text[i] = ' ';
  }
}

// "( A B )" becomes "(A) (B)", and "( {A / B} )" becomes "{ (A) / (B) }".
std::string SpreadParentheses(std::string_view text) {
  std::string spread;
  while (!text.empty()) {
    const size_t close = std::min(text.find(')'), text.size());
    const size_t open = close < text.size() ? text.rfind('(', close) : std::string::npos;
    if (open == std::string::npos) {
      spread += text.substr(0, close + 1);
    } else {
      std::string inner(text.substr(open + 1, close - open - 1));
      const bool has_choices = absl::StrContains(inner, '{');
      if (has_choices) absl::StrReplaceAll({{"{", " { "}, {"/", " / "}, {"}", " } "}}, &inner);
      const std::vector<std::string_view> words = formats::SplitWords(inner);
      absl::StrAppend(&spread, text.substr(0, open), words.empty() ? "()" : "");
      for (size_t i = 0; i < words.size(); ++i) {
        const bool is_mark = has_choices && words[i].find_first_not_of("{/}@") == std::string::npos;
        absl::StrAppend(&spread, i > 0 ? " " : "", is_mark ? "" : "(", words[i],
                        is_mark ? "" : ")");
      }
    }
    text.remove_prefix(std::min(close + 1, text.size()));
  }
  return absl::StrReplaceAll(formats::CollapseSpaces(spread), {{"( ", "("}, {" )", ")"}});
}

}  // namespace

absl::StatusOr<Glm> Glm::Parse(std::string_view text, std::string_view name, Use use) {
  static const RE2 section(R"re(^;;\s*INPUT_DEPENDENT_APPLICATION\s*=\s*"([^"]*)")re");
  const std::string_view comment = CommentMark(text);
  Glm glm;
  Glm unused;  // The rules for other texts are checked too.
  bool applies = true;
  int64_t number = 0;
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    const std::string place = absl::StrCat(name, ":", ++number);
    line = absl::StripAsciiWhitespace(line);
    if (std::string users; RE2::PartialMatch(line, section, &users)) {
      const RE2 pattern("(?i)" + users, RE2::Quiet);
      if (!pattern.ok()) return Invalid(place, ": '", users, "' is not a regular expression");
      applies = RE2::PartialMatch(use.form, pattern) || RE2::PartialMatch(use.side, pattern);
    }
    line = line.substr(0, std::min(line.find(comment), line.find(";;")));
    if (line.empty()) continue;
    Glm& owner = applies ? glm : unused;
    const bool is_setting = line.starts_with('*') && !absl::StrContains(line, "=>");
    CAIRN_RETURN_IF_ERROR(
        WithContext(is_setting ? owner.ReadSetting(line) : owner.ReadRule(line), place));
  }
  if (!absl::StrContains(text, "=>")) return Invalid(name, " has no rule, such as `A => B`");
  return glm;
}

absl::Status Glm::ReadSetting(std::string_view line) {
  static const RE2 setting(R"(^\*\s*(\w+)[\s=:]*["']?([^"'\s]*))");
  std::string key, value;
  if (!RE2::PartialMatch(absl::AsciiStrToLower(line), setting, &key, &value))
    return Invalid("expected a setting such as `* case_sensitive = 'F'`");
  if (key != "case_sensitive" && key != "copy_no_hit") return absl::OkStatus();
  const std::optional<bool> on = value == "t" || value == "y"   ? true
                                 : value == "f" || value == "n" ? false
                                                                : ParseBool(value);
  if (!on) return Invalid(key, " must be 'T' or 'F'");
  (key == "copy_no_hit" ? copies_the_rest_ : case_sensitive_) = *on;
  return absl::OkStatus();
}

absl::Status Glm::ReadRule(std::string_view line) {
  // The result may hold slashes too, but none that is followed by a slot.
  static const RE2 with_context(R"((.*)/\s*(\[[^\]]*\]|[^/_\[\]{}]*?)\s*_+[^\s\[]*(.*))");
  const size_t arrow = line.find("=>");
  if (arrow == std::string::npos)
    return Invalid("expected a rule such as `A => B` or `A => B / [ ] __ [ ]`, or a comment");
  std::string_view to = line.substr(arrow + 2), before, after;
  RE2::FullMatch(to, with_context, &to, &before, &after);
  Rule rule = {RuleField(line.substr(0, arrow)), RuleField(to), RuleField(before),
               RuleField(after)};
  if (rule.from.empty()) return Invalid("the rule has nothing before its =>");
  const uint8_t first = absl::ascii_toupper(rule.from[0]);
  rules_[first].push_back(std::move(rule));
  return absl::OkStatus();
}

bool Glm::Fits(const Rule& rule, std::string_view text, size_t place) const {
  const auto has = [&](size_t at, std::string_view part) {
    return case_sensitive_ ? text.substr(at).starts_with(part)
                           : absl::StartsWithIgnoreCase(text.substr(at), part);
  };
  return place >= rule.before.size() && has(place - rule.before.size(), rule.before) &&
         has(place, rule.from) && has(place + rule.from.size(), rule.after);
}

std::string Glm::Rewrite(std::string_view text) const {
  std::string rewritten;
  for (size_t place = 0; place < text.size();) {
    const std::vector<Rule>& rules = rules_[static_cast<uint8_t>(absl::ascii_toupper(text[place]))];
    const auto rule =
        std::ranges::find_if(rules, [&](const Rule& one) { return Fits(one, text, place); });
    if (rule != rules.end()) {
      rewritten += rule->to;
      place += rule->from.size();
    } else {
      if (copies_the_rest_) rewritten += text[place];
      ++place;
    }
  }
  return rewritten;
}

int Glm::CountRulesForSmallLetters() const {
  int count = 0;
  for (const std::vector<Rule>& rules : rules_) {
    for (const Rule& rule : rules)
      count += std::ranges::any_of(rule.before + rule.from + rule.after, absl::ascii_islower);
  }
  return case_sensitive_ ? count : 0;
}

std::string TextFilter::Apply(std::string_view text) const {
  // The spaces let a rule for a whole word fit at the ends, and inside parentheses.
  std::string padded =
      absl::StrCat(" ", absl::StrReplaceAll(text, {{"(", "( "}, {")", " )"}}), " ");
  if (in_capitals) absl::AsciiStrToUpper(&padded);
  std::string rewritten = glm.Rewrite(padded);
  if (split_hyphens) SplitAtHyphens(rewritten);
  return SpreadParentheses(rewritten);
}

}  // namespace cairn::scoring
