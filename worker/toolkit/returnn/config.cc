#include "worker/toolkit/returnn/config.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "storage/formats/text/py_literal.h"
#include "storage/formats/text/text_file.h"

namespace cairn::returnn {
namespace {

using formats::PyValue;

bool IsData(const PyValue& value) {
  return !value.is(PyValue::Kind::kCall) && std::ranges::all_of(value.items, IsData);
}

bool IsName(std::string_view key) {
  return !key.empty() && !absl::ascii_isdigit(key[0]) &&
         std::ranges::all_of(key, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

}  // namespace

absl::StatusOr<std::string> PythonValue(const std::string& text) {
  if (text == "true" || text == "false") return text == "true" ? "True" : "False";
  const absl::StatusOr<PyValue> literal = formats::ParsePyLiteral(text);
  if (!literal.ok() || !IsData(*literal)) {
    if (absl::StripLeadingAsciiWhitespace(text).find_first_of("{[(") != 0)
      return formats::PyStringText(text);
    return Invalid(text,
                   " is not made of Python's lists, tuples, dicts, strings and numbers; put code "
                   "in python_epilog, or give text with its quotes");
  }
  if (literal->is(PyValue::Kind::kInt)) {
    // Python has no numbers like 007, so that is a name.
    const bool is_padded = text.size() > 1 && text[0] == '0' && absl::ascii_isdigit(text[1]);
    return is_padded ? formats::PyStringText(text) : absl::StrCat(literal->integer);
  }
  if (literal->is(PyValue::Kind::kFloat)) return formats::PyFloatText(literal->real);
  return std::string(absl::StripAsciiWhitespace(text));
}

absl::Status Config::Write(std::string_view after) const {
  // RETURNN takes a config for Python by its first line.
  std::string text = "#!rnn.py\n";
  const auto append = [&](std::string_view part) {
    if (!part.empty()) absl::StrAppend(&text, part, part.ends_with('\n') ? "\n" : "\n\n");
  };
  append(prolog_.value_or(""));
  if (file_) {
    CAIRN_ASSIGN_OR_RETURN(const std::string file, formats::ReadTextFile(*file_));
    append(file);
  }
  for (const auto& [part, given] :
       {std::pair("config", &settings_), {"post_config", &later_settings_}}) {
    std::string settings;
    for (const auto& [key, value] : *given) {
      if (!IsName(key)) return Invalid(part, ": '", key, "' cannot name a Python variable");
      const absl::StatusOr<std::string> python = PythonValue(value);
      CAIRN_RETURN_IF_ERROR(WithContext(python.status(), absl::StrCat(part, ".", key)));
      absl::StrAppend(&settings, key, " = ", *python, "\n");
    }
    append(settings);
  }
  append(epilog_.value_or(""));
  append(after);
  return WriteFileAtomically(kConfigName, text);
}

std::string Override(std::string_view keywords) {
  return absl::StrCat("_own = dict(", keywords, R"()
for _name, _value in _own.items():
    if globals().get(_name, _value) != _value:
        print(f"warning: the config's {_name} = {globals()[_name]!r} gives way to the job's {_value!r}")
globals().update(_own)
)");
}

}  // namespace cairn::returnn
