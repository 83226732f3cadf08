#include "worker/toolkit/train/inference/attention_search.h"

#include <ATen/ops/pad_sequence.h>
#include <ATen/ops/tensor.h>

#include <algorithm>

#include "absl/strings/str_format.h"
#include "worker/graph/functions.h"
#include "worker/toolkit/recognition/recognizer.h"
#include "worker/toolkit/search/pauses.h"
#include "worker/toolkit/train/inference/attention_recognition.h"
#include "worker/toolkit/train/inference/frame_recognition.h"
#include "worker/toolkit/train/inference/paths.h"
#include "worker/toolkit/train/model/onnx_model.h"

namespace cairn::train {
namespace {

constexpr char kHoldsNan[] =
    "the model's output is NaN; the checkpoint holds values that are not finite";

// A decoder loses its place in speech that is much longer than what it was trained on, and its time
// grows with the square of the length. So an utterance past this length is cut at pauses.
constexpr double kLongestWholeSeconds = 60;
constexpr double kLongestPartSeconds = 16;
constexpr size_t kPartsInABatch = 16;
// Without CTC there is no telling where the pauses are.
constexpr double kLongestUncutSeconds = 300;

class AttentionSearch {
 public:
  explicit AttentionSearch(const SearchInputs& inputs)
      : inputs_(inputs),
        description_(inputs.description),
        functions_(inputs.model != nullptr ? FunctionsOf(*inputs.model)
                                           : std::bind_front(&OnnxModel::Call, inputs.exported)),
        encoded_(
            inputs.output.logits.to(inputs.model != nullptr ? inputs.model->device() : at::kCPU)),
        options_{.outputs = std::ssize(description_.OutputNames()), .end = description_.blank()} {
    const double trained_weight = AttentionOptionsOf(description_).ctc_weight;
    std::visit(
        [&](const auto& it) {
          options_.ctc_weight = it.ctc_weight.value_or(trained_weight);
          max_length_ = it.max_length;
        },
        inputs.recognizer.search());
    if (const params::BeamSearch* beam = inputs.recognizer.beam()) {
      options_.beam_size = beam->size;
      options_.length_exponent = beam->length_exponent.value_or(1);
      options_.internal_lm_scale = inputs.recognizer.own_internal_lm_scale();
    }
    TORCH_CHECK(trained_weight > 0 || options_.ctc_weight == 0,
                "search: this model was trained without CTC, so ctc_weight can only be 0");
    if (trained_weight == 0) return;
    ctc_scores_ = functions_(graph::kCtcOutput, {encoded_})[0].log_softmax(2).cpu().contiguous();
    for (int64_t row = 0; row < encoded_.size(0); ++row)
      TORCH_CHECK(!FramesOf(ctc_scores_, Whole(row)).isnan().any().item<bool>(), kHoldsNan);
  }

  std::vector<recognition::Heard> Run() const {
    if (options_.ctc_weight == 1) return ByCtcAlone();
    std::vector<Part> parts;
    for (int64_t row = 0; row < encoded_.size(0); ++row) AddParts(row, parts);
    const size_t group = std::ssize(parts) == encoded_.size(0) ? parts.size() : kPartsInABatch;
    std::vector<recognition::Heard> heard(encoded_.size(0));
    for (size_t first = 0; first < parts.size(); first += group) {
      const auto some = std::span(parts).subspan(first, std::min(group, parts.size() - first));
      std::vector<search::LabelSearchResult> found = Decode(some);
      for (size_t i = 0; i < some.size(); ++i) {
        std::vector<search::Transcript> all = std::move(found[i].runners_up);
        all.insert(all.begin(), static_cast<const search::Transcript&>(found[i]));
        heard[some[i].row].Append(
            inputs_.recognizer.Conclude(std::move(all), [&](auto& it) { AddFrames(some[i], it); }),
            some[i].start);
      }
    }
    return heard;
  }

 private:
  struct Part {
    int64_t row;
    int64_t start;
    int64_t frames;
  };

  Part Whole(int64_t row) const { return {row, 0, inputs_.output.lengths[row]}; }
  static at::Tensor FramesOf(const at::Tensor& all, const Part& part) {
    return all[part.row].narrow(0, part.start, part.frames);
  }
  std::span<const float> CtcScoresOf(const Part& part) const {
    const at::Tensor own = FramesOf(ctc_scores_, part);
    return {own.const_data_ptr<float>(), static_cast<size_t>(own.numel())};
  }

  std::vector<recognition::Heard> ByCtcAlone() const {
    const params::BeamSearch* beam = inputs_.recognizer.beam();
    TORCH_CHECK(!max_length_ && (beam == nullptr || !beam->length_exponent),
                "search: with a ctc_weight of 1 the decoder takes no part, so leave out max_length "
                "and length_exponent");
    TORCH_CHECK(options_.internal_lm_scale == 0,
                "search: with a ctc_weight of 1 the decoder takes no part, so internal_lm_scale "
                "needs an `internal_lm`");
    return SearchCtc(inputs_, ctc_scores_);
  }

