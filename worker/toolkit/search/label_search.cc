#include "worker/toolkit/search/label_search.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <tuple>
#include <utility>

#include "worker/toolkit/search/ctc_prefix.h"

namespace cairn::search {
namespace {

// CTC scores only the decoder's best labels after a prefix: twice the beam, but at least so many.
constexpr int64_t kLeastLabelsForCtc = 8;

// One sequence's search. Transcripts that have ended keep their places in the beam until better
// ones displace them, and the search is over when no other is left. Stopping at a number of ended
// ones would let poor, short ones end it before the best is complete.
class LabelBeam {
 public:
  LabelBeam(const LabelSearchInput& input, const LabelSearchOptions& options, TextScorer& text)
      : options_(options), text_(text), max_length_(input.max_length), open_(1) {
    open_[0].text = text.Start();
    if (options.ctc_weight > 0)
      open_[0].ctc.emplace(input.ctc_scores, options.outputs, options.end);
  }

  int64_t open_count() const { return std::ssize(open_); }
  void AddTextStates(std::vector<TextState>& states) const {
    for (const Prefix& prefix : open_) states.push_back(prefix.text);
  }

  // `scores` has a row for each open prefix, and so has `internal` unless it is empty. Gives each
  // new prefix's parent among those, and its label.
  std::vector<std::pair<int64_t, int32_t>> Advance(std::span<const float> scores,
                                                   std::span<const float> internal) {
    std::vector<Candidate> candidates = std::exchange(ended_, {});
    for (int64_t parent = 0; parent < open_count(); ++parent) {
      const auto row = [&](std::span<const float> all) {
        return all.empty() ? all : all.subspan(parent * options_.outputs, options_.outputs);
      };
      AddCandidates(parent, row(scores), row(internal), candidates);
    }
    std::ranges::stable_sort(candidates, std::greater(), &Candidate::normalized);
    if (std::ssize(candidates) > options_.beam_size) candidates.resize(options_.beam_size);
    const bool scores_only_fall = text_.is_plain() && internal.empty();
    std::vector<Prefix> next;
    std::vector<std::pair<int64_t, int32_t>> steps;
    for (Candidate& it : candidates) {
      if (it.arc.label == options_.end) {
        if (it.parent != kFromAnEarlierStep) End(it);
        it.parent = kFromAnEarlierStep;
        ended_.push_back(it);
      } else if (!scores_only_fall || Normalized(it.score, max_length_) > best_score_) {
        // The others could not become the best at any length.
        next.push_back(Extended(it));
        steps.emplace_back(it.parent, it.arc.label);
      }
    }
    if (next.empty() && found_.empty()) found_.push_back(std::move(open_[0].spelt));
    open_ = std::move(next);
    return steps;
  }

  LabelSearchResult Finish() {
    std::ranges::stable_sort(found_, std::greater(), &Transcript::score);
    LabelSearchResult result{std::move(found_[0])};
    result.runners_up.assign(std::move_iterator(found_.begin() + 1),
                             std::move_iterator(found_.end()));
    return result;
  }

 private:
  static constexpr int64_t kFromAnEarlierStep = -1;

  struct Prefix {
    Transcript spelt;
    TextState text;
    double decoder_score = 0;
    std::optional<CtcPrefix> ctc;
  };

  struct Candidate {
    int64_t parent;
    Arc arc;  // Its score has the correction for the internal language model.
    float label_score;
    double score;
    double normalized;
  };

  double Normalized(double score, int64_t labels_before) const {
    return score / std::pow(labels_before + 1, options_.length_exponent);
  }

  // The best ways to go on by all but CTC, which costs too much to be asked about every label.
  std::vector<Arc> ArcsToTry(const Prefix& prefix, std::span<const float> scores,
                             std::span<const float> internal) {
    std::vector<Arc> arcs;
    if (std::ssize(prefix.spelt.labels) < max_length_) {
      LabelScores label_scores;
      label_scores.Reset(scores, options_.end);
      text_.Expand(prefix.text, label_scores, kImpossible, arcs);
    }
    const Ending ending = text_.End(prefix.text);
    if (ending.score != kImpossible) arcs.push_back({options_.end, ending.word, ending.score});
    if (!internal.empty()) {
      for (Arc& arc : arcs) arc.score -= options_.internal_lm_scale * internal[arc.label];
    }
    const int64_t wanted =
        prefix.ctc ? std::max(2 * options_.beam_size, kLeastLabelsForCtc) : options_.beam_size;
    const auto cut = arcs.begin() + std::min(wanted, std::ssize(arcs));
    std::ranges::partial_sort(arcs, cut, std::greater(), [&](const Arc& arc) {
      return std::tuple((1 - options_.ctc_weight) * scores[arc.label] + arc.score, -arc.label,
                        -arc.word);
    });
    // The end stays, since CTC may allow nothing else.
    arcs.erase(std::remove_if(cut, arcs.end(), [&](auto& it) { return it.label != options_.end; }),
               arcs.end());
    return arcs;
  }

