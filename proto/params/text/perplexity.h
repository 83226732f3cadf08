// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <string>
#include <string_view>

#include "proto/params/parts/labels.h"

namespace cairn::params {

struct Perplexity {
  static constexpr std::string_view kKind = "perplexity";

  std::string lm;
  std::string text;
  Labels labels = WordsLabels{};
  bool trust_code = false;

  bool operator==(const Perplexity&) const = default;
};

}  // namespace cairn::params
