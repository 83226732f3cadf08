#include "worker/search/transducer_search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <utility>

namespace cairn::search {
namespace {

int32_t BestOutput(std::span<const float> scores) {
  return std::ranges::max_element(scores) - scores.begin();
}

// One sequence's beam. It crosses a frame in rounds: in round K, the `open` paths have taken K
// labels on that frame.
class TransducerBeam {
 public:
  struct Paths {
    int32_t prefix = PrefixTree::kEmpty;
    double score = 0;
    bool was_cut_short = false;
  };

  TransducerBeam(const TransducerOptions& options, int64_t size, PrefixTree& prefixes)
      : options_(options), size_(size), prefixes_(prefixes) {}

  int64_t frame() const { return frame_; }
  // At the start of a frame, these are the beam, best first.
  const std::vector<Paths>& open() const { return open_; }

  // `scores` has a row for each of the open paths.
  void Advance(std::span<const float> scores) {
    const size_t outputs = scores.size() / open_.size();
    const bool is_last_round = round_++ == options_.max_labels_per_frame;
    for (size_t i = 0; i < open_.size(); ++i) {
      const std::span<const float> row = scores.subspan(i * outputs, outputs);
      Close({open_[i].prefix, open_[i].score + row[options_.blank],
             open_[i].was_cut_short || (is_last_round && BestOutput(row) != options_.blank)});
    }
    std::vector<Paths> best = BestClosed();
    open_ = is_last_round ? std::vector<Paths>() : Extensions(scores, outputs, best);
    if (!open_.empty()) return;
    open_ = std::move(best);
    closed_.clear();
    round_ = 0;
    ++frame_;
  }

 private:
  static constexpr double kImpossible = -std::numeric_limits<double>::infinity();

  void Close(const Paths& paths) {
    const auto [entry, is_new] = closed_.try_emplace(paths.prefix, paths);
    if (is_new) return;
    Paths& known = entry->second;
    if (paths.score > known.score) known.was_cut_short = paths.was_cut_short;
    const double low = std::min(known.score, paths.score),
                 high = std::max(known.score, paths.score);
    known.score = low == kImpossible ? high : high + std::log1p(std::exp(low - high));
  }

  std::vector<Paths> BestClosed() const {
    std::vector<Paths> best;
    best.reserve(closed_.size());
    for (const auto& [prefix, paths] : closed_) best.push_back(paths);
    std::ranges::stable_sort(best, std::greater<>(), &Paths::score);
    best.resize(std::min(size_, best.size()));
    return best;
  }

  // The open paths with one more label, as far as they can still change the `best` closed ones.
  std::vector<Paths> Extensions(std::span<const float> scores, size_t outputs,
                                const std::vector<Paths>& best) {
    struct Candidate {
      double score;
      size_t place;  // In `scores`.
    };
    const double least = best.size() < size_ ? kImpossible : best.back().score;
    std::vector<Candidate> candidates;
    for (size_t i = 0; i < open_.size(); ++i) {
      for (size_t label = 0; label < outputs; ++label) {
        const double score = open_[i].score + scores[i * outputs + label];
        if (score > least && std::cmp_not_equal(label, options_.blank)) {
          candidates.push_back({score, i * outputs + label});
        }
      }
    }
    const size_t kept = std::min(size_, candidates.size());
    std::ranges::partial_sort(candidates, candidates.begin() + kept, [](auto& a, auto& b) {
      return a.score != b.score ? a.score > b.score : a.place < b.place;
    });
    std::map<int32_t, Paths> chosen;
    const auto choose = [&](size_t i, int32_t label) {
      const int32_t prefix = prefixes_.Extend(open_[i].prefix, label);
      chosen[prefix] = {prefix, open_[i].score + scores[i * outputs + label],
                        open_[i].was_cut_short};
    };
    for (const Candidate& candidate : std::span(candidates).first(kept)) {
      choose(candidate.place / outputs, candidate.place % outputs);
    }
    // However unlikely a path is, it adds to a prefix that is in the beam already.
    for (const Paths& closed : best) {
      const auto parent = std::ranges::find(open_, prefixes_.parent(closed.prefix), &Paths::prefix);
      if (parent != open_.end())
        choose(parent - open_.begin(), prefixes_.last_label(closed.prefix));
    }
    std::vector<Paths> extensions;
    extensions.reserve(chosen.size());
    for (const auto& [prefix, paths] : chosen) extensions.push_back(paths);
    return extensions;
  }

