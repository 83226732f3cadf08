#include "worker/toolkit/search/frame_search.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "worker/toolkit/search/lattice.h"

namespace cairn::search {
namespace {

float LogSum(float a, float b) {
  constexpr float kBelowPrecision = -17;
  const float high = std::max(a, b), gap = std::min(a, b) - high;
  return gap > kBelowPrecision ? high + std::log(1 + std::exp(gap)) : high;
}

uint64_t Mixed(uint64_t hash, uint64_t value) {
  const unsigned __int128 product =
      static_cast<unsigned __int128>(hash ^ 0x2545F4914F6CDD1D) * 0x9E3779B97F4A7C15;
  return (static_cast<uint64_t>(product >> 64) ^ static_cast<uint64_t>(product)) + value;
}

uint64_t Paired(int32_t high, uint32_t low) { return static_cast<uint64_t>(high) << 32 | low; }

// From hashes to places in one frame's beam. It is filled anew twice a frame, which a general map
// makes a third of the search's time.
class PlaceTable {
 public:
  static constexpr int32_t kFree = -1;

  void Reset(size_t entries) {
    const size_t size = std::bit_ceil(4 * entries + 2);
    shift_ = 64 - std::countr_zero(size);
    slots_.assign(size, {});
  }

  // To enter a place, assign it to the result before the next call.
  int32_t& operator[](uint64_t hash) {
    for (size_t i = hash * 0x9E3779B97F4A7C15 >> shift_;; i = (i + 1) & (slots_.size() - 1)) {
      Slot& slot = slots_[i];
      if (slot.place == kFree) slot.hash = hash;
      if (slot.hash == hash) return slot.place;
    }
  }

 private:
  struct Slot {
    uint64_t hash = 0;
    int32_t place = kFree;
  };

  std::vector<Slot> slots_;
  int shift_ = 0;
};

// One sequence's search. The beam holds prefixes: sequences of outputs without repeats and fillers,
// together with the words that they were taken for.
class FrameBeam {
 public:
  FrameBeam(const FrameTopology& topology, const FrameBeamOptions& options, TextScorer& text)
      : topology_(topology), options_(options), text_(text) {
    beam_.push_back({.id = 1,
                     .text = text.Start(),
                     .state = topology.states_per_label - 1,
                     .on_filler = 0,
                     .total = 0});
  }

  void Advance(std::span<const float> scores) {
    PrepareText();
    places_.Reset(beam_.size());
    for (int32_t i = 0; i < std::ssize(beam_); ++i) places_[beam_[i].id] = i;
    // A path's first step costs nothing.
    loop_score_ = frame_ == 0 ? 0 : topology_.loop_score;
    forward_score_ = frame_ == 0 ? 0 : topology_.forward_score;
    best_ = floor_ = kImpossible;
    next_.clear();
    totals_.clear();
    totals_to_raise_floor_ = options_.size;

    for (const Prefix& prefix : beam_) Continue(prefix, scores);
    label_scores_.Reset(FirstStatesOf(scores), topology_.is_ctc ? topology_.filler : -1);
    for (int32_t i = 0; i < std::ssize(beam_); ++i) Extend(i, scores);
    // On a frame where nothing is possible, the beam stays as it is.
    if (!next_.empty()) Prune();
    ++frame_;
  }

  std::vector<Transcript> Finish() {
    PrepareText();
    std::vector<Lattice::End> ends;
    for (const bool needs_whole_words : {true, false}) {
      for (const Prefix& prefix : beam_) {
        const Ending ending = needs_whole_words ? text_.End(prefix.text) : Ending();
        if (needs_whole_words && (ending.score == kImpossible || !IsOnLastState(prefix))) continue;
        ends.push_back({Store(prefix), offset_ + prefix.total + ending.score, ending});
      }
      if (!ends.empty()) break;
    }
    return lattice_.Best(ends, options_.transcripts);
  }

 private:
  static constexpr int32_t kNone = -1;
  // An alternative that is further behind would hardly be among the best transcripts.
  static constexpr float kGreatestLoss = 20;

