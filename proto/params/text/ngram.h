// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "proto/params/parts/labels.h"

namespace cairn::params {

struct Ngram {
  static constexpr std::string_view kKind = "ngram";

  std::string text;
  std::vector<std::string> more_texts;
  int64_t order = 3;
  std::vector<int64_t> prune;
  Labels labels = WordsLabels{};
  std::optional<std::string> vocabulary;
  std::optional<std::string> add_words;
  std::optional<int64_t> max_words;
  std::string sort_memory = "256M";

  bool operator==(const Ngram&) const = default;
};

}  // namespace cairn::params