  const TransducerOptions& options_;
  const size_t size_;
  PrefixTree& prefixes_;
  int64_t frame_ = 0;
  int64_t round_ = 0;
  std::vector<Paths> open_ = {Paths()};
  std::map<int32_t, Paths> closed_;  // Those that have taken this frame's blank, by prefix.
};

}  // namespace

std::vector<TransducerHypothesis> GreedyTransducerSearch(std::span<const int64_t> frames,
                                                         const TransducerScorer& scorer,
                                                         const TransducerOptions& options) {
  PrefixTree prefixes;
  std::vector<TransducerHypothesis> found(frames.size());
  std::vector<int64_t> labels_on_frame(frames.size());
  std::vector<TransducerQuery> queries;
  queries.reserve(frames.size());
  for (int64_t i = 0; i < std::ssize(frames); ++i) queries.push_back({i, 0, PrefixTree::kEmpty});
  while (true) {
    std::erase_if(queries,
                  [&](const auto& query) { return query.frame == frames[query.sequence]; });
    if (queries.empty()) return found;
    const std::span<const float> scores = scorer(prefixes, queries);
    const size_t outputs = scores.size() / queries.size();
    for (size_t i = 0; i < queries.size(); ++i) {
      auto& [sequence, frame, prefix] = queries[i];
      const std::span<const float> row = scores.subspan(i * outputs, outputs);
      int32_t output = BestOutput(row);
      if (output != options.blank && labels_on_frame[sequence]++ == options.max_labels_per_frame) {
        found[sequence].was_cut_short = true;
        output = options.blank;
      }
      found[sequence].score += row[output];
      if (output == options.blank) {
        labels_on_frame[sequence] = 0;
        ++frame;
      } else {
        found[sequence].labels.push_back(output);
        prefix = prefixes.Extend(prefix, output);
      }
    }
  }
}

std::vector<std::vector<TransducerHypothesis>> TransducerBeamSearch(
    std::span<const int64_t> frames, const TransducerScorer& scorer,
    const TransducerOptions& options, int64_t beam_size) {
  PrefixTree prefixes;
  std::vector<TransducerBeam> beams(frames.size(), TransducerBeam(options, beam_size, prefixes));
  std::vector<TransducerQuery> queries;
  while (true) {
    queries.clear();
    for (int64_t i = 0; i < std::ssize(beams); ++i) {
      if (beams[i].frame() == frames[i]) continue;
      for (const auto& paths : beams[i].open())
        queries.push_back({i, beams[i].frame(), paths.prefix});
    }
    if (queries.empty()) break;
    const std::span<const float> scores = scorer(prefixes, queries);
    const size_t outputs = scores.size() / queries.size();
    for (size_t first = 0; first < queries.size();) {
      TransducerBeam& beam = beams[queries[first].sequence];
      const size_t count = beam.open().size();
      beam.Advance(scores.subspan(first * outputs, count * outputs));
      first += count;
    }
  }
  std::vector<std::vector<TransducerHypothesis>> found(frames.size());
  for (size_t i = 0; i < beams.size(); ++i) {
    for (const auto& paths : beams[i].open()) {
      found[i].push_back({prefixes.Labels(paths.prefix), paths.score, paths.was_cut_short});
    }
  }
  return found;
}

}  // namespace cairn::search