  struct Prefix {
    uint64_t id = 0;  // A hash of its outputs and words.
    uint64_t parent_id = 0;
    uint64_t last_outputs = 0;  // Four, in 16 bits each.
    TextState text;
    int32_t output = kNone;  // The last.
    int32_t state = 0;       // Of the last label.
    // The paths that spell it and end on that output, those that end on a filler, and both. They
    // are relative to the best prefix of the frame before, which keeps them precise.
    float on_label = kImpossible;
    float on_filler = kImpossible;
    float total = kImpossible;
    float entry_score = 0;  // What the text scorer gave for the step from the parent.
    Lattice::Step step;     // The last label, on the paths that count most.
    // The parent's place in the beam, if those paths have come from it on this frame.
    int32_t entered_from = kNone;
  };

  float Combined(float a, float b) const {
    return topology_.is_ctc ? LogSum(a, b) : std::max(a, b);
  }
  bool IsOnLastState(const Prefix& prefix) const {
    return prefix.state == topology_.states_per_label - 1;
  }
  int32_t Store(const Prefix& prefix) {
    return prefix.output == kNone ? Lattice::kNone : lattice_.Add(prefix.step);
  }

  void PrepareText() {
    if (!text_.has_label_models()) return;
    std::vector<TextState> states(beam_.size());
    std::ranges::transform(beam_, states.begin(), &Prefix::text);
    text_.Prepare(states);
  }

  std::span<const float> FirstStatesOf(std::span<const float> scores) {
    if (topology_.is_ctc) return scores;
    first_states_.resize((scores.size() - (topology_.filler >= 0)) / topology_.states_per_label);
    for (size_t label = 0; label < first_states_.size(); ++label)
      first_states_[label] = scores[label * topology_.states_per_label];
    return first_states_;
  }

  // The paths of `parent` that may go on to `output`.
  float Leaving(const Prefix& parent, int32_t output) const {
    if (topology_.is_ctc) return output == parent.output ? parent.on_filler : parent.total;
    // Saying a label of one state again sounds the same as holding it, and the shorter text wins.
    constexpr float kTieBreak = 1e-3F;
    const float step = output == parent.output ? std::min(forward_score_, loop_score_) - kTieBreak
                                               : forward_score_;
    const bool may_leave_filler = parent.output == kNone ||
                                  topology_.pauses == FrameTopology::Pauses::kBetweenLabels ||
                                  (topology_.pauses == FrameTopology::Pauses::kBetweenWords &&
                                   parent.text.node == WordTree::kRoot);
    return std::max(parent.on_label + step,
                    may_leave_filler ? parent.on_filler + forward_score_ : kImpossible);
  }

  // The same prefix one frame later.
  void Continue(const Prefix& prefix, std::span<const float> scores) {
    float on_filler = kImpossible, on_label = kImpossible;
    int32_t entered_from = kNone;
    if (topology_.filler >= 0 && IsOnLastState(prefix)) {
      on_filler = scores[topology_.filler] + (topology_.is_ctc
                                                  ? prefix.total
                                                  : std::max(prefix.on_filler + loop_score_,
                                                             prefix.on_label + forward_score_));
    }
    if (prefix.output != kNone) {
      on_label = prefix.on_label + loop_score_ + scores[prefix.output];
      if (const int32_t parent = places_[prefix.parent_id]; parent != PlaceTable::kFree) {
        const float entering =
            Leaving(beam_[parent], prefix.output) + prefix.entry_score + scores[prefix.output];
        if (entering > std::max(on_label, on_filler)) entered_from = parent;
        on_label = Combined(on_label, entering);
      }
    }
    const float total = Combined(on_label, on_filler);
    if (total <= floor_) return;
    Prefix& next = next_.emplace_back(prefix);
    next.on_label = on_label;
    next.on_filler = on_filler;
    next.total = total;
    next.entered_from = entered_from;
    if (on_label >= on_filler) next.step.last_frame = frame_;
    Count(total);
  }

