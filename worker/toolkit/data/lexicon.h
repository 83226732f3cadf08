// Lists of words with their pronunciations or spellings, as the field's toolkits save them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "storage/files/file.h"

namespace cairn::data {

struct Pronunciation {
  std::string word;                   // It may be a phrase, with single spaces.
  std::vector<std::string> phonemes;  // Empty in a plain list of words.
  float log_probability = 0;          // Natural, and at most 0.
  int64_t line = 0;
  // Whether its lexicon lists letters or pieces of words, as flashlight's do, and not sounds.
  bool is_spelling = false;
};

struct Lexicon {
  // In the file's order. A word has an entry for each of its variants, and no two are the same.
  std::vector<Pronunciation> entries;
  // Marks such as <unk>, which a transcript may have but a search does not hypothesise. Silence
  // and sentence boundaries are in neither list.
  std::vector<Pronunciation> marks;
};

// Reads Bliss XML, Kaldi's lexicon.txt and lexiconp.txt, a Sphinx dictionary, flashlight's lexicon
// or a list of words, gzipped or not. It has at least one entry. Errors name the file and the line.
absl::StatusOr<Lexicon> ReadLexicon(const fs::path& path);

}  // namespace cairn::data
