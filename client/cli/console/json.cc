#include "client/cli/console/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/display.h"
#include "base/json_number.h"
#include "base/text.h"
#include "client/cli/console/terminal.h"
#include "client/cli/console/wording.h"

namespace cairn::cli {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using Json = nlohmann::ordered_json;

Json Parse(std::string_view text) {
  // Deeper values would overflow the stack when they are written.
  constexpr int kDeepest = 200;
  bool too_deep = false;
  Json value = Json::parse(
      text,
      [&](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) {
        too_deep = too_deep || depth > kDeepest;
        return !too_deep;
      },
      /*allow_exceptions=*/false);
  return value.is_discarded() || too_deep ? Json(text) : value;
}

std::string Dump(const Json& value, bool ascii = true) {
  return value.dump(-1, ' ', ascii, Json::error_handler_t::replace);
}

bool HoldsJson(const FieldDescriptor& field) { return field.name().ends_with("json"); }

// One element of a repeated field, or with a negative `index` a singular field.
std::string Element(const Message& message, const FieldDescriptor& field, int index) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
#define CAIRN_FIELD(Type)                            \
  (index < 0 ? reflection.Get##Type(message, &field) \
             : reflection.GetRepeated##Type(message, &field, index))
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return absl::StrCat(CAIRN_FIELD(Int32));
    case FieldDescriptor::CPPTYPE_INT64:
      return absl::StrCat(CAIRN_FIELD(Int64));
    case FieldDescriptor::CPPTYPE_UINT32:
      return absl::StrCat(CAIRN_FIELD(UInt32));
    case FieldDescriptor::CPPTYPE_UINT64:
      return absl::StrCat(CAIRN_FIELD(UInt64));
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return NumberJson(CAIRN_FIELD(Double));
    case FieldDescriptor::CPPTYPE_FLOAT:
      return NumberJson(CAIRN_FIELD(Float));
    case FieldDescriptor::CPPTYPE_BOOL:
      return CAIRN_FIELD(Bool) ? "true" : "false";
    case FieldDescriptor::CPPTYPE_ENUM:
      return CAIRN_FIELD(EnumValue) == 0 ? "null" : JsonString(EnumWord(*CAIRN_FIELD(Enum)));
    case FieldDescriptor::CPPTYPE_STRING:
      return HoldsJson(field) ? Dump(Parse(CAIRN_FIELD(String))) : JsonString(CAIRN_FIELD(String));
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return ToJson(CAIRN_FIELD(Message));
  }
#undef CAIRN_FIELD
  return "null";
}

// All of the API's maps are from text to text.
std::string MapValue(const Message& message, const FieldDescriptor& field) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<std::string> entries;
  for (int i = 0; i < reflection.FieldSize(message, &field); ++i) {
    const Message& entry = reflection.GetRepeatedMessage(message, &field, i);
    entries.push_back(absl::StrCat(Element(entry, *field.message_type()->map_key(), -1), ": ",
                                   Element(entry, *field.message_type()->map_value(), -1)));
  }
  std::ranges::sort(entries);
  return absl::StrCat("{", absl::StrJoin(entries, ", "), "}");
}

std::string Value(const Message& message, const FieldDescriptor& field) {
  if (field.is_map()) return MapValue(message, field);
  if (!field.is_repeated()) return Element(message, field, -1);
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  const bool is_counts = field.message_type() == v1::StateCount::descriptor();
  std::string text = is_counts ? "{" : "[";
  for (int i = 0; i < reflection.FieldSize(message, &field); ++i) {
    if (i > 0) text += ", ";
    if (is_counts) {
      const auto& count = google::protobuf::DownCastMessage<v1::StateCount>(
          reflection.GetRepeatedMessage(message, &field, i));
      absl::StrAppend(&text, JsonString(StateWord(count.state())), ": ", count.count());
    } else {
      text += Element(message, field, i);
    }
  }
  return text + (is_counts ? "}" : "]");
}

// `outer` is the type whose `summary` this message is, or null. A field that both have is written
// only for `outer`.
void AppendFields(const Message& message, std::string_view omitted,
                  const google::protobuf::Descriptor* outer, std::string& text) {
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor& field = *type.field(i);
    const bool optional = field.has_presence() || HoldsJson(field);
    if (field.name() == omitted || (optional && !reflection.HasField(message, &field)) ||
        (outer != nullptr && outer->FindFieldByName(field.name()) != nullptr)) {
      continue;
    }
    if (field.name() == "summary" && field.message_type() != nullptr) {
      AppendFields(reflection.GetMessage(message, &field), "", &type, text);
      continue;
    }
    absl::StrAppend(&text, text.size() > 1 ? ", \"" : "\"",
                    field.name() == "json" ? "value" : absl::StripSuffix(field.name(), "_json"),
                    "\": ", Value(message, field));
  }
}

std::string Flow(const Json& value) {
  if (value.is_string() && !value.get_ref<const std::string&>().empty()) {
    return Printable(value.get_ref<const std::string&>());
  }
  if (!value.is_structured()) return Dump(value, /*ascii=*/false);
  std::vector<std::string> parts;
  for (const auto& [key, item] : value.items()) {
    if (value.is_array()) parts.push_back(Flow(item));
    if (value.is_object() && !item.is_null()) parts.push_back(Printable(key) + ": " + Flow(item));
  }
  return absl::StrCat(value.is_array() ? "[" : "{", absl::StrJoin(parts, ", "),
                      value.is_array() ? "]" : "}");
}

void AppendYaml(const Json& value, const std::string& prefix, std::string& text) {
  constexpr int kLongestFlow = 70;
  constexpr size_t kMostItems = 50;
  size_t shown = 0;
  for (const auto& [key, item] : value.items()) {
    if (value.is_object() && (item.is_null() || (item.is_structured() && item.empty()))) continue;
    if (++shown > kMostItems && value.is_array()) {
      absl::StrAppend(&text, prefix, "and ", value.size() - kMostItems, " more\n");
      return;
    }
    const std::string flow = Flow(item);
    absl::StrAppend(&text, prefix, value.is_array() ? "-" : Printable(key) + ":");
    if (item.is_structured() && value.is_object() && Columns(flow) > kLongestFlow) {
      text += "\n";
      AppendYaml(item, prefix + "  ", text);
    } else if (item.is_string() &&
               item.get_ref<const std::string&>().find('\n') != std::string::npos) {
      absl::StrAppend(&text, " |\n", Indent(item.get_ref<const std::string&>(), prefix + "  "));
    } else {
      absl::StrAppend(&text, " ", flow, "\n");
    }
  }
}

}  // namespace

std::string ToJson(const Message& message, std::string_view omitted) {
  std::string text = "{";
  AppendFields(message, omitted, nullptr, text);
  return text + "}";
}

std::string JsonString(std::string_view bytes) {
  const auto plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::ranges::all_of(bytes, plain)) return absl::StrCat("\"", bytes, "\"");
  return Dump(ToValidUtf8(bytes));
}

std::string JsonError(const absl::Status& status) {
  return absl::StrCat(R"({"code": ")",
                      absl::AsciiStrToLower(absl::StatusCodeToString(status.code())),
                      R"(", "message": )", JsonString(status.message()), "}");
}

std::string PlainValue(std::string_view json) {
  return json.starts_with('"') ? Parse(json).get<std::string>() : std::string(json);
}

std::string AsYaml(std::string_view json, std::string_view prefix) {
  std::string text;
  AppendYaml(Parse(json), std::string(prefix), text);
  return text;
}

}  // namespace cairn::cli
