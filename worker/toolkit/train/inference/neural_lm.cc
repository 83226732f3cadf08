#include "worker/toolkit/train/inference/neural_lm.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "base/status.h"
#include "worker/toolkit/train/model/model.h"

namespace cairn::train {
namespace {

using LabelRows = std::span<const std::vector<int32_t>>;

constexpr char kLmGivesNan[] =
    "the language model's output is NaN; its checkpoint holds values that are not finite";

at::Tensor IndicesOn(const Model& model, const std::vector<int64_t>& numbers) {
  return at::tensor(numbers).to(model.device());
}

// Runs the model on a start and the labels of each row. `visit` gets some of the rows' numbers, and
// their logits [row, position, output].
void ForEachBatchOfLabels(
    const Model& model, LabelRows rows,
    const std::function<void(std::span<const data::Piece>, const at::Tensor&)>& visit) {
  constexpr int64_t kMostLogits = 1 << 25, kMostLabels = 1 << 13, kMostRows = 512;
  std::vector<data::Piece> pieces;
  pieces.reserve(rows.size());
  for (int32_t i = 0; i < std::ssize(rows); ++i)
    pieces.push_back({.sequence = i, .frames = static_cast<int32_t>(rows[i].size() + 1)});
  const int64_t labels = std::min(kMostLabels, kMostLogits / model.description().input.classes);
  for (const std::vector<data::Piece>& some :
       data::PlanByLength(std::move(pieces), {.max_sequences = kMostRows, .max_frames = labels})) {
    data::Batch batch;
    batch.max_length = std::ranges::max(some, {}, &data::Piece::frames).frames;
    for (const data::Piece& piece : some) {
      batch.ids.emplace_back("a sentence");
      batch.lengths.push_back(piece.frames);
      batch.frames.push_back(static_cast<float>(model.description().blank()));
      batch.frames.insert(batch.frames.end(), rows[piece.sequence].begin(),
                          rows[piece.sequence].end());
      batch.frames.resize(batch.size() * batch.max_length);
    }
    visit(some, model.Apply(std::move(batch)).logits);
  }
}

// The states that `label_step` has left for some prefixes, a row for each. They are kept in one
// tensor for each of the function's inputs, so a step takes as many calls for any beam.
class StepStates {
 public:
  // With one row, from which the start is the first step.
  explicit StepStates(const Model& model) : model_(model) {
    const graph::Graph& step = model.network().functions.at(graph::kLabelStep).inference;
    for (size_t i = 2; i < step.inputs.size(); ++i) {
      std::vector<int64_t> shape;
      for (const graph::Size& size : step.infos[step.inputs[i].id].shape)
        shape.push_back(size.expression == "batch"  ? 1
                        : size.expression == "past" ? 0
                                                    : size.fixed);
      states_.push_back(at::zeros(shape, at::device(model.device())));
    }
  }

  struct Extensions {
    std::vector<int64_t> rows;
    std::vector<int64_t> labels;
    std::vector<int64_t> positions;
  };

  // The rows become the `kept` ones and then the extended ones, whose logits it gives. `longest` is
  // the most steps that any of them has taken.
  at::Tensor Advance(const std::vector<int64_t>& kept, const Extensions& added, int64_t longest) {
    std::vector<at::Tensor> results;
    if (!added.rows.empty()) {
      std::vector<at::Tensor> inputs = {IndicesOn(model_, added.labels),
                                        IndicesOn(model_, added.positions)};
      const at::Tensor rows = IndicesOn(model_, added.rows);
      for (const at::Tensor& state : states_)
        inputs.push_back(WithPast(state, std::ranges::max(added.positions)).index_select(0, rows));
      results = model_.Call(graph::kLabelStep, inputs);
    }
    const at::Tensor rows = kept.empty() ? at::Tensor() : IndicesOn(model_, kept);
    for (size_t i = 0; i < states_.size(); ++i) {
      std::vector<at::Tensor> parts;
      if (!kept.empty()) parts.push_back(WithPast(states_[i], longest).index_select(0, rows));
      if (!results.empty()) parts.push_back(WithPast(results[i + 1], longest));
      states_[i] = parts.size() == 1 ? parts[0] : at::cat(parts);
    }
    return results.empty() ? at::Tensor() : results[0];
  }

