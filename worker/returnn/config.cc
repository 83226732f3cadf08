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

absl::StatusOr<std::string> DeviceOf(const job::Job& job) {
  std::string device = job.gpus() > 0 ? "gpu" : "cpu";
  const job::Json& named = job.params().at("device");
  if (named.is_null() || named == device) return device;
  return Invalid("device is ", named.dump(), ", but needs.gpu is ", job.gpus(),
                 "; make them agree");
}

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
      const absl::StatusOr<std::string> python = PythonValue(value);
      CAIRN_RETURN_IF_ERROR(WithContext(python.status(), absl::StrCat(part, ".", key)));
      absl::StrAppend(&settings, key, " = ", *python, "\n");
    }
    append(settings);
  }
  if (!params.at("python_epilog").is_null()) append(params["python_epilog"].get<std::string>());
  append(after);
  return WriteFileAtomically(kConfigName, text);
}

}  // namespace cairn::returnn
