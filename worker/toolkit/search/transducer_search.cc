#include "worker/toolkit/search/transducer_search.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <tuple>
#include <utility>

namespace cairn::search {
namespace {

int32_t BestOutput(std::span<const float> scores) {
  return std::ranges::max_element(scores) - scores.begin();
}

// What the beams of a batch share.
struct TransducerPrefixes {
  // How a prefix arose from its parent.
  struct Entry {
    int32_t label = -1;
    int32_t word = kNoWord;
    float score = 0;  // The text scorer's, with the correction for the internal language model.
  };

  // A label on the path that counts most among those that spell a prefix.
  struct Emission {
    int32_t previous;  // Or -1.
    int32_t frame;
    float score;
  };

  explicit TransducerPrefixes(TextScorer& text) : text(text), entries(1) {}

  int32_t Extend(int32_t prefix, const Entry& entry) {
    const int32_t extended = tree.Extend(prefix, entry.label, entry.word);
    entries.resize(tree.size());
    entries[extended] = entry;
    return extended;
  }

  TextScorer& text;
  PrefixTree tree;
  std::vector<Entry> entries;  // For each prefix.
  std::vector<Emission> emissions;
};

// One sequence's beam. It crosses a frame in rounds: in round K, the `open` paths have taken K
// labels on that frame.
class TransducerBeam {
 public:
  struct Paths {
    int32_t prefix = PrefixTree::kEmpty;
    double score = 0;
    bool was_cut_short = false;
    int32_t last_emission = -1;
    TextState text;
  };

  TransducerBeam(const TransducerOptions& options, int64_t size, TransducerPrefixes& prefixes)
      : options_(options),
        size_(size),
        prefixes_(prefixes),
        open_({{.text = prefixes.text.Start()}}) {}

  int64_t frame() const { return frame_; }
  // At the start of a frame, these are the beam, best first.
  const std::vector<Paths>& open() const { return open_; }

  void AddTextStates(std::vector<TextState>& states) const {
    for (const Paths& paths : open_) states.push_back(paths.text);
    for (const auto& [prefix, paths] : closed_) states.push_back(paths.text);
  }

  // `scores` has a row for each of the open paths, and so has `internal` unless it is empty.
  void Advance(std::span<const float> scores, std::span<const float> internal) {
    const size_t outputs = scores.size() / open_.size();
    const bool is_last_round = round_++ == options_.max_labels_per_frame;
    for (size_t i = 0; i < open_.size(); ++i) {
      const std::span<const float> row = scores.subspan(i * outputs, outputs);
      Paths paths = open_[i];
      paths.score += row[options_.blank];
      paths.was_cut_short |= is_last_round && BestOutput(row) != options_.blank;
      Close(paths);
    }
    std::vector<Paths> best = BestClosed();
    open_ = is_last_round ? std::vector<Paths>() : Extensions(scores, internal, outputs, best);
    if (!open_.empty()) return;
    if (closed_.size() > size_ && !prefixes_.text.is_plain()) DropOldVariants(best);
    open_ = std::move(best);
    closed_.clear();
    round_ = 0;
    ++frame_;
  }

  // The text scorer must have been prepared for the open paths.
  std::vector<TransducerHypothesis> Finish() const {
    std::vector<TransducerHypothesis> found;
    for (const Paths& paths : open_) {
      const Ending ending = prefixes_.text.End(paths.text);
      if (ending.score != kImpossible) found.push_back(Spelt(paths, ending));
    }
    if (found.empty()) found.push_back(Spelt(open_[0], {}));
    std::ranges::stable_sort(found, std::greater<>(), &Transcript::score);
    return found;
  }

 private:
  using Entry = TransducerPrefixes::Entry;

  TransducerHypothesis Spelt(const Paths& paths, const Ending& ending) const {
    TransducerHypothesis spelt{
        {prefixes_.tree.Labels(paths.prefix), paths.score + ending.score, ending.score},
        paths.was_cut_short};
    spelt.marks.resize(spelt.labels.size());
    int32_t prefix = paths.prefix, emitted = paths.last_emission;
    for (Mark& mark : std::views::reverse(spelt.marks)) {
      const Entry& entry = prefixes_.entries[prefix];
      const auto& [previous, frame, score] = prefixes_.emissions[emitted];
      mark = {entry.word, frame, frame, std::exp(score)};
      spelt.text_score += entry.score;
      prefix = prefixes_.tree.parent(prefix);
      emitted = previous;
    }
    if (ending.word != kNoWord) spelt.marks.back().word = ending.word;
    return spelt;
  }

