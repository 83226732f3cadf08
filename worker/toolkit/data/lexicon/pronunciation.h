// What a lexicon holds, whichever file it was read from.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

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

}  // namespace cairn::data
