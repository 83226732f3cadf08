// What every search gives.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

namespace cairn::search {

// The score of what cannot happen. All scores are natural logarithms, and higher is better.
inline constexpr float kImpossible = -std::numeric_limits<float>::infinity();

inline constexpr int32_t kNoWord = -1;

// What is known of one label of a transcript.
struct Mark {
  int32_t word = kNoWord;  // The lexicon's word that ends with this label.
  int32_t first_frame = 0;
  int32_t last_frame = 0;
  float probability = 0;  // That the acoustic model gave it.
};

struct Transcript {
  std::vector<int32_t> labels;
  double score = 0;
  double text_score = 0;      // The part of `score` that is not the acoustic model's.
  std::vector<Mark> marks;    // One for each label.
  double length_divisor = 1;  // By which both scores have been divided.
};

}  // namespace cairn::search
