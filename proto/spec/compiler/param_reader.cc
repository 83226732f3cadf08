#include "proto/spec/compiler/param_reader.h"

#include <algorithm>
#include <vector>

#include "base/status.h"
#include "base/text.h"
#include "proto/spec/params.h"

namespace cairn::spec {
namespace {

std::vector<std::string> NamesOf(const std::vector<Param>& params) {
  std::vector<std::string> names;
  names.reserve(params.size());
  for (const Param& param : params) names.push_back(param.name);
  return names;
}

bool IsInputOrOutput(const v1::Value& value) { return value.has_input() || value.has_output(); }

const char* Describe(const v1::Value& value) {
  if (value.has_list()) return "a list";
  if (value.has_map()) return "a map";
  return IsInputOrOutput(value) ? "a reference" : "a single value";
}

// On an error, `path_` and `line_` stay where it happened.
class Reader {
 public:
  Reader(ReferenceReader read_reference, uint32_t& line)
      : read_reference_(read_reference), line_(line) {}

  const std::string& path() const { return path_; }

  // `tag` is a field that the caller has dealt with.
  absl::StatusOr<Json> Fields(const std::vector<Param>& fields, const v1::ValueMap& given,
                              std::string_view tag = {}) {
    const uint32_t record_line = line_;
    Json record = Json::object();
    for (const v1::Field& entry : given.fields()) {
      if (!tag.empty() && entry.name() == tag) continue;
      MoveTo(entry.line());
      const auto field = std::ranges::find(fields, entry.name(), &Param::name);
      if (field == fields.end()) {
        return Invalid("unknown key '", entry.name(), "'; ",
                       Suggest(entry.name(), NamesOf(fields)));
      }
      if (record.contains(field->name)) return Invalid("'", field->name, "' is given twice");
      if (entry.value().kind_case() == v1::Value::KIND_NOT_SET) continue;
      const bool outer_hashed = std::exchange(hashed_, hashed_ && field->hashed);
      CAIRN_ASSIGN_OR_RETURN(record[field->name], Inner(*field, entry.value(), ".", field->name));
      hashed_ = outer_hashed;
    }
    line_ = record_line;
    for (const Param& field : fields) {
      const auto [entry, is_absent] = record.get_ref<Json::object_t&>().try_emplace(field.name);
      if (!is_absent) continue;
      if (!field.default_value) return Invalid("'", field.name, "' is missing (", field.help, ")");
      entry->second = DefaultOf(field);
    }
    return record;
  }

 private:
  void MoveTo(uint32_t line) {
    if (line != 0) line_ = line;
  }

  absl::StatusOr<Json> Inner(const Param& param, const v1::Value& value, std::string_view separator,
                             std::string_view step) {
    const size_t outer_size = path_.size();
    if (!path_.empty()) path_ += separator;
    path_ += step;
    MoveTo(value.line());
    absl::StatusOr<Json> result = Read(param, value);
    if (result.ok()) path_.resize(outer_size);
    return result;
  }

  absl::StatusOr<Json> Read(const Param& param, const v1::Value& value) {
    if (value.kind_case() == v1::Value::KIND_NOT_SET) {
      return Invalid("has no value; write \"\" for empty text");
    }
    if (param.type == Type::kCommand && value.has_list()) {
      if (value.list().items().empty()) return Invalid("the list is empty");
      return Items(CommandWord(), value.list());
    }
    if (param.type == Type::kList) return List(param, value);
    if (!IsContainer(param.type)) return Scalar(param, value);
    if (!value.has_map()) return Invalid("expected a map, not ", Describe(value));
    if (param.type == Type::kMap) return Map(param.children[0], value.map());
    if (param.type == Type::kVariant) return Variant(param, value.map());
    return Fields(param.children, value.map());
  }

  absl::StatusOr<Json> List(const Param& param, const v1::Value& value) {
    if (!value.has_list()) return Invalid("expected a list, not ", Describe(value));
    const int size = value.list().items_size();
    if (param.minimum && size < *param.minimum) {
      return Invalid("needs at least ", *param.minimum, " entries, not ", size);
    }
    if (param.maximum && size > *param.maximum) {
      return Invalid("takes at most ", *param.maximum, " entries, not ", size);
    }
    return Items(param.children[0], value.list());
  }

