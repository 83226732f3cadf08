// The paths by which a frame search reached its prefixes, and those that it gave up for better
// ones. The best transcripts are read from them at the end.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "worker/toolkit/search/text_scorer.h"
#include "worker/toolkit/search/transcript.h"

namespace cairn::search {

class Lattice {
 public:
  static constexpr int32_t kNone = -1;

  // One label on a path. Its links lead only to steps that were added before it.
  struct Step {
    int32_t label = kNone;
    int32_t word = kNoWord;
    int32_t first_frame = 0;
    int32_t last_frame = 0;
    float text_score = 0;
    int32_t previous = kNone;
    // The first of the steps that may stand in for this one, each with its own past.
    int32_t alternative = kNone;
  };

  // A path that has reached the last frame.
  struct End {
    int32_t step;  // kNone if it has no labels.
    double score;  // With the ending's.
    Ending ending;
  };

  int32_t Add(const Step& step);
  // Records that `loser` may stand in for `winner`: it scores `loss` less, and whatever follows
  // adds the same to both.
  void AddAlternative(const Step& loser, float loss, Step& winner);

  // Whether so much was added since Keep that it is worth calling again.
  bool has_grown() const { return nodes_.size() > 2 * kept_ + kLeastGrowth; }
  // Drops all that these steps do not lead to, and corrects their links.
  void Keep(std::span<Step* const> steps);

  // Up to `count` different ones, best first. Their marks have no probabilities.
  std::vector<Transcript> Best(std::span<const End> ends, int64_t count) const;

 private:
  static constexpr size_t kLeastGrowth = 50'000;

  struct Node {
    Step step;
    // For an alternative: the next one for the same step, and by how much it is worse than that
    // step.
    int32_t next_alternative = kNone;
    float loss = 0;
  };

  Transcript Spell(std::span<const int32_t> backwards, const Ending& ending, double score) const;

  std::vector<Node> nodes_;
  size_t kept_ = 0;
};

}  // namespace cairn::search
