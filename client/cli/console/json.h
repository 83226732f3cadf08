// What `--json` prints. It is ASCII throughout, so it is safe on any terminal.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "google/protobuf/message.h"

namespace cairn::cli {

// A message as one object, under the field names of the .proto files. Unlike protobuf's own
// mapping:
// - defaults are written, and 64-bit numbers are numbers;
// - enums are as EnumWord gives them, and `counts` is a map from state to number;
// - a field `X_json` becomes `X`, and `json` becomes `value`, with the value that the text spells;
// - the fields of a `summary` stand beside the others.
// The field `omitted` of the message itself is left out.
std::string ToJson(const google::protobuf::Message& message, std::string_view omitted = "");

// Bytes that are not UTF-8 become U+FFFD.
std::string JsonString(std::string_view bytes);

// {"code": "not_found", "message": ...}
std::string JsonError(const absl::Status& status);

// The JSON text `json` as `get` prints it: a string as its content, anything else as it is.
std::string PlainValue(std::string_view json);

// The JSON text `json` as printable lines in the manner of YAML.
std::string AsYaml(std::string_view json, std::string_view prefix);

}  // namespace cairn::cli