  void AddParts(int64_t row, std::vector<Part>& parts) const {
    const Part whole = Whole(row);
    const double seconds = inputs_.seconds[row];
    if (seconds <= kLongestWholeSeconds || !ctc_scores_.defined()) {
      TORCH_CHECK(seconds <= kLongestUncutSeconds, "'", inputs_.ids[row], "' is longer than ",
                  kLongestUncutSeconds,
                  " seconds, which a decoder without CTC cannot follow; give the corpus segments");
      parts.push_back(whole);
      return;
    }
    const auto longest = static_cast<int64_t>(kLongestPartSeconds / seconds * whole.frames);
    int64_t start = 0;
    for (const int64_t end :
         search::CutAtPauses({CtcScoresOf(whole), options_.outputs}, options_.end, longest)) {
      parts.push_back({row, start, end - start});
      start = end;
    }
  }

  std::vector<search::LabelSearchResult> Decode(std::span<const Part> parts) const {
    std::vector<search::LabelSearchInput> sequences;
    std::vector<at::Tensor> encoded;
    std::vector<int64_t> frames;
    for (const Part& part : parts) {
      sequences.push_back({max_length_.value_or(GenerousLength(part.frames))});
      if (options_.ctc_weight > 0) sequences.back().ctc_scores = CtcScoresOf(part);
      encoded.push_back(FramesOf(encoded_, part));
      frames.push_back(part.frames);
    }
    const at::Tensor lengths = at::tensor(frames).to(encoded_.device());
    DecoderSteps steps(description_, functions_, at::pad_sequence(encoded, /*batch_first=*/true),
                       lengths);
    search::TextScorer text = inputs_.recognizer.NewScorer();
    search::LabelSearchOptions options = options_;
    options.text = &text;
    if (options.internal_lm_scale > 0) {
      options.internal_lm = DecoderSteps(description_, functions_,
                                         encoded_.new_zeros({lengths.size(0), 1, encoded_.size(2)}),
                                         lengths.clamp_max(1));
    }
    std::vector<search::LabelSearchResult> found =
        search::SearchLabels(sequences, options, std::ref(steps));
    TORCH_CHECK(!steps.has_met_nan(), kHoldsNan);
    for (size_t i = 0; inputs_.warns_of_limits && i < parts.size(); ++i) {
      if (std::ssize(found[i].labels) < sequences[i].max_length) continue;
      absl::PrintF("warning: '%s' has reached max_length, which is %d labels\n",
                   inputs_.ids[parts[i].row], sequences[i].max_length);
    }
    return found;
  }

  // A decoder knows no times. They come from CTC's best path or, if there is none, are spread
  // evenly.
  void AddFrames(const Part& part, search::Transcript& transcript) const {
    std::vector<search::Mark>& marks = transcript.marks;
    std::vector<int32_t> path;
    if (ctc_scores_.defined() && !marks.empty()) {
      path = BestPaths(Topology::Ctc(description_.blank()),
                       {FramesOf(ctc_scores_, part).unsqueeze(0), {part.frames}},
                       {.ids = {inputs_.ids[part.row]},
                        .lengths = {part.frames},
                        .max_length = part.frames,
                        .targets = {transcript.labels}})[0];
    }
    for (int64_t i = 0, count = std::ssize(marks); path.empty() && i < count; ++i) {
      marks[i].first_frame = static_cast<int32_t>(i * part.frames / count);
      marks[i].last_frame = static_cast<int32_t>(((i + 1) * part.frames - 1) / count);
    }
    for (int32_t frame = 0, i = -1; frame < std::ssize(path); ++frame) {
      if (path[frame] == options_.end) continue;
      if (frame == 0 || path[frame] != path[frame - 1]) marks[++i].first_frame = frame;
      marks[i].last_frame = frame;
    }
  }

  const SearchInputs& inputs_;
  const Description& description_;
  Functions functions_;
  at::Tensor encoded_;
  at::Tensor ctc_scores_;  // On the CPU, if the model has them.
  search::LabelSearchOptions options_;
  std::optional<int64_t> max_length_;
};

}  // namespace

std::vector<recognition::Heard> SearchAttention(const SearchInputs& inputs) {
  return AttentionSearch(inputs).Run();
}

recognition::SearchAbilities AttentionSearchAbilities(const Description& description) {
  return {description.loss_name(),
          {"ctc_weight", "length_exponent", "max_length"},
          /*has_internal_lm=*/true};
}

}  // namespace cairn::train
