#include "worker/toolkit/recognition/recognizer.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <mutex>

#include "absl/strings/str_join.h"
#include "base/parallel.h"
#include "base/status.h"
#include "proto/spec/struct_json.h"
#include "proto/spec/training/losses.h"
#include "storage/formats/text/text_file.h"
#include "worker/toolkit/data/labels/label_text.h"

namespace cairn::recognition {
namespace {

// Several transcripts may have one text, with other spaces, pieces or pronunciations.
constexpr int64_t kTranscriptsForAText = 2;

absl::Status CheckApplies(const params::Search& search, const SearchAbilities& abilities) {
  const nlohmann::json given = params::ToJson(search);
  for (const char* name :
       {"ctc_weight", "length_exponent", "max_labels_per_frame", "max_length", "threshold"}) {
    if (given.value(name, nlohmann::json()).is_null() ||
        std::ranges::count(abilities.options, name) > 0)
      continue;
    return Invalid("`", name, "` does not apply to a model with the loss `", abilities.loss_name,
                   "`; leave it out");
  }
  const auto* beam = std::get_if<params::BeamSearch>(&search);
  if (beam == nullptr || beam->internal_lm_scale.value_or(0) == 0 || beam->internal_lm ||
      abilities.has_internal_lm)
    return absl::OkStatus();
  return Invalid("a model with the loss `", abilities.loss_name,
                 "` cannot say what it expects without hearing; give n-grams of its training "
                 "transcripts' labels as `internal_lm`, or use `prior_scale`");
}

// Whether an n-gram model's tokens are labels, and not words.
bool IsOverLabels(const LmFile& lm, const data::Lexicon* lexicon) {
  if (lm.ngrams() == nullptr) return true;
  constexpr double kLeastShare = 0.9;
  const double share = lm.ShareOfLabels();
  return share >= kLeastShare &&
         (lexicon == nullptr || ShareInLexicon(*lm.ngrams(), *lexicon) < share);
}

}  // namespace

std::optional<search::FrameTopology> FrameTopologyOf(const params::Loss& loss,
                                                     const data::Vocabulary& labels) {
  if (spec::FindLoss({{"type", params::TypeOf(loss)}})->has_ctc_outputs)
    return search::FrameTopology{.filler = labels.blank_index()};
  const auto* hmm = std::get_if<params::FullSumLoss>(&loss);
  if (hmm == nullptr) return std::nullopt;
  using Pauses = search::FrameTopology::Pauses;
  using Silence = params::FullSumLoss::Silence;
  const auto states = static_cast<int32_t>(hmm->states_per_label);
  return search::FrameTopology{
      .filler = hmm->silence == Silence::kNone ? -1 : static_cast<int32_t>(labels.size()) * states,
      .is_ctc = false,
      .pauses = hmm->silence != Silence::kBetween ? Pauses::kNowhere
                : labels.lexicon() != nullptr     ? Pauses::kBetweenWords
                                                  : Pauses::kBetweenLabels,
      .states_per_label = states,
      .loop_score = static_cast<float>(std::log(hmm->loop_probability)),
      .forward_score = static_cast<float>(std::log1p(-hmm->loop_probability))};
}

SearchAbilities AbilitiesOf(const search::FrameTopology& topology, std::string loss_name) {
  return {std::move(loss_name), {"threshold"}, /*has_internal_lm=*/false, !topology.is_ctc};
}

absl::Status CannotRecognize(std::string_view loss_name) {
  return Invalid("recognition needs a model trained with a loss such as `ctc`, and this one's is `",
                 loss_name, "`; train on with ctc through `start_from`");
}

bool NeedsNeuralLm(const params::Search& search) {
  const auto* beam = std::get_if<params::BeamSearch>(&search);
  if (beam == nullptr) return false;
  const auto is_neural = [](const auto& path) { return path && !ngram::IsArpa(*path); };
  return is_neural(beam->lm) || is_neural(beam->internal_lm) ||
         (beam->rescoring && !ngram::IsArpa(beam->rescoring->lm));
}

absl::StatusOr<std::unique_ptr<const Recognizer>> Recognizer::Open(
    const params::Search& search, const data::Vocabulary& labels, const SearchAbilities& abilities,
    const NeuralLmLoader& load_neural) {
  CAIRN_RETURN_IF_ERROR(WithContext(CheckApplies(search, abilities), "search"));
  std::unique_ptr<Recognizer> opened(new Recognizer(search, labels));
  if (const auto* greedy = std::get_if<params::GreedySearch>(&search);
      greedy != nullptr && (abilities.needs_beam || labels.lexicon() != nullptr)) {
    opened->search_ = params::BeamSearch{.max_labels_per_frame = greedy->max_labels_per_frame,
                                         .ctc_weight = greedy->ctc_weight,
                                         .max_length = greedy->max_length};
  }
  if (const params::BeamSearch* beam = opened->beam())
    CAIRN_RETURN_IF_ERROR(WithContext(opened->OpenModels(*beam, load_neural), "search"));
  return opened;
}

absl::Status Recognizer::OpenModels(const params::BeamSearch& beam,
                                    const NeuralLmLoader& load_neural) {
  data::Lexicon given;
  WordOptions words{labels_.lexicon(), "the model's lexicon"};
  words.bonus = static_cast<float>(beam.word_bonus);
  if (beam.lexicon) {
    CAIRN_ASSIGN_OR_RETURN(given, data::ReadLexicon(*beam.lexicon));
    words.lexicon = &given;
    words.lexicon_name = *beam.lexicon;
  }
  if (beam.lm) {
    CAIRN_ASSIGN_OR_RETURN(lm_, LmFile::Open(*beam.lm, labels_, load_neural));
    const auto scale = static_cast<float>(beam.lm_scale.value_or(1));
    if (beam.lm_unit ? *beam.lm_unit == params::BeamSearch::LmUnit::kLabels
                     : IsOverLabels(*lm_, words.lexicon)) {
      CAIRN_RETURN_IF_ERROR(lm_->CheckScoresLabels());
      label_lm_scale_ = scale;
    } else if (lm_->ngrams() == nullptr) {
      return Invalid("a neural `lm` scores labels; leave out lm_unit, or use it for `rescoring`");
    } else {
      words.lm = &*lm_;
      words.lm_scale = scale;
    }
  }
  if (beam.internal_lm) {
    CAIRN_ASSIGN_OR_RETURN(internal_lm_, LmFile::Open(*beam.internal_lm, labels_, load_neural));
    CAIRN_RETURN_IF_ERROR(internal_lm_->CheckScoresLabels());
  }
  CAIRN_ASSIGN_OR_RETURN(words_, WordKnowledge::Gather(labels_, words));
  return beam.rescoring ? OpenRescoring(beam.rescoring->lm, words, load_neural) : absl::OkStatus();
}

absl::Status Recognizer::OpenRescoring(const fs::path& path, const WordOptions& words,
                                       const NeuralLmLoader& load_neural) {
  CAIRN_ASSIGN_OR_RETURN(rescoring_lm_, LmFile::Open(path, labels_, load_neural));
  if (rescoring_lm_->ngrams() == nullptr) return rescoring_lm_->CheckSpells(words_.words);
  rescores_labels_ = IsOverLabels(*rescoring_lm_, words.lexicon);
  if (rescores_labels_) return rescoring_lm_->CheckScoresLabels();
  return words.lexicon != nullptr ? CheckOverlap(*rescoring_lm_, words_.words, words.lexicon_name)
                                  : CheckSpellable(*rescoring_lm_, labels_);
}

float Recognizer::own_internal_lm_scale() const {
  return beam() == nullptr || internal_lm_
             ? 0
             : static_cast<float>(beam()->internal_lm_scale.value_or(0));
}

absl::Status Recognizer::OnThreads(int64_t count, int threads,
                                   const std::function<absl::Status(int64_t)>& hear) const {
  for (const auto* lm : {&lm_, &internal_lm_, &rescoring_lm_}) {
    if (*lm && !(*lm)->allows_threads()) threads = 1;
  }
  std::atomic<int64_t> next = 0;
  std::mutex mutex;
  absl::Status first_failure;
  RunOnThreads(std::max<int64_t>(std::min<int64_t>(threads, count), 1), [&] {
    absl::Status status;
    for (int64_t i = 0; status.ok() && (i = next++) < count;) status = hear(i);
    next = count;  // After a failure, the other threads take nothing new.
    const std::scoped_lock lock(mutex);
    first_failure.Update(status);
  });
  return first_failure;
}

search::TextScorer Recognizer::NewScorer() const {
  const auto scaled = [](const std::optional<LmFile>& lm, double scale) {
    return lm && scale > 0 ? search::ScaledModel{lm->NewLabelModel(), static_cast<float>(scale)}
                           : search::ScaledModel();
  };
  return {words_.rules, scaled(lm_, label_lm_scale_),
          scaled(internal_lm_, beam() != nullptr ? beam()->internal_lm_scale.value_or(0) : 0)};
}

Heard Recognizer::SearchFrames(const search::FrameScores& scores,
                               const search::FrameTopology& topology) const {
  const auto add_probabilities = [&](search::Transcript& best) {
    search::AddProbabilities(scores, topology, best);
  };
  if (beam() == nullptr)
    return Conclude({search::GreedyCtcSearch(scores, topology.filler)}, add_probabilities);
  search::FrameBeamOptions options{.size = beam()->size};
  if (beam()->threshold) options.threshold = static_cast<float>(*beam()->threshold);
  if (beam()->nbest > 1) options.transcripts = kTranscriptsForAText * beam()->nbest;
  search::TextScorer text = NewScorer();
  return Conclude(search::FrameBeamSearch(scores, topology, options, text), add_probabilities);
}

Heard Recognizer::Conclude(std::vector<search::Transcript> found,
                           const std::function<void(search::Transcript&)>& complete_marks) const {
  std::vector<std::string> texts;
  std::vector<search::Transcript*> different;
  for (search::Transcript& transcript : found) {
    if (std::ssize(texts) == (beam() != nullptr ? beam()->nbest : 1)) break;
    std::string text = TextOf(transcript);
    if (std::ranges::count(texts, text) > 0) continue;
    texts.push_back(std::move(text));
    different.push_back(&transcript);
  }
  std::vector<double> added(texts.size());
  if (rescoring_lm_) {
    const params::Rescoring& rescoring = beam()->rescoring.value();
    added = rescoring_lm_->ScoreSentences(texts, rescores_labels_);
    for (size_t i = 0; i < texts.size(); ++i) {
      const auto words = static_cast<double>(formats::SplitWords(texts[i]).size());
      added[i] =
          (rescoring.scale > 0 ? rescoring.scale * added[i] : 0) + rescoring.word_bonus * words;
    }
  }
  Heard heard;
  for (size_t i = 0; i < texts.size(); ++i) {
    const search::Transcript& it = *different[i];
    heard.texts.push_back(
        {std::move(texts[i]), it.score + added[i] / it.length_divisor, it.score - it.text_score});
  }
  search::Transcript& best =
      *different[std::ranges::max_element(heard.texts, {}, &HeardText::score) -
                 heard.texts.begin()];
  std::ranges::stable_sort(heard.texts, std::greater(), &HeardText::score);
  if (complete_marks) complete_marks(best);
  heard.words = WordsOf(best);
  return heard;
}

std::string Recognizer::TextOf(const search::Transcript& transcript) const {
  if (words_.rules.lexicon == nullptr) return labels_.Decode(transcript.labels);
  std::vector<std::string_view> words;
  for (const search::Mark& mark : transcript.marks) {
    if (mark.word != search::kNoWord) words.emplace_back(words_.words[mark.word]);
  }
  return absl::StrJoin(words, " ");
}

std::vector<TimedWord> Recognizer::WordsOf(const search::Transcript& transcript) const {
  const std::span<const search::Mark> marks = transcript.marks;
  std::vector<data::SpeltWord> spelt;
  if (words_.rules.lexicon == nullptr)
    spelt = data::WordsOfLabels(transcript.labels, labels_.LabelTexts());
  std::optional<data::SpeltWord> begun;
  for (int64_t i = 0; words_.rules.lexicon != nullptr && i < std::ssize(marks); ++i) {
    // A space may lie anywhere in a pause, so it is no part of a word's time.
    const data::LabelText& piece = labels_.LabelTexts()[transcript.labels[i]];
    if (!piece.text.empty() || !piece.breaks_before)
      begun = data::SpeltWord{.first = begun ? begun->first : i, .last = i};
    if (marks[i].word == search::kNoWord) continue;
    spelt.push_back(std::exchange(begun, {}).value_or(data::SpeltWord{.first = i, .last = i}));
    spelt.back().text = words_.words[marks[i].word];
  }
  std::vector<TimedWord> words;
  words.reserve(spelt.size());
  for (auto& [text, first, last] : spelt) {
    const auto own = marks.subspan(first, last + 1 - first);
    words.push_back({std::move(text), own.front().first_frame, own.back().last_frame,
                     std::ranges::min(own, {}, &search::Mark::probability).probability});
  }
  return words;
}

}  // namespace cairn::recognition