  // The prefixes that are one output longer.
  void Extend(int32_t place, std::span<const float> scores) {
    const Prefix& parent = beam_[place];
    if (!IsOnLastState(parent)) {
      AddChild(place, {parent.step.label, kNoWord, 0, parent.text}, parent.state + 1, scores);
      return;
    }
    const float most = parent.total + std::max(forward_score_, loop_score_);
    text_.Expand(parent.text, label_scores_, floor_ - most, arcs_);
    for (const Arc& arc : arcs_) AddChild(place, arc, /*state=*/0, scores);
  }

  void AddChild(int32_t place, const Arc& arc, int32_t state, std::span<const float> scores) {
    const Prefix& parent = beam_[place];
    const int32_t output = arc.label * topology_.states_per_label + state;
    const float total = Leaving(parent, output) + arc.score + scores[output];
    if (total <= floor_) return;
    const uint64_t id = Mixed(parent.id, Paired(arc.word, output));
    // Continue has counted these paths for a child that is in the beam.
    if (places_[id] != PlaceTable::kFree) return;
    next_.push_back({.id = id,
                     .parent_id = parent.id,
                     .last_outputs = parent.last_outputs << 16 | static_cast<uint16_t>(output + 1),
                     .text = arc.next,
                     .output = output,
                     .state = state,
                     .on_label = total,
                     .total = total,
                     .entry_score = arc.score,
                     .step = {.label = arc.label, .word = arc.word, .text_score = arc.score},
                     .entered_from = place});
    Count(total);
  }

  // Counts a new candidate. The floor is the score that a candidate must beat to have a chance of
  // staying in the beam. It rises as candidates come, so that most are never made.
  void Count(float total) {
    if (total > best_) {
      best_ = total;
      floor_ = std::max(floor_, best_ - options_.threshold);
    }
    totals_.push_back(total);
    if (std::ssize(totals_) > totals_to_raise_floor_) RaiseFloor();
  }

  // Afterwards, at most the beam's size of candidates are above the floor.
  void RaiseFloor() {
    std::ranges::nth_element(totals_, totals_.begin() + options_.size, std::greater<>());
    floor_ = std::max(floor_, totals_[options_.size]);
    totals_.resize(options_.size);
    totals_to_raise_floor_ = options_.size + options_.size / 2;
  }

  void Prune() {
    if (std::ssize(totals_) > options_.size) RaiseFloor();
    // Candidates that tie on the floor fill what room is left.
    int64_t room =
        options_.size - std::ranges::count_if(totals_, [&](float it) { return it > floor_; });
    stored_.assign(beam_.size(), kNotStored);
    size_t kept = 0;
    for (Prefix& prefix : next_) {
      if (prefix.total < floor_ || (prefix.total == floor_ && room-- <= 0)) continue;
      if (prefix.entered_from != kNone) TakeParentsPast(prefix);
      prefix.on_label -= best_;
      prefix.on_filler -= best_;
      prefix.total -= best_;
      next_[kept++] = prefix;
    }
    next_.resize(kept);
    beam_.swap(next_);
    offset_ += best_;
    // Without scores for the text, old differences take no room from prefixes that could still win.
    if (floor_ != kImpossible && !(text_.is_plain() && topology_.is_ctc)) Recombine();
    // The best goes first, since it raises the next floor most.
    std::iter_swap(beam_.begin(), std::ranges::max_element(beam_, {}, &Prefix::total));
    if (!lattice_.has_grown()) return;
    std::vector<Lattice::Step*> steps(beam_.size());
    std::ranges::transform(beam_, steps.begin(), [](Prefix& it) { return &it.step; });
    lattice_.Keep(steps);
  }

  // For a prefix whose best paths came from its parent on this frame: links it to the parent's
  // path.
  void TakeParentsPast(Prefix& prefix) {
    const Prefix& parent = beam_[prefix.entered_from];
    if (prefix.state > 0) {
      prefix.step = parent.step;
    } else {
      int32_t& stored = stored_[prefix.entered_from];
      if (stored == kNotStored) stored = Store(parent);
      prefix.step.previous = stored;
      prefix.step.first_frame = frame_;
    }
    prefix.step.last_frame = frame_;
  }