 private:
  // A Transformer's state is [row, head, past, size], and is padded at the front of its past.
  static at::Tensor WithPast(const at::Tensor& state, int64_t past) {
    if (state.dim() != 4) return state;
    const int64_t spare = state.size(2) - past;
    return spare >= 0 ? state.narrow(2, spare, past)
                      : at::constant_pad_nd(state, {0, 0, -spare, 0});
  }

  const Model& model_;
  std::vector<at::Tensor> states_;
};

// A state encodes two things: the number of a prefix that Prepare has scored, and the label that
// follows it. So Next has nothing to store. Numbers are never used twice, so a state keeps its
// meaning when that prefix is gone.
class NeuralSession : public search::LanguageModel {
 public:
  explicit NeuralSession(std::shared_ptr<const Model> model)
      : model_(std::move(model)), outputs_(model_->description().input.classes) {
    if (model_->network().functions.contains(graph::kLabelStep)) steps_.emplace(*model_);
    prefixes_.push_back({.state = kStart, .number = next_number_++});
    Compute(/*kept=*/{}, {{0}, {model_->description().blank()}, {0}});
  }

  State Start() override { return kStart; }

  void Prepare(std::span<const State> states) override {
    std::vector<int64_t> kept = {0};
    std::vector<State> fresh;
    for (const State state : states) {
      if (const auto found = row_by_state_.find(state); found != row_by_state_.end()) {
        kept.push_back(found->second);
      } else {
        fresh.push_back(state);
      }
    }
    SortAndDropRepeats(kept);
    SortAndDropRepeats(fresh);
    if (fresh.empty() && kept.size() == prefixes_.size()) return;

    std::vector<Prefix> next(kept.size());
    StepStates::Extensions added;
    for (const State state : fresh) {
      // Rows are in the order of their numbers.
      const uint64_t number = state / outputs_;
      const auto parent = std::ranges::lower_bound(prefixes_, number, {}, &Prefix::number);
      TORCH_INTERNAL_ASSERT(parent != prefixes_.end() && parent->number == number,
                            "a search prepares a state whose prefix it has dropped");
      Prefix& prefix = next.emplace_back(Prefix{state, next_number_++, parent->labels});
      prefix.labels.push_back(static_cast<int32_t>(state % outputs_));
      added.rows.push_back(parent - prefixes_.begin());
      added.labels.push_back(prefix.labels.back());
      added.positions.push_back(std::ssize(prefix.labels));
    }
    for (size_t i = 0; i < kept.size(); ++i) next[i] = std::move(prefixes_[kept[i]]);
    prefixes_ = std::move(next);
    Compute(kept, added);
  }

  Step Next(State state, int32_t token) override {
    const Prefix& prefix = PrefixOf(state);
    return {prefix.scores[token], prefix.number * outputs_ + token};
  }

  float End(State state) override { return PrefixOf(state).scores[model_->description().blank()]; }

 private:
  static constexpr State kStart = 0;

  struct Prefix {
    State state = kStart;
    uint64_t number = 0;
    std::vector<int32_t> labels;
    std::vector<float> scores;  // Of what may follow.
  };

  template <typename T>
  static void SortAndDropRepeats(std::vector<T>& values) {
    std::ranges::sort(values);
    values.erase(std::unique(values.begin(), values.end()), values.end());
  }

  const Prefix& PrefixOf(State state) {
    // A search asks about one state many times in a row.
    if (prefixes_[latest_row_].state == state) return prefixes_[latest_row_];
    const auto found = row_by_state_.find(state);
    TORCH_INTERNAL_ASSERT(found != row_by_state_.end(), "a search has not prepared this state");
    return prefixes_[latest_row_ = found->second];
  }

