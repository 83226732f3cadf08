#include "worker/graph/size_expression.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"

namespace cairn::graph {
namespace {

using Expression = SizeExpression;

template <typename T>
T As(const Number& number) {
  return std::visit([](auto value) { return static_cast<T>(value); }, number);
}

std::optional<Number> ApplyToOne(std::string_view name, const Number& a) {
  const bool real = std::holds_alternative<double>(a);
  const auto x = As<double>(a);
  const auto whole = [&](double rounded) { return real ? As<int64_t>(rounded) : As<int64_t>(a); };
  if (name == "pos") return a;
  if (name == "not") return x == 0;
  if (name == "neg") return real ? Number(-x) : Number(-As<int64_t>(a));
  if (name == "abs") return real ? Number(std::abs(x)) : Number(std::abs(As<int64_t>(a)));
  if (name == "sqrt") return std::sqrt(x);
  if (name == "float") return x;
  if (name == "floor") return whole(std::floor(x));
  if (name == "ceil") return whole(std::ceil(x));
  if (name == "round") return whole(std::nearbyint(x));
  if (name == "trunc" || name == "int") return whole(std::trunc(x));
  return std::nullopt;
}

template <typename T>
std::optional<Number> ApplyToTwo(std::string_view name, T a, T b) {
  if (name == "add") return a + b;
  if (name == "sub") return a - b;
  if (name == "mul") return a * b;
  if (name == "min") return std::min(a, b);
  if (name == "max") return std::max(a, b);
  if (name == "eq") return a == b;
  if (name == "ne") return a != b;
  if (name == "lt") return a < b;
  if (name == "le") return a <= b;
  if (name == "gt") return a > b;
  if (name == "ge") return a >= b;
  if (name == "pow") return b < 0 ? Number(std::pow(a, b)) : Number(static_cast<T>(std::pow(a, b)));
  T quotient = 0;
  if constexpr (std::is_integral_v<T>) {
    if (name == "and") return a & b;
    if (name == "or") return a | b;
    if (name == "lshift" && b >= 0 && b < 63) return a << b;
    if (name == "rshift" && b >= 0 && b < 63) return a >> b;
    if (b != 0) quotient = a / b - (a % b != 0 && (a < 0) != (b < 0));
  } else {
    // Flooring the rounded quotient would make 1 // 0.1 ten, where Python has nine.
    const T rest = std::fmod(a, b);
    quotient = std::round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
  }
  if (b == 0) return std::nullopt;
  if (name == "truediv") return static_cast<double>(a) / b;
  if (name == "floordiv") return quotient;
  if (name == "mod") return a - quotient * b;
  return std::nullopt;
}

struct Infix {
  std::string_view text;
  std::string_view op;
  int precedence;
};

constexpr int kNotPrecedence = 3;
constexpr int kComparison = 4;
constexpr int kSignPrecedence = 8;
constexpr int kPower = 9;
// An operator comes before any that is its prefix.
constexpr Infix kInfix[] = {
    {"or", "or", 1},  {"and", "and", 2}, {"<<", "lshift", 5},   {">>", "rshift", 5},
    {"==", "eq", 4},  {"!=", "ne", 4},   {"<=", "le", 4},       {">=", "ge", 4},
    {"<", "lt", 4},   {">", "gt", 4},    {"+", "add", 6},       {"-", "sub", 6},
    {"**", "pow", 9}, {"*", "mul", 7},   {"//", "floordiv", 7}, {"/", "truediv", 7},
    {"%", "mod", 7},
};

// The operator that a function of Python, torch or sympy stands for.
std::string OperatorOf(std::string name) {
  static const std::map<std::string, std::string> aliases = {{"equality", "eq"},
                                                             {"unequality", "ne"},
                                                             {"lessthan", "le"},
                                                             {"strictlessthan", "lt"},
                                                             {"greaterthan", "ge"},
                                                             {"strictgreaterthan", "gt"},
                                                             {"pythonmod", "mod"},
                                                             {"cleandiv", "floordiv"},
                                                             {"inttruediv", "truediv"},
                                                             {"floattruediv", "truediv"},
                                                             {"rational", "truediv"},
                                                             {"powbynatural", "pow"},
                                                             {"floatpow", "pow"},
                                                             {"tofloat", "float"},
                                                             {"trunctoint", "trunc"},
                                                             {"floortoint", "floor"},
                                                             {"ceiltoint", "ceil"},
                                                             {"ceiling", "ceil"},
                                                             {"roundtoint", "round"},
                                                             {"integer", "pos"},
                                                             {"identity", "pos"},
                                                             {"where", "ite"},
                                                             {"opaqueunaryfn_sqrt", "sqrt"}};
  name = absl::AsciiStrToLower(name.substr(name.rfind('.') + 1));
  for (const std::string_view prefix : {"_sym_", "sym_"}) {
    if (name.starts_with(prefix)) name.erase(0, prefix.size());
  }
  const auto found = aliases.find(name);
  return found == aliases.end() ? name : found->second;
}

Expression Literal(Number number) { return {.op = "number", .number = number}; }

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  std::optional<Expression> Whole() {
    Expression result = Conditional();
    if (failed_ || !absl::StripAsciiWhitespace(rest_).empty()) return std::nullopt;
    return result;
  }

