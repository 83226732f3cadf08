// Walks over a job's parameters, guided by their declaration.
//
// Parameters are JSON. A reference stands where a scalar would, as {"$input": INDEX} or as
// {"$job": ID, "$output": NAME} with an optional "$key".
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "proto/spec/schema.h"

namespace cairn::spec {

bool IsReference(const Json& value);

// Whether the type always holds other values. A kCommand does not count, since it is a list only
// sometimes.
bool IsContainer(Type type);

// The declaration of a kCommand's words.
const Param& CommandWord();

// The record of `variant` that is named `type`, or null.
const Param* FindAlternative(const Param& variant, std::string_view type);

// The fields of a record, or of the record that a variant's value names.
const std::vector<Param>& FieldsOf(const Param& param, const Json& value);

// Converts a scalar to the parameter's type and checks its range. With `may_parse`, text may stand
// for a number or a boolean.
absl::StatusOr<Json> ToScalar(const Param& param, const Json& value, bool may_parse);

// `given` with every absent field at its default, at any depth.
Json WithDefaults(const std::vector<Param>& fields, const Json& given);

// What a field that has a default is when it is absent, with the defaults of what it holds.
Json DefaultOf(const Param& field);

struct Leaf {
  const Param& param;
  const std::string& path;  // As in "model.layers[0].size".
  bool hashed;
  Json& value;
};

// Visits each scalar, reference, null and empty container, until one visit fails.
absl::Status ForEachLeaf(const std::vector<Param>& fields, Json& full,
                         absl::FunctionRef<absl::Status(const Leaf&)> visit);

}  // namespace cairn::spec