  void Close(const Paths& paths) {
    const auto [entry, is_new] = closed_.try_emplace(paths.prefix, paths);
    if (is_new) return;
    Paths& known = entry->second;
    const double low = std::min(known.score, paths.score),
                 high = std::max(known.score, paths.score);
    if (paths.score > known.score) known = paths;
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

  // Prefixes that differ only far back have the same future, and would fill the beam of a long
  // utterance. The others stay for the list of the best transcripts.
  void DropOldVariants(std::vector<Paths>& best) const {
    constexpr size_t kRecentLabels = 32;  // More than a predictor sees.
    std::set<std::pair<TextState, std::array<int32_t, kRecentLabels>>> futures;
    std::vector<Paths> kept;
    for (const Paths& paths : best) {
      std::array<int32_t, kRecentLabels> recent{};
      for (int32_t prefix = paths.prefix; int32_t& label : recent) {
        label = prefixes_.tree.last_label(prefix);
        if (prefix != PrefixTree::kEmpty) prefix = prefixes_.tree.parent(prefix);
      }
      if (recent.back() < 0 || futures.emplace(paths.text, recent).second) kept.push_back(paths);
    }
    best = std::move(kept);
  }

  // The open paths with one more label, as far as they can still change the `best` closed ones.
  std::vector<Paths> Extensions(std::span<const float> scores, std::span<const float> internal,
                                size_t outputs, const std::vector<Paths>& best) {
    struct Candidate {
      double score;
      size_t parent;  // Among the open paths.
      Entry entry;
      TextState text;
    };
    const auto candidate = [&](size_t parent, const Entry& entry, const TextState& text) {
      return Candidate{open_[parent].score + scores[parent * outputs + entry.label] + entry.score,
                       parent, entry, text};
    };
    const double least = best.size() < size_ ? kImpossible : best.back().score;
    std::vector<Candidate> candidates;
    std::vector<float> corrected(outputs);
    LabelScores label_scores;
    std::vector<Arc> arcs;
    for (size_t i = 0; i < open_.size(); ++i) {
      const auto correction = [&](size_t label) {
        return internal.empty() ? 0 : -options_.internal_lm_scale * internal[i * outputs + label];
      };
      for (size_t label = 0; label < outputs; ++label)
        corrected[label] = scores[i * outputs + label] + correction(label);
      label_scores.Reset(corrected, options_.blank);
      prefixes_.text.Expand(open_[i].text, label_scores, static_cast<float>(least - open_[i].score),
                            arcs);
      for (const Arc& arc : arcs)
        candidates.push_back(
            candidate(i, {arc.label, arc.word, arc.score + correction(arc.label)}, arc.next));
    }
    const size_t kept = std::min(size_, candidates.size());
    std::ranges::partial_sort(candidates, candidates.begin() + kept, {}, [](const Candidate& it) {
      return std::tuple(-it.score, it.parent, it.entry.label, it.entry.word);
    });
    candidates.resize(kept);
    // However unlikely a path is, it adds to a prefix that is in the beam already.
    for (const Paths& closed : best) {
      const auto parent =
          std::ranges::find(open_, prefixes_.tree.parent(closed.prefix), &Paths::prefix);
      if (parent != open_.end())
        candidates.push_back(
            candidate(parent - open_.begin(), prefixes_.entries[closed.prefix], closed.text));
    }
    std::map<int32_t, const Candidate*> chosen;
    for (const Candidate& it : candidates)
      chosen.try_emplace(prefixes_.Extend(open_[it.parent].prefix, it.entry), &it);
    std::vector<Paths> extensions;
    extensions.reserve(chosen.size());
    for (const auto& [prefix, it] : chosen) {
      const Paths& parent = open_[it->parent];
      extensions.push_back({prefix, it->score, parent.was_cut_short,
                            static_cast<int32_t>(prefixes_.emissions.size()), it->text});
      prefixes_.emissions.push_back({parent.last_emission, static_cast<int32_t>(frame_),
                                     scores[it->parent * outputs + it->entry.label]});
    }
    return extensions;
  }

  const TransducerOptions& options_;
  const size_t size_;
  TransducerPrefixes& prefixes_;
  int64_t frame_ = 0;
  int64_t round_ = 0;
  std::vector<Paths> open_;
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
        const auto at = static_cast<int32_t>(frame);
        found[sequence].labels.push_back(output);
        found[sequence].marks.push_back({kNoWord, at, at, std::exp(row[output])});
        prefix = prefixes.Extend(prefix, output);
      }
    }
  }
}

std::vector<std::vector<TransducerHypothesis>> TransducerBeamSearch(
    std::span<const int64_t> frames, const TransducerScorer& scorer,
    const TransducerOptions& options, int64_t beam_size) {
  TextScorer plain;
  TransducerPrefixes prefixes(options.text != nullptr ? *options.text : plain);
  std::vector<TransducerBeam> beams(frames.size(), TransducerBeam(options, beam_size, prefixes));
  std::vector<std::vector<TransducerHypothesis>> found(frames.size());
  std::vector<TransducerQuery> queries;
  std::vector<TextState> states;
  while (true) {
    if (prefixes.text.has_label_models()) {
      states.clear();
      for (size_t i = 0; i < beams.size(); ++i) {
        if (found[i].empty()) beams[i].AddTextStates(states);
      }
      prefixes.text.Prepare(states);
    }
    queries.clear();
    for (int64_t i = 0; i < std::ssize(beams); ++i) {
      if (beams[i].frame() < frames[i]) {
        for (const auto& paths : beams[i].open())
          queries.push_back({i, beams[i].frame(), paths.prefix});
      } else if (found[i].empty()) {
        found[i] = beams[i].Finish();
      }
    }
    if (queries.empty()) return found;
    const std::span<const float> scores = scorer(prefixes.tree, queries);
    const std::span<const float> internal = options.internal_lm
                                                ? options.internal_lm(prefixes.tree, queries)
                                                : std::span<const float>();
    const size_t outputs = scores.size() / queries.size();
    for (size_t first = 0; first < queries.size();) {
      TransducerBeam& beam = beams[queries[first].sequence];
      const size_t count = beam.open().size();
      beam.Advance(
          scores.subspan(first * outputs, count * outputs),
          internal.empty() ? internal : internal.subspan(first * outputs, count * outputs));
      first += count;
    }
  }
}

}  // namespace cairn::search
