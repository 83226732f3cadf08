// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace cairn::params {

struct Align {
  static constexpr std::string_view kKind = "align";

  std::optional<std::string> checkpoint;
  std::optional<std::string> model;
  std::optional<std::string> features;
  std::optional<std::string> corpus;
  bool trust_code = false;
  double prior_scale = 0.0;
  std::optional<std::string> prior_features;
  std::optional<std::string> prior_corpus;
  std::string stream = "classes";
  bool exact = false;

  bool operator==(const Align&) const = default;
};

}  // namespace cairn::params
