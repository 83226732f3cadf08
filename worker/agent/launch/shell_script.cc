#include "worker/agent/launch/shell_script.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "base/shell_word.h"
#include "worker/agent/common/hooks_library.h"
#include "worker/agent/hooks/protocol.h"

namespace cairn::worker {
namespace {

bool IsAmong(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

// Reads just enough of the shell's grammar to know where commands begin and end.
class ScriptReader {
 public:
  explicit ScriptReader(std::string_view text) : text_(text) { ReadCommands(/*closed=*/false); }

  // If not, something was left open, and no place in the script is known to be outside of quotes.
  bool is_whole() const { return is_whole_ && heredocs_.empty(); }

  // The text from `start` to where reading has got, with its changes, which it takes away.
  std::string TakeChanged(size_t start) {
    std::string changed;
    const auto first = changes_.lower_bound(start);
    for (const auto& [place, change] : std::ranges::subrange(first, changes_.end())) {
      changed.append(text_.substr(start, place - start)).append(change.text);
      start = change.end;
    }
    changes_.erase(first, changes_.end());
    return changed.append(text_.substr(start, at_ - start));
  }

 private:
  // Commands joined by && and ||, inside one compound command.
  struct List {
    bool is_case = false;
    bool in_pattern = false;
    bool has_and = false;
    bool is_condition = false;  // Its failure only means "no", as in `[ -f x ] && ...`.
    std::string_view command;   // The first word of its present command.
  };
  struct Change {
    size_t end;  // Of what it replaces.
    std::string text;
  };
  struct Heredoc {
    std::string end;
    bool strips_tabs;
    bool expands;
  };
  // The commands of the script itself, or of a pair of parentheses.
  struct Level {
    std::vector<List> lists = {{}};
    bool at_command = true;
    bool goes_on = false;  // After an operator, a new line does not end the list.
    size_t last_end = 0;
  };

  static constexpr int kDeepest = 100;
  static constexpr size_t kLongestRewritten = 1 << 20;

  bool Sees(std::string_view word) const { return text_.substr(at_).starts_with(word); }
  bool Takes(std::string_view word) {
    if (!Sees(word)) return false;
    at_ += word.size();
    return true;
  }
  bool AtEnd() const { return at_ >= text_.size(); }
  void Insert(size_t place, std::string_view text) {
    changes_.emplace(place, Change{place, std::string(text)});
  }
  void GiveUp() {
    is_whole_ = false;
    at_ = text_.size();
  }
  void SkipEscaped() {
    at_ += text_[at_] == '\\' ? 2 : 1;
    if (at_ > text_.size()) GiveUp();
  }

  void EndList(Level& level) {
    List& list = level.lists.back();
    // `try && break` and `try && found=yes` ask a question too.
    const bool is_answer = IsAmong(list.command, {"break", "continue", "return", "exit"}) ||
                           (is_lone_word_ && list.command.find('=') != std::string_view::npos);
    if (list.has_and && !list.is_condition && !is_answer) {
      Insert(level.last_end, "; cairn_check");
    }
    list = {.is_case = list.is_case, .in_pattern = list.in_pattern};
    level.at_command = true;
  }

  void Join(Level& level, bool is_and) {
    List& list = level.lists.back();
    list.has_and = is_and;
    // As in `$cleanup && rm x`, with a variable that is true or false.
    list.is_condition |= is_lone_word_ && list.command.starts_with('$');
    list.is_condition |=
        IsAmong(list.command, {"[", "[[", "((", "!", "test", "grep", "cmp", "command", "type",
                               "which", "pgrep", "kill", "read"});
    list.command = {};
    level.at_command = level.goes_on = true;
  }

  // Returns whether it has taken one.
  bool ReadOperator(Level& level) {
    if (Takes("&&") || Takes("||")) {
      Join(level, text_[at_ - 1] == '&');
    } else if (Takes("|&") || Takes("|")) {
      if (level.lists.back().command != "!") level.lists.back().command = {};
      level.at_command = level.goes_on = true;
    } else if (Takes(";;&") || Takes(";;") || Takes(";&")) {
      EndList(level);
      level.lists.back().in_pattern = true;
    } else if (Takes(";")) {
      EndList(level);
    } else if (Takes("<<<") || Takes("&>") || Takes(">&") || Takes("<&") || Takes(">|")) {
      level.at_command = false;
    } else if (Takes("<<")) {
      ReadHeredocEnd();
      level.last_end = at_;
    } else if (Takes("&")) {
      Insert(at_, " cairn_started;");
      level.lists.back().has_and = false;
      EndList(level);
    } else {
      return false;
    }
    return true;
  }

  void TakeWord(Level& level, std::string_view word) {
    List& list = level.lists.back();
    const bool at_command = std::exchange(level.at_command, false);
    is_lone_word_ = at_command;
    if (word == "esac" && list.is_case && (at_command || list.in_pattern))
      return level.lists.pop_back();
    if (!at_command || list.in_pattern) return;
    if (word == "exit") Insert(at_ - word.size(), "cairn_");
    if (IsAmong(word, {"}", "fi", "done"})) {
      if (level.lists.size() > 1) level.lists.pop_back();
      return;
    }
    level.at_command =
        IsAmong(word, {"{", "if", "while", "until", "then", "else", "elif", "do", "!", "time"});
    if (IsAmong(word, {"{", "if", "while", "until", "for", "select", "case"})) {
      level.lists.push_back({.is_case = word == "case", .in_pattern = word == "case"});
    } else if (list.command.empty() && (!level.at_command || word == "!")) {
      list.command = word;
    }
  }

  void ReadCommands(bool closed) {
    if (++depth_ > kDeepest) GiveUp();
    Level level;
    while (!AtEnd()) {
      const size_t start = at_;
      if (Takes(" ") || Takes("\t") || Takes("\\\n")) continue;
      if (Sees("#")) {
        at_ = std::min(text_.find('\n', at_), text_.size());
      } else if (Takes("\n")) {
        if (!level.goes_on) EndList(level);
        ReadHeredocs();
      } else if (level.lists.back().in_pattern && (Takes("(") || Takes(")"))) {
        level.lists.back().in_pattern = text_[start] == '(';
        level.at_command = true;
      } else if (Takes(")")) {
        if (!closed) GiveUp();
        closed = false;
        break;
      } else if (!ReadOperator(level)) {
        const std::string_view word = ReadWord();
        TakeWord(level, word.starts_with("((") ? "((" : word);
        // A function's body follows its name.
        level.goes_on = word.ends_with("()") && !word.ends_with("=()");
        level.at_command |= level.goes_on;
        level.last_end = at_;
      }
    }
    if (closed || level.goes_on) GiveUp();
    EndList(level);
    --depth_;
  }

  std::string_view ReadWord() {
    const size_t start = at_;
    while (!AtEnd()) {
      if (Takes("<(") || Takes(">(")) {
        ReadSubstitution();
      } else if (Takes("((")) {
        SkipArithmetic();
      } else if (Takes("(")) {
        ReadCommands(/*closed=*/true);
      } else if (Sees("<") || Sees(">")) {
        if (at_ == start) ++at_;
        break;
      } else if (std::string_view(" \t\n;&|)").find(text_[at_]) != std::string_view::npos) {
        break;
      } else {
        ReadPiece(/*is_quoted=*/false);
      }
    }
    return text_.substr(start, at_ - start);
  }

  // One character of a word, or all that it opens.
  void ReadPiece(bool is_quoted) {
    if (Takes("$((")) {
      SkipArithmetic();
    } else if (Takes("$(")) {
      ReadSubstitution();
    } else if (Takes("${")) {
      ReadUpTo("}", is_quoted);
    } else if (Takes("`")) {
      Insert(at_, kSubstitution);
      SkipUpTo("`");
    } else if (!is_quoted && Takes("$'")) {
      SkipUpTo("'");
    } else if (!is_quoted && Takes("'")) {
      at_ = std::min(text_.find('\'', at_), text_.size());
      if (!Takes("'")) GiveUp();
    } else if (!is_quoted && Takes("\"")) {
      ReadUpTo("\"", /*is_quoted=*/true);
    } else if (!Takes("$$")) {
      SkipEscaped();
    }
  }

  void ReadUpTo(std::string_view closer, bool is_quoted) {
    if (++depth_ > kDeepest) GiveUp();
    while (!AtEnd() && !Sees(closer)) ReadPiece(is_quoted && !Sees("\""));
    if (!Takes(closer)) GiveUp();
    --depth_;
  }

  void SkipUpTo(std::string_view closer) {
    while (!AtEnd() && !Sees(closer)) SkipEscaped();
    if (!Takes(closer)) GiveUp();
  }

  void SkipArithmetic() {
    for (int open = 2; open > 0;) {
      if (AtEnd()) return GiveUp();
      open += int{Sees("(")} - int{Sees(")")};
      ReadPiece(/*is_quoted=*/false);
    }
  }

  void ReadSubstitution() {
    const size_t start = at_;
    const int heredocs_before = heredocs_read_;
    // $(<file) is a form of its own.
    if (!absl::StripLeadingAsciiWhitespace(text_.substr(at_)).starts_with('<')) {
      Insert(at_, kSubstitution);
    }
    ReadCommands(/*closed=*/true);
    if (!is_whole_ || heredocs_read_ == heredocs_before) return;
    // Bash 5.2 prints a substitution anew from its parse, and drops a ; that follows a heredoc. It
    // leaves quoted text alone.
    --at_;
    const std::string inner = TakeChanged(start);
    changes_.emplace(start, Change{at_++, "eval " + SingleQuoted(inner)});
    if (inner.size() > kLongestRewritten) GiveUp();
  }

  void ReadHeredocEnd() {
    const bool strips_tabs = Takes("-");
    while (Takes(" ") || Takes("\t")) {
    }
    const std::string_view word = ReadWord();
    std::string end = absl::StrReplaceAll(word, {{"'", ""}, {"\"", ""}, {"\\", ""}});
    const bool expands = end == word;
    heredocs_.push_back({std::move(end), strips_tabs, expands});
  }

  void ReadHeredocs() {
    for (const Heredoc& heredoc : std::exchange(heredocs_, {})) {
      ++heredocs_read_;
      while (true) {
        if (AtEnd()) return GiveUp();
        while (heredoc.strips_tabs && Takes("\t")) {
        }
        const size_t end = std::min(text_.find('\n', at_), text_.size());
        const bool is_last = text_.substr(at_, end - at_) == heredoc.end;
        if (is_last || !heredoc.expands) at_ = end;
        while (!AtEnd() && !Takes("\n")) ReadPiece(/*is_quoted=*/true);
        if (is_last) break;
      }
    }
  }

  // The && keeps errexit from taking the $? that the function passes on for a failure.
  static constexpr std::string_view kSubstitution = "cairn_substitution && :; ";

  const std::string_view text_;
  size_t at_ = 0;
  int depth_ = 0;
  bool is_whole_ = true;
  bool is_lone_word_ = false;      // The last word was also the first of its command.
  std::vector<Heredoc> heredocs_;  // Those whose text begins on the next line.
  int heredocs_read_ = 0;
  std::multimap<size_t, Change> changes_;
};

}  // namespace

std::string AddChecks(std::string_view script) {
  const std::string_view trimmed = absl::StripAsciiWhitespace(script);
  if (trimmed.find_first_of(";&|(`\n") == std::string_view::npos && !trimmed.starts_with(". ") &&
      !trimmed.starts_with("source ") && !trimmed.starts_with("eval ")) {
    return "";
  }
  ScriptReader reader(script);
  if (!reader.is_whole()) return std::string(script);
  std::string checked = reader.TakeChanged(0) + "\n\ncairn_exit";
  // After an error such as $((08)), bash drops the rest of a command and goes on with the next. So
  // the script becomes one command, unless its earlier lines change how later ones are parsed.
  if (absl::StrContains(script, "alias ") || absl::StrContains(script, "extglob")) return checked;
  return "{ " + checked + "; }";
}

std::vector<std::string> ShellCommandLine(const std::string& script) {
  // Debian's sh has no pipefail, so bash takes its place, and is made to read a script as this
  // machine's sh would.
  static const bool sh_is_bash = [] {
    std::error_code ignored;
    return fs::equivalent("/bin/sh", "/bin/bash", ignored);
  }();
  std::vector<std::string> argv = {"/bin/bash", "--posix"};
  if (!sh_is_bash) argv = {"/bin/bash", "--norc", "+B", "-O", "xpg_echo", "-O", "expand_aliases"};
  const std::string_view first_line = std::string_view(script).substr(0, script.find('\n'));
  if (first_line.starts_with("#!") && absl::StrContains(first_line, "bash"))
    argv = {"/bin/bash", "--norc"};
  const std::string checked = AddChecks(script);
  if (checked.empty()) {
    argv.insert(argv.end(), {"-c", "--", script, "sh"});
  } else {
    argv.insert(argv.end(), {"-c", ". \"$1\" || exit; shift; " + checked, "sh",
                             HooksFolder() / hooks::kShellPreludeName});
  }
  return argv;
}

}  // namespace cairn::worker
