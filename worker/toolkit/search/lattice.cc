#include "worker/toolkit/search/lattice.h"

#include <algorithm>
#include <map>

namespace cairn::search {

int32_t Lattice::Add(const Step& step) {
  nodes_.push_back({step});
  return static_cast<int32_t>(nodes_.size() - 1);
}

void Lattice::AddAlternative(const Step& loser, float loss, Step& winner) {
  nodes_.push_back({loser, winner.alternative, loss});
  winner.alternative = static_cast<int32_t>(nodes_.size() - 1);
}

void Lattice::Keep(std::span<Step* const> steps) {
  // First any other number marks a node that stays, and then it is that node's new place.
  std::vector<int32_t> places(nodes_.size(), kNone);
  const auto mark = [&](std::initializer_list<int32_t> links) {
    for (const int32_t link : links) {
      if (link != kNone) places[link] = 0;
    }
  };
  for (const Step* step : steps) mark({step->previous, step->alternative});
  for (int64_t i = std::ssize(nodes_) - 1; i >= 0; --i) {
    const Node& node = nodes_[i];
    if (places[i] != kNone)
      mark({node.step.previous, node.step.alternative, node.next_alternative});
  }
  const auto correct = [&](std::initializer_list<int32_t*> links) {
    for (int32_t* link : links) {
      if (*link != kNone) *link = places[*link];
    }
  };
  kept_ = 0;
  for (size_t i = 0; i < nodes_.size(); ++i) {
    if (places[i] == kNone) continue;
    places[i] = static_cast<int32_t>(kept_);
    Node& node = nodes_[kept_++] = nodes_[i];
    correct({&node.step.previous, &node.step.alternative, &node.next_alternative});
  }
  nodes_.resize(kept_);
  for (Step* step : steps) correct({&step->previous, &step->alternative});
}

Transcript Lattice::Spell(std::span<const int32_t> backwards, const Ending& ending,
                          double score) const {
  Transcript transcript{.score = score, .text_score = ending.score};
  for (const int32_t node : std::views::reverse(backwards)) {
    const Step& step = nodes_[node].step;
    transcript.labels.push_back(step.label);
    transcript.marks.push_back({step.word, step.first_frame, step.last_frame});
    transcript.text_score += step.text_score;
  }
  if (ending.word != kNoWord) transcript.marks.back().word = ending.word;
  return transcript;
}

std::vector<Transcript> Lattice::Best(std::span<const End> ends, int64_t count) const {
  // A path shares its last `shared` steps with one that was taken already, and goes on at `step`.
  struct Path {
    const Ending* ending;
    int32_t step;
    size_t taken = 0;
    size_t shared = 0;
  };
  // Many paths spell the same, so more are tried than are wanted.
  constexpr size_t kTriesForEach = 10;
  size_t tries_left = kTriesForEach * count;
  std::multimap<double, Path, std::greater<>> waiting;
  const auto offer = [&](double score, const Path& path) {
    waiting.emplace(score, path);
    if (waiting.size() > tries_left) waiting.erase(std::prev(waiting.end()));
  };
  for (const End& end : ends) offer(end.score, {&end.ending, end.step});

  std::vector<Transcript> found;
  std::vector<std::vector<int32_t>> taken;  // The steps of each, backwards.
  while (!waiting.empty() && std::ssize(found) < count) {
    const auto [score, path] = *waiting.begin();
    waiting.erase(waiting.begin());
    --tries_left;
    std::vector<int32_t> steps(path.shared);
    if (path.shared > 0) std::copy_n(taken[path.taken].begin(), path.shared, steps.begin());
    for (int32_t step = path.step; step != kNone; step = nodes_[step].step.previous)
      steps.push_back(step);
    Transcript transcript = Spell(steps, *path.ending, score);
    const auto is_same = [&](const Transcript& other) {
      return other.labels == transcript.labels &&
             std::ranges::equal(other.marks, transcript.marks, {}, &Mark::word, &Mark::word);
    };
    if (std::ranges::any_of(found, is_same)) continue;
    for (size_t i = path.shared; i < steps.size(); ++i) {
      for (int32_t other = nodes_[steps[i]].step.alternative; other != kNone;
           other = nodes_[other].next_alternative) {
        offer(score - nodes_[other].loss, {path.ending, other, taken.size(), i});
      }
    }
    found.push_back(std::move(transcript));
    taken.push_back(std::move(steps));
  }
  return found;
}

}  // namespace cairn::search