  // Scores the prefixes that follow the kept ones.
  void Compute(const std::vector<int64_t>& kept, const StepStates::Extensions& added) {
    row_by_state_.clear();
    latest_row_ = 0;
    int64_t longest = 0;
    for (int64_t row = 0; row < std::ssize(prefixes_); ++row) {
      row_by_state_.emplace(prefixes_[row].state, row);
      longest = std::max<int64_t>(longest, std::ssize(prefixes_[row].labels) + 1);
    }
    const std::span fresh = std::span(prefixes_).subspan(kept.size());
    const auto store = [&](const at::Tensor& logits, const auto& prefix_of_row) {
      const at::Tensor scores = logits.log_softmax(1).cpu().contiguous();
      for (int64_t row = 0; row < scores.size(0); ++row) {
        const float* own = scores.const_data_ptr<float>() + row * outputs_;
        TORCH_CHECK(!std::isnan(own[0]), kLmGivesNan);  // One NaN spreads over its whole row.
        fresh[prefix_of_row(row)].scores.assign(own, own + outputs_);
      }
    };
    if (steps_) {
      const at::Tensor logits = steps_->Advance(kept, added, longest);
      if (!fresh.empty()) store(logits, std::identity());
      return;
    }
    std::vector<std::vector<int32_t>> rows;
    for (const Prefix& prefix : fresh) rows.push_back(prefix.labels);
    ForEachBatchOfLabels(*model_, rows, [&](auto pieces, const at::Tensor& logits) {
      std::vector<int64_t> lasts;
      for (const data::Piece& piece : pieces)
        lasts.push_back(std::ssize(lasts) * logits.size(1) + piece.frames - 1);
      store(logits.flatten(0, 1).index_select(0, IndicesOn(*model_, lasts)),
            [&](int64_t row) { return pieces[row].sequence; });
    });
  }

  const std::shared_ptr<const Model> model_;
  const uint64_t outputs_;
  std::optional<StepStates> steps_;  // Without it, whole prefixes are run.
  std::vector<Prefix> prefixes_;     // The start, and those that were last prepared.
  std::unordered_map<State, int64_t> row_by_state_;
  int64_t latest_row_ = 0;
  uint64_t next_number_ = 1;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const NeuralLm>> NeuralLm::Load(const fs::path& checkpoint,
                                                               at::Device device, bool trust_code) {
  CAIRN_ASSIGN_OR_RETURN(std::unique_ptr<Model> model,
                         Model::Load(checkpoint, device, {.trust_code = trust_code}));
  if (const std::string loss = model->description().loss_name(); loss != "language_model") {
    return Invalid(checkpoint.native(), " was trained with the loss `", loss,
                   "`; give one with the loss `language_model`, or an ARPA file");
  }
  return std::make_shared<const NeuralLm>(std::move(model));
}

const data::Vocabulary& NeuralLm::vocabulary() const { return model_->description().vocabulary; }

std::vector<double> NeuralLm::ScoreSentences(LabelRows sentences) const {
  std::vector<double> totals(sentences.size());
  ForEachBatchOfLabels(*model_, sentences, [&](auto pieces, const at::Tensor& logits) {
    const int64_t width = logits.size(1);
    std::vector<int64_t> targets;
    for (const data::Piece& piece : pieces) {
      const std::vector<int32_t>& labels = sentences[piece.sequence];
      targets.insert(targets.end(), labels.begin(), labels.end());
      targets.resize(targets.size() + width - labels.size(), model_->description().blank());
    }
    const at::Tensor scores = logits.log_softmax(2)
                                  .gather(2, IndicesOn(*model_, targets).view({-1, width, 1}))
                                  .cpu()
                                  .contiguous();
    const float* row = scores.const_data_ptr<float>();
    for (const data::Piece& piece : pieces) {
      totals[piece.sequence] = std::accumulate(row, row + piece.frames, 0.0);
      TORCH_CHECK(!std::isnan(totals[piece.sequence]), kLmGivesNan);
      row += width;
    }
  });
  return totals;
}

std::unique_ptr<search::LanguageModel> NeuralLm::NewSession() const {
  return std::make_unique<NeuralSession>(model_);
}

// Python runs one thread at a time, and a GPU's stream belongs to the main one.
bool NeuralLm::allows_threads() const {
  return model_->device().is_cpu() && model_->live() == nullptr;
}

}  // namespace cairn::train