  absl::StatusOr<Json> Items(const Param& element, const v1::ValueList& list) {
    Json items = Json::array();
    items.get_ref<Json::array_t&>().reserve(list.items_size());
    for (const v1::Value& item : list.items()) {
      CAIRN_ASSIGN_OR_RETURN(Json read, Inner(element, item, "[", absl::StrCat(items.size(), "]")));
      items.push_back(std::move(read));
    }
    return items;
  }

  absl::StatusOr<Json> Map(const Param& element, const v1::ValueMap& given) {
    Json map = Json::object();
    for (const v1::Field& entry : given.fields()) {
      MoveTo(entry.line());
      if (entry.name().starts_with('$')) return Invalid("a key cannot start with '$'");
      if (map.contains(entry.name())) return Invalid("'", entry.name(), "' is given twice");
      CAIRN_ASSIGN_OR_RETURN(map[entry.name()], Inner(element, entry.value(), ".", entry.name()));
    }
    return map;
  }

  absl::StatusOr<Json> Variant(const Param& param, const v1::ValueMap& given) {
    const auto tag = std::ranges::find_if(
        given.fields(), [](const v1::Field& entry) { return entry.name() == "type"; });
    if (tag == given.fields().end()) {
      return Invalid("'type' is missing; ", Suggest("", NamesOf(param.children)));
    }
    const std::string& type = tag->value().has_text() ? tag->value().text() : tag->value().plain();
    const Param* alternative = FindAlternative(param, type);
    if (alternative == nullptr) {
      MoveTo(tag->line());
      return Invalid("unknown type '", type, "'; ", Suggest(type, NamesOf(param.children)));
    }
    CAIRN_ASSIGN_OR_RETURN(Json record, Fields(alternative->children, given, "type"));
    record["type"] = type;
    return record;
  }

  absl::StatusOr<Json> Scalar(const Param& param, const v1::Value& value) {
    if (IsInputOrOutput(value)) {
      if (!hashed_) return Invalid("cannot be a reference, as it does not count in the job's id");
      return read_reference_(param, value);
    }
    if (param.type == Type::kPath || param.type == Type::kManifest) {
      return Invalid("expected a reference such as $input or $job.output; declare a file under ",
                     "`inputs` (in Python, give a pathlib.Path), so that its content counts");
    }
    switch (value.kind_case()) {
      case v1::Value::kBoolean:
        return ToScalar(param, value.boolean(), /*may_parse=*/false);
      case v1::Value::kInteger:
        return ToScalar(param, value.integer(), /*may_parse=*/false);
      case v1::Value::kNumber:
        return ToScalar(param, value.number(), /*may_parse=*/false);
      case v1::Value::kText:
        return ToScalar(param, value.text(), /*may_parse=*/false);
      case v1::Value::kPlain:
        return ToScalar(param, value.plain(), /*may_parse=*/true);
      default:
        return Invalid("expected a single value, not ", Describe(value));
    }
  }

  ReferenceReader read_reference_;
  uint32_t& line_;
  std::string path_;
  bool hashed_ = true;
};

}  // namespace

absl::StatusOr<Json> ReadParams(const Kind& kind, const v1::ValueMap& given,
                                ReferenceReader read_reference, uint32_t& line) {
  Reader reader(read_reference, line);
  absl::StatusOr<Json> read = reader.Fields(kind.params, given);
  if (!read.ok()) {
    return reader.path().empty() ? read.status() : WithContext(read.status(), reader.path());
  }
  absl::Status checked = kind.check == nullptr ? absl::OkStatus() : kind.check(*read);
  if (checked.ok()) return read;
  const std::string_view at_fault =
      checked.message().substr(0, checked.message().find_first_of(":.[ "));
  for (const v1::Field& entry : given.fields()) {
    if (entry.name() == at_fault && entry.line() != 0) line = entry.line();
  }
  return checked;
}

}  // namespace cairn::spec
