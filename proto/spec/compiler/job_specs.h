// Small helpers for the messages in which clients describe jobs.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "cairn/v1/graph.pb.h"
#include "proto/spec/names.h"

namespace cairn::spec {

// The job's name with its labels, as in "train[rate=0.1]". References name a job in this way.
inline std::string FullNameOf(const v1::JobSpec& spec) {
  FullName name = {.name = spec.name()};
  name.labels.reserve(spec.labels_size());
  for (const v1::Label& label : spec.labels())
    name.labels.emplace_back(label.axis(), label.value());
  return name.ToString();
}

// Null if the field is absent, or if its value is null.
inline const v1::Value* FindValue(const v1::ValueMap& map, std::string_view name) {
  const auto found = std::ranges::find(map.fields(), name, &v1::Field::name);
  if (found == map.fields().end() || found->value().kind_case() == v1::Value::KIND_NOT_SET)
    return nullptr;
  return &found->value();
}

inline v1::Value* FindValue(v1::ValueMap* map, std::string_view name) {
  return const_cast<v1::Value*>(FindValue(*map, name));
}

// Adds a field to `map`, and returns its value for the caller to set.
inline v1::Value& AddField(v1::ValueMap& map, std::string_view name) {
  v1::Field& field = *map.add_fields();
  field.set_name(name);
  return *field.mutable_value();
}

}  // namespace cairn::spec