  // Prefixes have the same future if any further frames would add the same to their scores. Of
  // those, only the best can win. The others would fill the beam of a long utterance with variants
  // of its start, so they go into the lattice. Their last outputs must agree too, for then their
  // paths are spread alike over the frames and their sums compare.
  void Recombine() {
    places_.Reset(beam_.size());
    int32_t kept = 0;
    for (Prefix& prefix : beam_) {
      const TextState& text = prefix.text;
      const uint64_t future = Mixed(Mixed(Mixed(prefix.last_outputs, text.labels), text.internal),
                                    Paired(text.node, text.words));
      int32_t& place = places_[future];
      if (place == PlaceTable::kFree) {
        beam_[place = kept++] = prefix;
        continue;
      }
      Prefix& winner = beam_[place];
      if (prefix.total > winner.total) std::swap(prefix, winner);
      const float loss = winner.total - prefix.total;
      if (options_.transcripts > 1 && loss < kGreatestLoss && prefix.output != kNone)
        lattice_.AddAlternative(prefix.step, loss, winner.step);
    }
    beam_.resize(kept);
  }

  static constexpr int32_t kNotStored = -2;

  const FrameTopology& topology_;
  const FrameBeamOptions& options_;
  TextScorer& text_;
  Lattice lattice_;
  std::vector<Prefix> beam_;
  double offset_ = 0;  // What has been taken from its scores.
  int32_t frame_ = 0;

  // The rest is valid within a frame.
  float loop_score_ = 0;
  float forward_score_ = 0;
  PlaceTable places_;
  std::vector<Prefix> next_;   // The candidates for the next beam.
  std::vector<float> totals_;  // Theirs, without some that are known to be below the floor.
  int64_t totals_to_raise_floor_ = 0;
  float best_ = kImpossible;
  float floor_ = kImpossible;
  std::vector<int32_t> stored_;  // For each prefix of the beam, its step in the lattice.
  std::vector<float> first_states_;
  LabelScores label_scores_;
  std::vector<Arc> arcs_;
};

}  // namespace

void AddProbabilities(const FrameScores& scores, const FrameTopology& topology,
                      Transcript& transcript) {
  const size_t states = topology.states_per_label;
  for (size_t i = 0; i < transcript.labels.size(); ++i) {
    Mark& mark = transcript.marks[i];
    const auto states_on = [&](int32_t frame) {
      return scores[frame].subspan(transcript.labels[i] * states, states);
    };
    const int32_t peak =
        std::ranges::max(std::views::iota(mark.first_frame, mark.last_frame + 1), {},
                         [&](int32_t frame) { return std::ranges::max(states_on(frame)); });
    const float highest = std::ranges::max(scores[peak]);
    const auto sum_of = [&](std::span<const float> outputs) {
      float sum = 0;
      for (const float score : outputs) sum += std::exp(score - highest);
      return sum;
    };
    if (highest != kImpossible) mark.probability = sum_of(states_on(peak)) / sum_of(scores[peak]);
  }
}

Transcript GreedyCtcSearch(const FrameScores& scores, int32_t blank) {
  Transcript found;
  int32_t previous = blank;
  for (int32_t frame = 0; frame < scores.frames(); ++frame) {
    const auto best =
        static_cast<int32_t>(std::ranges::max_element(scores[frame]) - scores[frame].begin());
    found.score += scores[frame][best];
    if (std::exchange(previous, best) != best && best != blank) {
      found.labels.push_back(best);
      found.marks.push_back({.first_frame = frame});
    }
    if (best != blank) found.marks.back().last_frame = frame;
  }
  return found;
}

std::vector<Transcript> FrameBeamSearch(const FrameScores& scores, const FrameTopology& topology,
                                        const FrameBeamOptions& options, TextScorer& text) {
  FrameBeam beam(topology, options, text);
  for (int64_t frame = 0; frame < scores.frames(); ++frame) beam.Advance(scores[frame]);
  return beam.Finish();
}

}  // namespace cairn::search
