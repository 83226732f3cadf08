// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "proto/spec/variants.h"

namespace cairn::params {

struct CharactersLabels {
  static constexpr std::string_view kType = "characters";

  bool operator==(const CharactersLabels&) const = default;
};

struct WordsLabels {
  static constexpr std::string_view kType = "words";

  bool operator==(const WordsLabels&) const = default;
};

struct SentencepieceLabels {
  static constexpr std::string_view kType = "sentencepiece";

  std::string model;

  bool operator==(const SentencepieceLabels&) const = default;
};

struct ClassesLabels {
  static constexpr std::string_view kType = "classes";

  std::string stream = "classes";

  bool operator==(const ClassesLabels&) const = default;
};

struct AlignmentsLabels {
  static constexpr std::string_view kType = "alignments";

  std::string train;
  std::optional<std::string> dev;

  bool operator==(const AlignmentsLabels&) const = default;
};

using Labels = std::variant<CharactersLabels, WordsLabels, SentencepieceLabels, ClassesLabels,
                            AlignmentsLabels>;

}  // namespace cairn::params
