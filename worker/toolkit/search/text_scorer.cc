#include "worker/toolkit/search/text_scorer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "worker/toolkit/data/labels/label_text.h"
#include "worker/toolkit/ngram/model.h"

namespace cairn::search {
namespace {

constexpr int kCacheBits = 12;

// A model's <unk> stands for all unknown words together, so one of them also pays for its spelling,
// with so many choices for each byte. Otherwise a search would run words together into one.
constexpr float kChoicesForAByte = 32;

// An internal model's score counts as at least this, or a label that it has never seen would win
// wherever it could stand.
constexpr float kLeastInternalScore = -20;

}  // namespace

TextScorer::TextScorer(const WordRules& words, ScaledModel label_lm, ScaledModel internal_lm)
    : words_(words),
      label_lm_(std::move(label_lm)),
      internal_lm_(std::move(internal_lm)),
      unknown_estimate_(words.bonus) {
  if (words.lm == nullptr) return;
  cache_.resize(size_t{1} << kCacheBits);
  uint32_t state = words.lm->no_context();
  unknown_estimate_ += ScoreWord(state, words.lm->unknown());
  unknown_byte_score_ = -words.lm_scale * std::log(kChoicesForAByte);
}

TextState TextScorer::Start() {
  return {.node = words_.has_single_separators ? kAtStart : WordTree::kRoot,
          .words = words_.lm != nullptr ? words_.lm->start() : 0,
          .labels = label_lm_.model ? label_lm_.model->Start() : 0,
          .internal = internal_lm_.model ? internal_lm_.model->Start() : 0};
}

void TextScorer::Prepare(std::span<const TextState> states) {
  for (const auto& [lm, part] :
       {std::pair(&label_lm_, &TextState::labels), {&internal_lm_, &TextState::internal}}) {
    if (!lm->model) continue;
    prepared_.resize(states.size());
    std::ranges::transform(states, prepared_.begin(), part);
    lm->model->Prepare(prepared_);
  }
}

float TextScorer::ScoreWord(uint32_t& state, int32_t word) {
  if (words_.lm == nullptr) return 0;
  const uint64_t key = (uint64_t{state} << 32 | static_cast<uint32_t>(word)) * 0x9E3779B97F4A7C15;
  CachedWord& cached = cache_[key >> (64 - kCacheBits)];
  if (cached.state != state || cached.word != word) {
    const ngram::Model::Step step = words_.lm->Score(state, word);
    cached = {state, word, words_.lm_scale * kLogOfTen * step.log10_probability, step.next};
  }
  state = cached.next;
  return cached.score;
}

void TextScorer::Expand(TextState state, LabelScores& scores, float least, std::vector<Arc>& arcs) {
  arcs.clear();
  if (state.node == kAtStart) state.node = WordTree::kRoot;
  const float least_for_words = least + internal_lm_.scale * kLeastInternalScore;
  if (words_.lexicon != nullptr) {
    ExpandInLexicon(state, scores, least_for_words, arcs);
  } else {
    // One label may end a word and be a whole further one.
    const float most_gain = 2 * std::max(words_.bonus, 0.0F) - FreeLookAhead(state.node);
    for (const int32_t label : scores.Above(least_for_words - most_gain)) {
      if (scores[label] + most_gain <= least_for_words) continue;
      if (words_.has_single_separators && label == words_.separator &&
          state.node == WordTree::kRoot)
        continue;
      const Arc arc = has_words() ? SpellFreely(state, label) : Arc{label, kNoWord, 0, state};
      if (scores[label] + arc.score > least_for_words) arcs.push_back(arc);
    }
  }
  if (has_label_models()) AddLabelModels(scores, least, arcs);
}

void TextScorer::AddLabelModels(const LabelScores& scores, float least, std::vector<Arc>& arcs) {
  for (Arc& arc : arcs) {
    if (label_lm_.model) {
      const LanguageModel::Step step = label_lm_.model->Next(arc.next.labels, arc.label);
      arc.score += label_lm_.scale * step.score;
      arc.next.labels = step.next;
    }
    if (internal_lm_.model) {
      const LanguageModel::Step step = internal_lm_.model->Next(arc.next.internal, arc.label);
      arc.score -= internal_lm_.scale * std::max(step.score, kLeastInternalScore);
      arc.next.internal = step.next;
    }
  }
  std::erase_if(arcs, [&](const Arc& arc) { return scores[arc.label] + arc.score <= least; });
}

Ending TextScorer::End(TextState state) {
  if (words_.has_single_separators && state.node == WordTree::kRoot) return {kImpossible};
  if (state.node == kAtStart) state.node = WordTree::kRoot;
  Ending ending;
  if (words_.lexicon != nullptr) {
    ending = EndInLexicon(state);
  } else {
    TextState ended = state;
    ending.score = EndFreeWord(ended) - FreeLookAhead(state.node);
    if (words_.lm != nullptr) ending.score += ScoreWord(ended.words, words_.lm->sentence_end());
  }
  if (label_lm_.model) ending.score += label_lm_.scale * label_lm_.model->End(state.labels);
  if (internal_lm_.model) {
    ending.score -=
        internal_lm_.scale * std::max(internal_lm_.model->End(state.internal), kLeastInternalScore);
  }
  return ending;
}

void TextScorer::ExpandInLexicon(const TextState& state, LabelScores& scores, float least,
                                 std::vector<Arc>& arcs) {
  const WordTree& tree = *words_.lexicon;
  const float paid = tree.look_ahead(state.node);
  const float least_label = least + paid - std::max(words_.bonus, 0.0F);
  const auto enter = [&](int32_t child, int32_t label) {
    const float needed = least - scores[label];
    if (const float score = tree.look_ahead(child) - paid; score > needed)
      arcs.push_back({label, kNoWord, score, {child, state.words, state.labels, state.internal}});
    for (const WordTree::Word& word : tree.Words(child)) {
      if (word.score - paid <= needed) continue;
      TextState next = {WordTree::kRoot, state.words, state.labels, state.internal};
      const float score = word.score - paid + ScoreWord(next.words, word.lm_number);
      if (score > needed) arcs.push_back({label, word.number, score, next});
    }
  };
  if (state.node == WordTree::kRoot && !words_.has_single_separators && words_.separator >= 0 &&
      scores[words_.separator] > least)
    arcs.push_back({words_.separator, kNoWord, 0, state});
  // With subwords a node may have thousands of children, and few labels have a chance.
  constexpr size_t kManyChildren = 64, kCostOfALookUp = 8;
  const auto children = tree.Children(state.node);
  if (children.size() > kManyChildren) {
    const std::span<const int32_t> labels = scores.Above(least_label);
    if (labels.size() * kCostOfALookUp < children.size()) {
      for (const int32_t label : labels) {
        if (scores[label] <= least_label) continue;
        if (const int32_t child = tree.Child(state.node, label); child != WordTree::kAbsent)
          enter(child, label);
      }
      return;
    }
  }
  for (const int32_t child : children) {
    if (const int32_t label = tree.label(child); scores[label] > least_label) enter(child, label);
  }
}

Ending TextScorer::EndInLexicon(const TextState& state) {
  const auto end_after = [&](uint32_t words) {
    return words_.lm != nullptr ? ScoreWord(words, words_.lm->sentence_end()) : 0;
  };
  if (state.node == WordTree::kRoot) return {end_after(state.words)};
  // The last word needs no separator.
  const WordTree& tree = *words_.lexicon;
  const int32_t last = tree.Child(state.node, words_.separator);
  Ending best = {kImpossible};
  if (last == WordTree::kAbsent) return best;
  for (const WordTree::Word& word : tree.Words(last)) {
    uint32_t words = state.words;
    float score = word.score - tree.look_ahead(state.node) + ScoreWord(words, word.lm_number);
    score += end_after(words);
    if (score > best.score) best = {score, word.number};
  }
  return best;
}

float TextScorer::FreeLookAhead(int32_t node) const {
  return node == WordTree::kRoot ? 0
         : node == kUnknownWord  ? unknown_estimate_
                                 : words_.known_words->look_ahead(node);
}

Arc TextScorer::SpellFreely(TextState state, int32_t label) {
  const data::LabelText& piece = (*words_.label_texts)[label];
  const WordTree* tree = words_.known_words;
  float score = -FreeLookAhead(state.node);
  if (piece.breaks_before) score += EndFreeWord(state);
  for (const char byte : piece.text) {
    if (tree != nullptr && state.node != kUnknownWord) {
      const int32_t before = state.node;
      state.node = tree->Child(before, static_cast<unsigned char>(byte));
      if (state.node != kUnknownWord) continue;
      score += unknown_byte_score_ * static_cast<float>(tree->Depth(before));
    }
    state.node = kUnknownWord;
    score += unknown_byte_score_;
  }
  if (piece.breaks_after) score += EndFreeWord(state);
  return {label, kNoWord, score + FreeLookAhead(state.node), state};
}

float TextScorer::EndFreeWord(TextState& state) {
  const int32_t node = std::exchange(state.node, WordTree::kRoot);
  if (node == WordTree::kRoot) return 0;
  if (words_.lm == nullptr) return words_.bonus;
  float spelling = 0;
  if (node != kUnknownWord) {
    const WordTree& tree = *words_.known_words;
    if (const int32_t end = tree.Child(node, WordRules::kEndOfWord); end != WordTree::kAbsent) {
      const WordTree::Word& word = tree.Words(end)[0];
      return word.score + ScoreWord(state.words, word.lm_number);
    }
    spelling = unknown_byte_score_ * static_cast<float>(tree.Depth(node));
  }
  return spelling + words_.bonus + ScoreWord(state.words, words_.lm->unknown());
}

}  // namespace cairn::search
