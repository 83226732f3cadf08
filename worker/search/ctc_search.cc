#include "worker/search/ctc_search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>

namespace cairn::search {
namespace {

constexpr double kNever = -std::numeric_limits<double>::infinity();

double LogAdd(double a, double b) {
  const auto [low, high] = std::minmax(a, b);
  return low == kNever ? high : high + std::log1p(std::exp(low - high));
}

// A prefix is the number of the prefix before it, and its last label.
using Prefix = std::pair<int32_t, int32_t>;
constexpr Prefix kEmpty = {-1, -1};

struct Paths {
  double to_blank = kNever;  // Those that end in a blank.
  double to_label = kNever;

  double total() const { return LogAdd(to_blank, to_label); }
};

}  // namespace

std::vector<int32_t> GreedySearch(const FrameScores& scores) {
  const int32_t blank = scores.blank;
  std::vector<int32_t> labels;
  int32_t previous = blank;
  for (int64_t frame = 0; frame < scores.frames(); ++frame) {
    const int32_t best = std::ranges::max_element(scores[frame]) - scores[frame].begin();
    if (best != blank && best != previous) labels.push_back(best);
    previous = best;
  }
  return labels;
}

std::vector<int32_t> PrefixBeamSearch(const FrameScores& scores, int64_t beam_size) {
  const int32_t blank = scores.blank;
  std::vector<Prefix> prefixes;  // All that were ever in the beam, by number.
  std::map<Prefix, int32_t> numbers;
  std::vector<std::pair<Prefix, Paths>> beam = {{kEmpty, {.to_blank = 0}}};
  std::vector<int32_t> labels(scores.outputs - 1);
  // An extension by any label below these is behind beam_size others of the same prefix.
  const int64_t tried = std::min<int64_t>(beam_size + 1, std::ssize(labels));
  for (int64_t frame = 0; frame < scores.frames(); ++frame) {
    const std::span<const float> score = scores[frame];
    std::iota(labels.begin(), labels.begin() + blank, 0);
    std::iota(labels.begin() + blank, labels.end(), blank + 1);
    std::ranges::partial_sort(labels, labels.begin() + tried, std::greater<>(),
                              [&](int32_t label) { return score[label]; });
    std::map<Prefix, Paths> next;
    for (const auto& [prefix, paths] : beam) {
      next[prefix] = {paths.total() + score[blank],
                      prefix == kEmpty ? kNever : paths.to_label + score[prefix.second]};
    }
    for (const auto& [prefix, paths] : beam) {
      const auto [entry, fresh] = numbers.emplace(prefix, prefixes.size());
      if (fresh) prefixes.push_back(prefix);
      const int32_t number = entry->second;
      for (const int32_t label : std::span(labels).first(tried)) next.try_emplace({number, label});
      // This also reaches extensions that are in the beam already, however unlikely their label.
      const double total = paths.total();
      for (auto longer = next.lower_bound({number, 0});
           longer != next.end() && longer->first.first == number; ++longer) {
        const int32_t label = longer->first.second;
        const double before = label == prefix.second ? paths.to_blank : total;
        longer->second.to_label = LogAdd(longer->second.to_label, before + score[label]);
      }
    }
    beam.assign(next.begin(), next.end());
    const int64_t kept = std::min(beam_size, std::ssize(beam));
    std::ranges::partial_sort(beam, beam.begin() + kept, std::greater<>(),
                              [](const auto& entry) { return entry.second.total(); });
    beam.resize(kept);
  }
  std::vector<int32_t> best;
  for (Prefix prefix = beam[0].first; prefix != kEmpty; prefix = prefixes[prefix.first]) {
    best.push_back(prefix.second);
  }
  std::ranges::reverse(best);
  return best;
}

}  // namespace cairn::search
