// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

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

struct SubwordNmtLabels {
  static constexpr std::string_view kType = "subword_nmt";

  std::string codes;
  std::string vocab;

  bool operator==(const SubwordNmtLabels&) const = default;
};

struct PhonemesLabels {
  static constexpr std::string_view kType = "phonemes";

  std::string lexicon;
  bool word_ends = false;

  bool operator==(const PhonemesLabels&) const = default;
};

struct ListLabels {
  static constexpr std::string_view kType = "list";

  enum class Unit { kCharacters, kWords };

  std::optional<std::vector<std::string>> labels;
  std::optional<std::string> file;
  std::optional<std::string> blank;
  Unit unit = Unit::kCharacters;
  std::optional<std::string> word_boundary;

  bool operator==(const ListLabels&) const = default;
};
std::string_view NameOf(ListLabels::Unit value);

struct ClassesLabels {
  static constexpr std::string_view kType = "classes";

  std::string stream = "classes";

  bool operator==(const ClassesLabels&) const = default;
};

struct AlignmentsLabels {
  static constexpr std::string_view kType = "alignments";

  std::optional<std::string> train;
  std::optional<std::string> dev;

  bool operator==(const AlignmentsLabels&) const = default;
};

using Labels = std::variant<CharactersLabels, WordsLabels, SentencepieceLabels, SubwordNmtLabels,
                            PhonemesLabels, ListLabels, ClassesLabels, AlignmentsLabels>;

}  // namespace cairn::params
