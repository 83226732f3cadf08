#include "worker/returnn/config.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "storage/formats/py_literal.h"
#include "storage/formats/text_file.h"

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

std::string PythonValue(const std::string& text) {
  if (text == "true" || text == "false") return text == "true" ? "True" : "False";
  const absl::StatusOr<PyValue> literal = formats::ParsePyLiteral(text);
  if (!literal.ok() || !IsData(*literal)) return formats::PyStringText(text);
  if (literal->is(PyValue::Kind::kInt)) return absl::StrCat(literal->integer);
  if (literal->is(PyValue::Kind::kFloat)) return formats::PyFloatText(literal->real);
  return std::string(absl::StripAsciiWhitespace(text));
}

absl::Status WriteConfig(const job::Json& params, std::string_view after) {
  // RETURNN takes a config for Python by its first line.
  std::string text = "#!rnn.py\n";
  const auto append = [&](std::string_view part) {
    if (!part.empty()) absl::StrAppend(&text, part, part.ends_with('\n') ? "\n" : "\n\n");
  };
  if (!params.at("python_prolog").is_null()) append(params["python_prolog"].get<std::string>());
  if (!params.at("returnn_config").is_null()) {
    CAIRN_ASSIGN_OR_RETURN(const std::string file,
                           formats::ReadTextFile(params["returnn_config"].get<std::string>()));
    append(file);
  }
  for (const char* part : {"config", "post_config"}) {
    std::string settings;
    for (const auto& [key, value] : params.at(part).items()) {
      if (!IsName(key)) return Invalid(part, ": '", key, "' cannot name a Python variable");
      absl::StrAppend(&settings, key, " = ", PythonValue(value), "\n");
    }
    append(settings);
  }
  if (!params.at("python_epilog").is_null()) append(params["python_epilog"].get<std::string>());
  append(after);
  return WriteFileAtomically(kConfigName, text);
}

}  // namespace cairn::returnn
