#include "worker/search/label_search.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>

#include "worker/search/ctc_prefix.h"

namespace cairn::search {
namespace {

// CTC scores only the decoder's best labels after a prefix: twice the beam, but at least so many.
constexpr int64_t kLeastLabelsForCtc = 8;

// One sequence's search. Transcripts that have ended keep their places in the beam until better
// ones displace them, and the search is over when no other is left. Stopping at a number of ended
// ones would let poor, short ones end it before the best is complete.
class LabelBeam {
 public:
  LabelBeam(const LabelSearchInput& input, const LabelSearchOptions& options)
      : options_(options), max_length_(input.max_length), open_(1) {
    if (options.ctc_weight > 0)
      open_[0].ctc.emplace(input.ctc_scores, options.outputs, options.end);
  }

  int64_t open_count() const { return std::ssize(open_); }
  LabelSearchResult& best() { return best_; }

  // `scores` has a row for each open prefix. Gives each new one's parent among those, and its
  // label.
  std::vector<std::pair<int64_t, int32_t>> Advance(std::span<const float> scores) {
    std::vector<Candidate> candidates = std::exchange(ended_, {});
    for (int64_t parent = 0; parent < open_count(); ++parent)
      AddCandidates(parent, scores.subspan(parent * options_.outputs, options_.outputs),
                    candidates);
    std::ranges::stable_sort(candidates, std::greater(), &Candidate::normalized);
    if (std::ssize(candidates) > options_.beam_size) candidates.resize(options_.beam_size);
    std::vector<Prefix> next;
    std::vector<std::pair<int64_t, int32_t>> steps;
    for (const Candidate& it : candidates) {
      if (it.label == options_.end) {
        ended_.push_back(it);
        // One from an earlier step was compared then, and so does not get here.
        if (it.normalized > best_.score) best_ = {open_[it.parent].labels, it.normalized};
      } else if (Normalized(it.score, max_length_) > best_.score) {
        // Scores only fall, so the others could not become the best at any length.
        next.push_back(Extended(it));
        steps.emplace_back(it.parent, it.label);
      }
    }
    open_ = std::move(next);
    return steps;
  }

 private:
  struct Prefix {
    std::vector<int32_t> labels;
    double decoder_score = 0;
    std::optional<CtcPrefix> ctc;
  };

  struct Candidate {
    int64_t parent;
    int32_t label;
    double decoder_score;
    double score;
    double normalized;
  };

  double Normalized(double score, int64_t labels_before) const {
    return score / std::pow(labels_before + 1, options_.length_exponent);
  }

  std::vector<int32_t> LabelsToTry(const Prefix& prefix, std::span<const float> scores) const {
    if (std::ssize(prefix.labels) >= max_length_) return {options_.end};
    const int64_t wanted =
        prefix.ctc ? std::max(2 * options_.beam_size, kLeastLabelsForCtc) : options_.beam_size;
    std::vector<int32_t> labels(options_.outputs);
    std::iota(labels.begin(), labels.end(), 0);
    const auto cut = labels.begin() + std::min(wanted, options_.outputs);
    std::ranges::partial_sort(labels, cut, std::greater(),
                              [&](int32_t label) { return std::pair(scores[label], -label); });
    labels.erase(cut, labels.end());
    // CTC may allow nothing else.
    if (std::ranges::count(labels, options_.end) == 0) labels.push_back(options_.end);
    return labels;
  }

  void AddCandidates(int64_t parent, std::span<const float> scores,
                     std::vector<Candidate>& candidates) const {
    const Prefix& prefix = open_[parent];
    for (const int32_t label : LabelsToTry(prefix, scores)) {
      const double decoder_score = prefix.decoder_score + scores[label];
      double score = (1 - options_.ctc_weight) * decoder_score;
      if (prefix.ctc) score += options_.ctc_weight * prefix.ctc->ScoreOf(label);
      candidates.push_back(
          {parent, label, decoder_score, score, Normalized(score, std::ssize(prefix.labels))});
    }
  }

  Prefix Extended(const Candidate& candidate) const {
    const Prefix& parent = open_[candidate.parent];
    Prefix prefix{parent.labels, candidate.decoder_score};
    prefix.labels.push_back(candidate.label);
    if (parent.ctc) prefix.ctc = parent.ctc->Extended(candidate.label);
    return prefix;
  }

  const LabelSearchOptions& options_;
  int64_t max_length_;
  std::vector<Prefix> open_;
  std::vector<Candidate> ended_;
  LabelSearchResult best_{.score = -INFINITY};
};

}  // namespace

std::vector<LabelSearchResult> SearchLabels(std::span<const LabelSearchInput> inputs,
                                            const LabelSearchOptions& options,
                                            const NextLabelScores& score_next) {
  std::vector<LabelBeam> beams;
  std::vector<LabelExtension> prefixes;
  for (int64_t i = 0; i < std::ssize(inputs); ++i) {
    beams.emplace_back(inputs[i], options);
    prefixes.push_back({i, i, options.end});
  }
  while (!prefixes.empty()) {
    const std::vector<float> scores = score_next(prefixes);
    prefixes.clear();
    for (int64_t i = 0, first = 0; i < std::ssize(beams); ++i) {
      const int64_t count = beams[i].open_count();
      if (count == 0) continue;
      const auto own = std::span(scores).subspan(first * options.outputs, count * options.outputs);
      for (const auto& [parent, label] : beams[i].Advance(own))
        prefixes.push_back({i, first + parent, label});
      first += count;
    }
  }
  std::vector<LabelSearchResult> results;
  results.reserve(beams.size());
  for (LabelBeam& beam : beams) results.push_back(std::move(beam.best()));
  return results;
}

}  // namespace cairn::search
