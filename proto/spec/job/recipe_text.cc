// A recipe's two texts: the canonical form (docs/writing/ids.md) and the stored one. Both are JSON
// with sorted keys that leaves out every parameter at its default. Ids must not move with a
// library's idea of how to print JSON, and a sweep needs both texts a million times, so this spells
// them out.
#include <algorithm>
#include <array>
#include <charconv>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "proto/spec/job/recipe.h"
#include "proto/spec/params.h"

namespace cairn::spec {
namespace {

class RecipeWriter {
 public:
  enum class Form { kCanonical, kStored };

  RecipeWriter(const Recipe& recipe, Form form)
      : recipe_(recipe), is_canonical_(form == Form::kCanonical) {}

  std::string Text() && {
    text_.reserve(kUsualBytes);
    text_ = '{';
    if (!recipe_.code.empty() && !(is_canonical_ && recipe_.version)) {
      Key("code").String(recipe_.code);
    }
    if (recipe_.environment != nullptr) {
      Key("environment")
          .Plain(is_canonical_ ? Json(recipe_.environment->Identity())
                               : recipe_.environment->ToJson());
    }
    if (!is_canonical_ && !recipe_.inputs.empty()) Key("inputs").Inputs();
    Key("kind").String(recipe_.kind->name);
    Key("params").Record(recipe_.kind->params, recipe_.params, nullptr);
    if (recipe_.ranks != 1) absl::StrAppend(&Key("ranks").text_, recipe_.ranks);
    if (!recipe_.salt.empty()) Key("salt").String(recipe_.salt);
    if (recipe_.version) absl::StrAppend(&Key("version").text_, *recipe_.version);
    text_ += '}';
    return std::move(text_);
  }

 private:
  static constexpr size_t kUsualBytes = 500;

  struct Entry {
    std::string_view name;
    const Param* param;
    const Json* value;
  };

  void Separate() {
    if (text_.back() != '{' && text_.back() != '[') text_ += ',';
  }

  RecipeWriter& Key(std::string_view name) {
    Separate();
    String(name);
    text_ += ':';
    return *this;
  }

  void Inputs() {
    text_ += '[';
    for (const RecipeInput& input : recipe_.inputs) {
      Separate();
      text_ += '{';
      Key("digest").String(input.digest);
      Key("id").String(input.id);
      Key("manifest").text_ += input.manifest ? "true" : "false";
      Key("path").String(input.path);
      Key("stamp").String(input.stamp);
      text_ += '}';
    }
    text_ += ']';
  }

  // `type` is null, unless the record is an alternative of a variant.
  void Record(const std::vector<Param>& fields, const Json& full, const Json* type) {
    absl::InlinedVector<Entry, 8> entries;
    if (type != nullptr) entries.push_back({"type", &CommandWord(), type});
    for (const Param& field : fields) {
      if (is_canonical_ && !field.hashed) continue;
      const Json& value = full.at(field.name);
      if (!field.default_value || value != *field.default_value) {
        entries.push_back({field.name, &field, &value});
      }
    }
    std::ranges::sort(entries, {}, &Entry::name);
    text_ += '{';
    for (const Entry& entry : entries) {
      const size_t entry_start = text_.size();
      const size_t value_start = Key(entry.name).text_.size();
      Declared(*entry.param, *entry.value);
      if (WroteDefault(*entry.param, value_start)) text_.resize(entry_start);
    }
    text_ += '}';
  }

  // A default that holds records may itself leave their fields out, or spell them out. So it is
  // compared as it would be written.
  bool WroteDefault(const Param& field, size_t start) {
    if (!IsContainer(field.type) || !field.default_value) return false;
    const size_t end = text_.size();
    if (field.default_value->empty()) {
      return field.default_value->is_object() && std::string_view(text_).substr(start) == "{}";
    }
    Declared(field, DefaultOf(field));
    const std::string_view both = text_;
    const bool is_same = both.substr(start, end - start) == both.substr(end);
    text_.resize(end);
    return is_same;
  }

  void Declared(const Param& param, const Json& value) {
    if (param.type == Type::kFloat && value.is_number()) {
      Plain(value.get<double>());
    } else if (!IsContainer(param.type) || value.is_null()) {
      Plain(value);
    } else if (param.type == Type::kList || param.type == Type::kMap) {
      Container(value, [&](const Json& element) { Declared(param.children[0], element); });
    } else {
      Record(FieldsOf(param, value), value,
             param.type == Type::kVariant ? &value.at("type") : nullptr);
    }
  }

  void Plain(const Json& value) {
    if (value.is_string()) {
      String(value.get_ref<const std::string&>());
    } else if (value.is_number_float() && is_canonical_) {
      std::array<char, 32> digits{};
      text_.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value.get<double>(),
                                                std::chars_format::scientific)
                                      .ptr);
    } else if (!value.is_structured()) {
      text_ += value.dump();
    } else if (is_canonical_ && IsReference(value) && value.contains("$input")) {
      const RecipeInput& input = recipe_.inputs.at(value["$input"]);
      text_ += '{';
      Key(input.id.empty() ? "$content" : "$id").String(input.id.empty() ? input.digest : input.id);
      text_ += '}';
    } else {
      Container(value, [&](const Json& element) { Plain(element); });
    }
  }

  void Container(const Json& value, absl::FunctionRef<void(const Json&)> write) {
    text_ += value.is_array() ? '[' : '{';
    for (auto entry = value.begin(); entry != value.end(); ++entry) {  // Keys are in byte order.
      if (value.is_object()) {
        Key(entry.key());
      } else {
        Separate();
      }
      write(*entry);
    }
    text_ += value.is_array() ? ']' : '}';
  }

  void String(std::string_view string) {
    const auto is_special = [](unsigned char c) { return c < 0x20 || c == '"' || c == '\\'; };
    text_ += '"';
    while (true) {
      const size_t plain = std::ranges::find_if(string, is_special) - string.begin();
      text_ += string.substr(0, plain);
      if (plain == string.size()) break;
      Escape(string[plain]);
      string.remove_prefix(plain + 1);
    }
    text_ += '"';
  }

  // The canonical form writes each control character as \u00XX. The stored text has JSON's short
  // escapes, and must keep them, since any change to that text counts as a change of the recipe.
  void Escape(char c) {
    constexpr std::string_view kShort = "\"\\\b\f\n\r\t";
    constexpr std::string_view kLetters = "\"\\bfnrt";
    const size_t at = kShort.substr(0, is_canonical_ ? 2 : kShort.size()).find(c);
    if (at == std::string_view::npos) {
      absl::StrAppendFormat(&text_, "\\u%04x", c);
    } else {
      (text_ += '\\') += kLetters[at];
    }
  }

  const Recipe& recipe_;
  const bool is_canonical_;
  std::string text_;
};

}  // namespace

std::string Recipe::CanonicalForm() const {
  return RecipeWriter(*this, RecipeWriter::Form::kCanonical).Text();
}

std::string Recipe::Serialize() const {
  return RecipeWriter(*this, RecipeWriter::Form::kStored).Text();
}

}  // namespace cairn::spec
