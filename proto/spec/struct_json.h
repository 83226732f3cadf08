// Converts the kinds, records and variants of proto/params, and lists of those, from and to JSON.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "absl/status/statusor.h"

namespace cairn::params {

// An absent field takes its default, so what an earlier version stored can be read. An unknown one
// is an error, since to pass over it would give another model than the one that was stored.
template <typename T>
absl::StatusOr<T> FromJson(const nlohmann::json& json);

// With every field, and null for an empty std::optional, as in a job file.
template <typename T>
nlohmann::json ToJson(const T& value);

}  // namespace cairn::params
