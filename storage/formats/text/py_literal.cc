#include "storage/formats/text/py_literal.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/utf8.h"

namespace cairn::formats {
namespace {

using Kind = PyValue::Kind;

constexpr int kMaxDepth = 64;

class Parser {
 public:
  explicit Parser(std::string_view text) : whole_(text), rest_(text) {}

  absl::StatusOr<PyValue> ParseAll() {
    CAIRN_ASSIGN_OR_RETURN(PyValue value, Value(0));
    SkipBlanks();
    if (!rest_.empty()) return Expected("the end of the text");
    return value;
  }

 private:
  absl::Status Expected(std::string_view what) const {
    return Invalid("line ", 1 + std::count(whole_.begin(), rest_.begin(), '\n'), ": expected ",
                   what, rest_.empty() ? ", but the text ends" : "");
  }

  void SkipBlanks() {
    while ((rest_ = absl::StripLeadingAsciiWhitespace(rest_)).starts_with('#')) {
      rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
    }
  }

  bool Consume(char wanted) {
    SkipBlanks();
    if (!rest_.starts_with(wanted)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  // A dotted name or an unsigned number.
  std::string_view Word() {
    SkipBlanks();
    size_t size = 0;
    for (; size < rest_.size(); ++size) {
      const char c = rest_[size];
      const bool exponent_sign = (c == '-' || c == '+') && size > 0 &&
                                 !absl::ascii_isalpha(rest_[0]) && (rest_[size - 1] | 32) == 'e';
      if (!absl::ascii_isalnum(c) && c != '_' && c != '.' && !exponent_sign) break;
    }
    const std::string_view word = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return word;
  }

  bool AtQuote() const { return rest_.starts_with('\'') || rest_.starts_with('"'); }

  absl::StatusOr<PyValue> Value(int depth) {
    if (depth > kMaxDepth) return Expected("less deeply nested data");
    if (Consume('{')) return Items(Kind::kDict, '}', depth);
    if (Consume('[')) return Items(Kind::kList, ']', depth);
    if (Consume('(')) return Items(Kind::kTuple, ')', depth);
    if (const bool negative = Consume('-'); negative || Consume('+')) {
      CAIRN_ASSIGN_OR_RETURN(PyValue value, Value(depth + 1));
      if (!value.number()) return Expected("a number after the sign");
      if (negative) value.integer = -value.integer, value.real = -value.real;
      return value;
    }
    const std::string_view word = Word();
    if (AtQuote() && (word.empty() || word == "u" || word == "b")) return String(word == "b");
    if (word == "None") return PyValue();
    if (word == "True" || word == "False") return PyValue::Bool(word == "True");
    if (int64_t integer; absl::SimpleAtoi(word, &integer)) return PyValue::Int(integer);
    if (double real; absl::SimpleAtod(word, &real)) return PyValue::Float(real);
    if (word.empty() || !Consume('(')) return Expected("a value");
    CAIRN_ASSIGN_OR_RETURN(PyValue call, Items(Kind::kCall, ')', depth));
    call.text = word;
    return UnwrapNumber(std::move(call));
  }

  static PyValue UnwrapNumber(PyValue call) {
    const std::string& name = call.text;
    if (call.items.size() != 2 ||
        !(name == "float" || name.starts_with("np.") || name.starts_with("numpy."))) {
      return call;
    }
    const PyValue& inner = call.items[1];
    if (inner.number()) return inner;
    if (double real; absl::SimpleAtod(inner.text, &real)) return PyValue::Float(real);
    return call;
  }

  absl::StatusOr<PyValue> Items(Kind kind, char close, int depth) {
    PyValue all{.kind = kind};
    while (!Consume(close)) {
      if (kind == Kind::kCall) all.items.push_back(Keyword());
      CAIRN_ASSIGN_OR_RETURN(all.items.emplace_back(), Value(depth + 1));
      if (kind == Kind::kDict) {
        if (!Consume(':')) return Expected("':'");
        CAIRN_ASSIGN_OR_RETURN(all.items.emplace_back(), Value(depth + 1));
      }
      if (Consume(',')) continue;
      if (!Consume(close)) return Expected(absl::StrFormat("',' or '%c'", close));
      if (kind == Kind::kTuple && all.items.size() == 1) return std::move(all.items[0]);
      break;
    }
    return all;
  }

  PyValue Keyword() {
    const std::string_view before = rest_;
    const std::string_view word = Word();
    if (Consume('=')) return PyValue::String(std::string(word));
    rest_ = before;
    return {};
  }

  absl::StatusOr<PyValue> String(bool is_bytes) {
    std::string text;
    for (; AtQuote(); SkipBlanks()) {  // Neighbouring strings join.
      const char quote = rest_[0];
      for (rest_.remove_prefix(1); !rest_.starts_with(quote);) {
        if (rest_.empty() || rest_[0] == '\n') return Expected("the string's closing quote");
        const char c = rest_[0];
        rest_.remove_prefix(1);
        if (c != '\\' || rest_.empty()) {
          text += c;
        } else {
          CAIRN_RETURN_IF_ERROR(Escape(is_bytes, text));
        }
      }
      rest_.remove_prefix(1);
    }
    return PyValue::String(std::move(text));
  }

  absl::Status Escape(bool is_bytes, std::string& text) {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    const char letter = rest_[0];
    const bool octal = letter >= '0' && letter <= '7';
    if (!octal) rest_.remove_prefix(1);
    const size_t width = octal ? 3 : letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (const size_t simple = kLetters.find(letter); simple != std::string_view::npos) {
      text += kMeanings[simple];
    } else if (width > 0) {
      uint32_t code = 0;
      const char* begin = rest_.data();
      const size_t used =
          std::from_chars(begin, begin + std::min(width, rest_.size()), code, octal ? 8 : 16).ptr -
          begin;
      if ((!octal && used != width) || code > 0x10ffff) return Expected("a character's code");
      rest_.remove_prefix(used);
      if (is_bytes) {
        text += static_cast<char>(code);
      } else {
        AppendUtf8(code, text);
      }
    } else if (letter != '\n') {
      text += {'\\', letter};
    }
    return absl::OkStatus();
  }

  const std::string_view whole_;
  std::string_view rest_;
};

}  // namespace

absl::StatusOr<PyValue> ParsePyLiteral(std::string_view text) { return Parser(text).ParseAll(); }

std::string PyFloatText(double number) {
  if (std::isnan(number)) return "float('nan')";
  if (std::isinf(number)) return number > 0 ? "float('inf')" : "float('-inf')";
  const bool plain = number == 0 || (std::abs(number) >= 1e-4 && std::abs(number) < 1e16);
  char buffer[48];
  std::string text(buffer,
                   std::to_chars(buffer, std::end(buffer), number,
                                 plain ? std::chars_format::fixed : std::chars_format::scientific)
                       .ptr);
  if (plain && text.find('.') == std::string::npos) text += ".0";
  return text;
}

std::string PyStringText(std::string_view text) {
  std::string quoted = "'";
  for (const char c : text) {
    if (c == '\\' || c == '\'') quoted += '\\';
    if (absl::ascii_iscntrl(c)) {
      absl::StrAppendFormat(&quoted, "\\x%02x", c);
    } else {
      quoted += c;
    }
  }
  return quoted + "'";
}

}  // namespace cairn::formats
