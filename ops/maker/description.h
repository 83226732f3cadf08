// An op as its author describes it: the fields of RETURNN's OpDescription (docs/ops/ops.md).
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace cairn::maker {

using Json = nlohmann::json;

// A Description has been checked, and its defaults are filled in: every tensor has a name, ndim,
// dtype and shape, whose entries are null, a size, or [input, axis]; "dummy_out" has become an
// output marked `dummy`; support code is one text.
class Description {
 public:
  static absl::StatusOr<Description> FromJson(Json fields);
  // JSON is YAML too.
  static absl::StatusOr<Description> FromYaml(const std::string& text);
  static absl::StatusOr<Description> Builtin(const std::string& name);

  const Json& fields() const { return fields_; }
  std::string name() const { return fields_["name"]; }
  bool has_gradient() const { return !fields_["c_bw_code"].is_null(); }
  // GradOf<name>. Its inputs are those that grad_input_map picks from the inputs, the outputs and
  // the outputs' gradients; it has an output for each input that is not disconnected.
  absl::StatusOr<Description> Gradient() const;
  // Whether the forward or support code contains `word`.
  bool Mentions(std::string_view word) const;

 private:
  explicit Description(Json fields) : fields_(std::move(fields)) {}

  Json fields_;
};

// In bytes, or 0 for a type that ops cannot have.
int ElementSize(const Json& dtype);

}  // namespace cairn::maker
