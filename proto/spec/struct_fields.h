// What proto/params/json.cc is built on. That file has a `Walk` for each struct, which names its
// fields, and a `NameOf` for each enum. Everything else includes struct_json.h.
#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/status.h"
#include "proto/spec/struct_json.h"

namespace cairn::params {

using Json = nlohmann::json;

// Empty past the last one.
template <typename Enum>
std::string_view ChoiceAt(Enum value, std::initializer_list<std::string_view> choices) {
  const auto index = static_cast<size_t>(value);
  return index < choices.size() ? choices.begin()[index] : "";
}

// Copies between one JSON value and one C++ value, in either direction. Only the first error is
// kept.
class Fields {
 public:
  enum class Direction { kRead, kWrite };

  Fields(Direction direction, Json& json, std::string path, absl::Status& status)
      : reads_(direction == Direction::kRead),
        json_(json),
        path_(std::move(path)),
        status_(status) {}

  // Reading removes the field from the JSON, so that the unknown ones are left.
  template <typename T>
  void Field(const std::string& name, T& value) {
    if (reads_ && !json_.contains(name)) return;
    Inner(json_[name], path_.empty() ? name : path_ + "." + name).Copy(value);
    if (reads_) json_.erase(name);
  }

  template <typename T>
  void Required(const std::string& name, T& value) {
    if (reads_ && !json_.contains(name)) return Fail("'" + name + "' is missing");
    Field(name, value);
  }

  void Copy(bool& value) { Scalar(value, json_.is_boolean(), "true or false"); }
  void Copy(int64_t& value) { Scalar(value, json_.is_number_integer(), "a whole number"); }
  void Copy(double& value) { Scalar(value, json_.is_number(), "a number"); }
  void Copy(std::string& value) { Scalar(value, json_.is_string(), "text"); }

  template <typename T>
  void Copy(std::optional<T>& value) {
    if (reads_ && !json_.is_null()) value.emplace();
    if (value) Copy(*value);
  }

  template <typename T>
  void Copy(std::vector<T>& values) {
    if (!reads_) json_ = Json::array();
    if (!Expect(json_.is_array(), "a list")) return;
    if (reads_) values.assign(json_.size(), T{});
    for (size_t i = 0; i < values.size(); ++i) {
      Inner(json_[i], absl::StrCat(path_, "[", i, "]")).Copy(values[i]);
    }
  }

  template <typename T>
  void Copy(std::map<std::string, T>& values) {
    if (!StartObject()) return;
    for (const auto& item : json_.items()) values[item.key()];
    for (auto& [key, value] : values) Field(key, value);
  }

  template <typename... Alternatives>
  void Copy(std::variant<Alternatives...>& variant) {
    if (!StartObject()) return;
    if (reads_) {
      std::string type;
      Required("type", type);
      const bool known = ((type == Alternatives::kType && (variant = Alternatives{}, true)) || ...);
      if (!known) return Unknown("type", type);
    }
    std::visit(
        [&](auto& record) {
          Copy(record);
          json_["type"] = record.kType;
        },
        variant);
  }

  // An enum or a struct.
  template <typename T>
  void Copy(T& value) {
    if constexpr (std::is_enum_v<T>) {
      std::string name(NameOf(value));
      Copy(name);
      for (int i = 0; !NameOf(value = static_cast<T>(i)).empty(); ++i) {
        if (NameOf(value) == name) return;
      }
      Unknown("choice", name);
    } else if (StartObject()) {
      Walk(*this, value);
      if (reads_ && !json_.empty()) Unknown("parameter", json_.begin().key());
    }
  }

 private:
  Fields Inner(Json& json, std::string path) const {
    return {reads_ ? Direction::kRead : Direction::kWrite, json, std::move(path), status_};
  }

  template <typename T>
  void Scalar(T& value, bool fits, std::string_view expected) {
    if (!reads_) {
      json_ = value;
    } else if (Expect(fits, expected)) {
      json_.get_to(value);
    }
  }

  bool StartObject() {
    if (!reads_) json_ = Json::object();
    return Expect(json_.is_object(), "a map");
  }

  bool Expect(bool fits, std::string_view expected) {
    if (!fits) Fail(absl::StrCat("expected ", expected, ", not ", json_.dump().substr(0, 60)));
    return fits;
  }

  void Unknown(std::string_view what, std::string_view name) {
    Fail(absl::StrCat(
        "this version of cairn knows no ", what, " '", name,
        "'; use the version that wrote it, or if you have just declared it, run `./dev generate`"));
  }

  void Fail(const std::string& message) {
    status_.Update(path_.empty() ? Invalid(message) : Invalid(path_, ": ", message));
  }

  const bool reads_;
  Json& json_;
  const std::string path_;
  absl::Status& status_;
};

template <typename T>
absl::StatusOr<T> FromJson(const Json& json) {
  Json unread = json;
  T value;
  absl::Status status;
  Fields(Fields::Direction::kRead, unread, "", status).Copy(value);
  if (!status.ok()) return status;
  return value;
}

template <typename T>
Json ToJson(const T& value) {
  Json json;
  T copy = value;
  absl::Status status;  // Writing cannot fail.
  Fields(Fields::Direction::kWrite, json, "", status).Copy(copy);
  return json;
}

}  // namespace cairn::params
