// What a search asks of a language model.
#pragma once

#include <cstdint>
#include <span>

namespace cairn::search {

// It may keep what it has computed, so each thread has its own. Failures are exceptions.
class LanguageModel {
 public:
  // All that the model remembers of the tokens so far. After equal states, any further tokens score
  // the same.
  using State = uint64_t;

  struct Step {
    float score;  // A natural logarithm.
    State next;
  };

  virtual ~LanguageModel() = default;

  virtual State Start() = 0;
  // Names all the states that Next and End may be asked about until the next call, so that a neural
  // model computes the new ones in one batch and forgets all others. Each is the start, or was
  // named in the call before, or is at most one step from such a state. They may repeat.
  virtual void Prepare(std::span<const State> /*states*/) {}
  virtual Step Next(State state, int32_t token) = 0;
  // The score of the sentence's end.
  virtual float End(State state) = 0;
};

}  // namespace cairn::search