  void AddCandidates(int64_t parent, std::span<const float> scores, std::span<const float> internal,
                     std::vector<Candidate>& candidates) {
    const Prefix& prefix = open_[parent];
    for (const Arc& arc : ArcsToTry(prefix, scores, internal)) {
      double score = (1 - options_.ctc_weight) * (prefix.decoder_score + scores[arc.label]);
      if (prefix.ctc) score += options_.ctc_weight * prefix.ctc->ScoreOf(arc.label);
      score += prefix.spelt.text_score + arc.score;
      candidates.push_back({parent, arc, scores[arc.label], score,
                            Normalized(score, std::ssize(prefix.spelt.labels))});
    }
  }

  void End(const Candidate& candidate) {
    if (candidate.normalized == kImpossible) return;
    Transcript& ended = found_.emplace_back(open_[candidate.parent].spelt);
    ended.score = candidate.normalized;
    ended.text_score = Normalized(ended.text_score + candidate.arc.score, std::ssize(ended.labels));
    ended.length_divisor = 1 / Normalized(1, std::ssize(ended.labels));
    if (candidate.arc.word != kNoWord) ended.marks.back().word = candidate.arc.word;
    best_score_ = std::max(best_score_, ended.score);
  }

  Prefix Extended(const Candidate& candidate) const {
    const Prefix& parent = open_[candidate.parent];
    const Arc& arc = candidate.arc;
    Prefix prefix{parent.spelt, arc.next, parent.decoder_score + candidate.label_score};
    prefix.spelt.labels.push_back(arc.label);
    prefix.spelt.marks.push_back(
        {.word = arc.word, .probability = std::exp(candidate.label_score)});
    prefix.spelt.score = candidate.normalized;
    prefix.spelt.text_score += arc.score;
    if (parent.ctc) prefix.ctc = parent.ctc->Extended(arc.label);
    return prefix;
  }

  const LabelSearchOptions& options_;
  TextScorer& text_;
  int64_t max_length_;
  std::vector<Prefix> open_;
  std::vector<Candidate> ended_;   // Those that are still in the beam.
  std::vector<Transcript> found_;  // All that ever were.
  double best_score_ = kImpossible;
};

}  // namespace

std::vector<LabelSearchResult> SearchLabels(std::span<const LabelSearchInput> inputs,
                                            const LabelSearchOptions& options,
                                            const NextLabelScores& score_next) {
  TextScorer plain;
  TextScorer& text = options.text != nullptr ? *options.text : plain;
  std::vector<LabelBeam> beams;
  std::vector<LabelExtension> prefixes;
  for (int64_t i = 0; i < std::ssize(inputs); ++i) {
    beams.emplace_back(inputs[i], options, text);
    prefixes.push_back({i, i, options.end});
  }
  while (!prefixes.empty()) {
    const std::vector<float> scores = score_next(prefixes);
    const std::vector<float> internal =
        options.internal_lm ? options.internal_lm(prefixes) : std::vector<float>();
    std::vector<TextState> states;
    for (const LabelBeam& beam : beams) beam.AddTextStates(states);
    text.Prepare(states);
    prefixes.clear();
    for (int64_t i = 0, first = 0; i < std::ssize(beams); ++i) {
      const int64_t count = beams[i].open_count();
      if (count == 0) continue;
      const auto own = [&](std::span<const float> all) {
        return all.empty() ? all : all.subspan(first * options.outputs, count * options.outputs);
      };
      for (const auto& [parent, label] : beams[i].Advance(own(scores), own(internal)))
        prefixes.push_back({i, first + parent, label});
      first += count;
    }
  }
  std::vector<LabelSearchResult> results;
  results.reserve(beams.size());
  for (LabelBeam& beam : beams) results.push_back(beam.Finish());
  return results;
}

}  // namespace cairn::search