 private:
  bool Take(std::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    if (failed_ || !rest_.starts_with(token)) return false;
    const char next = rest_.size() > token.size() ? rest_[token.size()] : ' ';
    if (absl::ascii_isalpha(token.back()) && (absl::ascii_isalnum(next) || next == '_')) {
      return false;
    }
    rest_.remove_prefix(token.size());
    return true;
  }

  void Expect(std::string_view token) { failed_ |= !Take(token); }

  std::string TakeWhile(const std::function<bool(char)>& belongs) {
    const std::string taken(rest_.begin(), std::ranges::find_if_not(rest_, belongs));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string Word() {
    return TakeWhile([](char c) { return absl::ascii_isalnum(c) || c == '_'; });
  }

  std::string Quoted() {
    std::string text = TakeWhile([](char c) { return c != '\''; });
    Expect("'");
    return text;
  }

  Expression Conditional() {
    Expression first = Binary(1);
    if (!Take("if")) return first;
    Expression condition = Binary(1);
    Expect("else");
    return {"ite", {std::move(condition), std::move(first), Conditional()}};
  }

  // Reads an expression whose operators have a precedence of at least `least`. As in Python, a < b
  // < c means a < b and b < c; `compared` holds the b of such a chain.
  Expression Binary(int least) {
    constexpr int kDeepest = 200;
    failed_ |= ++depth_ > kDeepest;
    Expression left = Take("not") ? Expression{"not", {Binary(kNotPrecedence)}}
                      : Take("-") ? Negated(Binary(kSignPrecedence))
                                  : Atom();
    for (std::optional<Expression> compared;;) {
      const std::string_view before = rest_;
      const Infix* infix = std::ranges::find_if(kInfix, [&](auto& it) { return Take(it.text); });
      if (infix == std::end(kInfix) || infix->precedence < least) {
        rest_ = before;
        --depth_;
        return left;
      }
      const Expression right = Binary(infix->precedence + (infix->precedence != kPower));
      const std::string op(infix->op);
      const bool compares = infix->precedence == kComparison;
      if (compares && compared) {
        const Expression next{op, {*compared, right}};
        left = {"and", {left, next}};
      } else {
        left = {op, {left, right}};
      }
      compared = compares ? std::optional(right) : std::nullopt;
    }
  }

  static Expression Negated(Expression operand) {
    if (operand.op == "number") return Literal(*ApplyToOne("neg", operand.number));
    return {"neg", {std::move(operand)}};
  }

  Expression NumberFrom(const std::string& text) {
    const std::optional<double> real = ParseFloat(text);
    failed_ |= !real;
    const bool whole = text.find_first_of(".e") == std::string::npos;
    const std::optional<int64_t> integer = whole ? ParseInteger(text) : std::nullopt;
    return integer ? Literal(*integer) : Literal(real.value_or(0));
  }

  Expression Atom() {
    if (Take("(")) {
      Expression inner = Conditional();
      Expect(")");
      return inner;
    }
    if (Take("'")) return NumberFrom(Quoted());
    if (!rest_.empty() && absl::ascii_isdigit(rest_[0])) {
      return NumberFrom(TakeWhile([last = ' '](char c) mutable {
        const bool in_exponent = std::exchange(last, c) == 'e' && (c == '-' || c == '+');
        return absl::ascii_isdigit(c) || c == '.' || c == 'e' || in_exponent;
      }));
    }
    std::string name = Word();
    failed_ |= name.empty();
    if (name == "True" || name == "true") return Literal(true);
    if (name == "False" || name == "false") return Literal(false);
    if (name == "math" || name == "torch") {
      while (Take(".")) name = Word();
    }
    if (Take("(")) return Call(name);
    return Path(name);
  }

  // Reads the rest of a reference to an input, and joins its keys into the name that capture gives
  // that input: L['batch']['x'] becomes batch_x.
  Expression Path(std::string name) {
    if (name == "L" && rest_.starts_with('[')) name.clear();
    const auto extend = [&](const std::string& part) {
      absl::StrAppend(&name, name.empty() ? "" : "_", absl::AsciiStrToLower(part));
    };
    for (;;) {
      if (Take(".size()[") || Take(".shape[")) {
        const Number axis = NumberFrom(Word()).number;
        Expect("]");
        return {.op = "axis", .number = axis, .name = name};
      }
      if (Take("[")) {
        extend(Take("'") ? Quoted() : Word());
        Expect("]");
      } else if (Take(".")) {
        extend(Word());
      } else {
        return {.op = "symbol", .name = name};
      }
    }
  }

  Expression Call(const std::string& function) {
    Expression call{OperatorOf(function)};
    if (call.op == "symbol") {
      Expect("'");
      call.name = Quoted();
    } else {
      call.operands.push_back(Conditional());
    }
    while (Take(",")) {
      Expression operand = Conditional();
      if (Take("=")) {
        Conditional();  // Such as positive=True, which changes no value.
      } else {
        call.operands.push_back(std::move(operand));
      }
    }
    Expect(")");
    const bool of_number = call.operands.size() == 1 && call.operands[0].op == "number";
    if (call.op == "pos" || (function == "Float" && of_number)) return call.operands[0];
    while (call.op != "ite" && call.operands.size() > 2) {
      call.operands[0] = {call.op, {call.operands[0], call.operands[1]}};
      call.operands.erase(call.operands.begin() + 1);
    }
    return call;
  }

  std::string_view rest_;
  bool failed_ = false;
  int depth_ = 0;
};

// In brackets, unless it binds at least as tightly as `least`.
std::string Text(const Expression& e, int least) {
  const auto bracket = [&](int precedence, const std::string& text) {
    return precedence < least ? "(" + text + ")" : text;
  };
  if (e.op == "symbol") return e.name;
  if (e.op == "axis") return absl::StrCat(e.name, ".shape[", As<int64_t>(e.number), "]");
  if (e.op == "number") {
    if (const auto* flag = std::get_if<bool>(&e.number)) return *flag ? "True" : "False";
    const auto* real = std::get_if<double>(&e.number);
    std::string text = real ? ShortestText(*real) : absl::StrCat(As<int64_t>(e.number));
    if (real && text.find_first_of(".e") == std::string::npos) text += ".0";
    return text[0] == '-' ? bracket(kSignPrecedence, text) : text;
  }
  const std::vector<Expression>& in = e.operands;
  if (e.op == "not") return bracket(kNotPrecedence, "not " + Text(in[0], kNotPrecedence));
  if (e.op == "neg") return bracket(kSignPrecedence, "-" + Text(in[0], kPower));
  if (e.op == "ite" && in.size() == 3) {
    return bracket(0, Text(in[1], 1) + " if " + Text(in[0], 1) + " else " + Text(in[2], 0));
  }
  for (const auto& [text, op, precedence] : kInfix) {
    if (op != e.op || in.size() != 2) continue;
    const bool chains = precedence != kComparison && precedence != kPower;
    return bracket(precedence, absl::StrCat(Text(in[0], precedence + !chains), " ", text, " ",
                                            Text(in[1], precedence + 1)));
  }
  const bool from_math = e.op == "sqrt" || e.op == "floor" || e.op == "ceil" || e.op == "trunc";
  const auto append = [](std::string* out, const Expression& it) { *out += Text(it, 0); };
  return absl::StrCat(from_math ? "math." : "", e.op, "(", absl::StrJoin(in, ", ", append), ")");
}

}  // namespace

absl::StatusOr<Number> ApplySizeOperator(std::string_view name,
                                         const std::vector<Number>& operands) {
  const auto count = [&]<typename T>(T) {
    return std::ranges::count_if(operands, [](auto& it) { return std::holds_alternative<T>(it); });
  };
  std::optional<Number> result;
  if (operands.size() == 1) {
    result = ApplyToOne(name, operands[0]);
  } else if (operands.size() == 2) {
    result = count(0.0) > 0 ? ApplyToTwo(name, As<double>(operands[0]), As<double>(operands[1]))
                            : ApplyToTwo(name, As<int64_t>(operands[0]), As<int64_t>(operands[1]));
    if (count(true) == 2 && (name == "and" || name == "or")) result = As<bool>(*result);
  } else if (operands.size() == 3 && name == "ite") {
    result = operands[As<bool>(operands[0]) ? 1 : 2];
  }
  if (!result) return Invalid("'", name, "' is no operator on sizes, or it divides by zero");
  return *result;
}

absl::StatusOr<SizeExpression> SizeExpression::Parse(std::string_view text) {
  std::optional<Expression> parsed = Parser(text).Whole();
  if (!parsed) return Invalid("cannot read the expression on sizes '", text, "'");
  return *std::move(parsed);
}

std::string SizeExpression::ToText() const { return Text(*this, 0); }

absl::StatusOr<Number> SizeExpression::Evaluate(
    const std::function<std::optional<Number>(const SizeExpression&)>& leaf) const {
  if (op == "number") return number;
  if (op == "symbol" || op == "axis") {
    if (const std::optional<Number> value = leaf(*this)) return *value;
    return Invalid("the size ", ToText(), " is not known");
  }
  std::vector<Number> values;
  for (const SizeExpression& operand : operands) {
    CAIRN_ASSIGN_OR_RETURN(values.emplace_back(), operand.Evaluate(leaf));
  }
  return ApplySizeOperator(op, values);
}

}  // namespace cairn::graph
