#include "worker/toolkit/train/inference/windows.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "worker/toolkit/data/features/front_end.h"

namespace cairn::train {
namespace {

// A window is a step with context on both sides. Both are multiples of the usual strides and of the
// usual chunks of attention, so that those fall where they would in the whole sequence.
constexpr int64_t kWindowStep = 2304;
constexpr int64_t kWindowContext = 384;
constexpr int64_t kLongestWithAttention = 6'000;
constexpr int64_t kLongestWithoutAttention = 60'000;

// Nothing is known of the layers of a user's module, so it may have attention.
bool MayHaveAttention(const Description& description) {
  if (!description.model.contains("layers")) return true;
  return std::ranges::any_of(description.model["layers"], [](const Json& layer) {
    return layer.at("type") == "conformer" || layer.at("type") == "transformer";
  });
}

}  // namespace

// One row of a batch, which must outlive it.
class Windows::Sequence {
 public:
  Sequence(const data::Batch& batch, int64_t row, int64_t dim, bool takes_samples)
      : batch_(batch), row_(row), dim_(dim) {
    if (!batch.front_end) {
      frames_ = std::span(batch.frames).subspan(row * batch.max_length * dim, length() * dim);
    } else if (!takes_samples) {
      // All at once, so that they are normalised as stored features would be.
      computed_.resize(length() * dim);
      batch.front_end->Compute(batch.samples[row], computed_);
      frames_ = computed_;
    }
  }

  const std::string& id() const { return batch_.ids[row_]; }
  int64_t length() const { return batch_.lengths[row_]; }

  data::Batch Cut(int64_t start, int64_t count) const {
    data::Batch cut{.ids = {id()}, .lengths = {count}, .max_length = count};
    if (!frames_.empty()) {
      const std::span<const float> own = frames_.subspan(start * dim_, count * dim_);
      cut.frames.assign(own.begin(), own.end());
      return cut;
    }
    cut.front_end = batch_.front_end;
    const auto rest = std::span(batch_.samples[row_]).subspan(start * cut.front_end->hop());
    cut.samples.emplace_back(
        rest.begin(), rest.begin() + std::min(cut.front_end->Samples(count), std::ssize(rest)));
    return cut;
  }

 private:
  const data::Batch& batch_;
  const int64_t row_;
  const int64_t dim_;
  std::vector<float> computed_;
  std::span<const float> frames_;  // Empty if the model takes samples.
};

Windows::Windows(const Description& description, bool is_exported, Run run)
    : run_(std::move(run)),
      dim_(description.input.dim),
      takes_samples_(description.input.is_waveform() ||
                     (is_exported && !description.input.front_end.empty())),
      unit_(description.input.is_waveform()
                ? std::lround(0.01 / description.input.frame_seconds().value())
                : 1),
      longest_whole_(unit_ * (MayHaveAttention(description) ? kLongestWithAttention
                                                            : kLongestWithoutAttention)) {}

at::Tensor Windows::RunOn(const Sequence& sequence, int64_t start, int64_t frames) const {
  const ModelOutput output = run_(sequence.Cut(start, frames));
  return output.logits[0].narrow(0, 0, output.lengths[0]);
}

// Exported models and users' modules do not state their stride, so it is found by running them.
int64_t Windows::MeasureStride(const Sequence& sequence) const {
  const int64_t base = 2 * kWindowContext * unit_, more = 1920 * unit_;
  const int64_t of_base = RunOn(sequence, 0, base).size(0);
  const auto gain = [&](int64_t frames) {
    return RunOn(sequence, 0, base + frames).size(0) - of_base;
  };
  const int64_t gained = gain(more);
  if (gained <= 0) return 0;
  const int64_t stride = (more + gained / 2) / gained;
  if (stride == 0 || stride > kWindowContext * unit_) return 0;
  const int64_t steps = more / 2 / stride;
  return gain(steps * stride) == steps ? stride : 0;
}

std::optional<at::Tensor> Windows::ScoreInWindows(const Sequence& sequence, int64_t stride) const {
  // These count output frames.
  const int64_t step = kWindowStep * unit_ / stride, context = kWindowContext * unit_ / stride;
  const int64_t window = (step + 2 * context) * stride;
  const int64_t last = (sequence.length() - window + step * stride - 1) / (step * stride) * step;
  // The last window comes first, since it tells how long the whole is.
  const at::Tensor end = RunOn(sequence, last * stride, sequence.length() - last * stride);
  if (end.size(0) < context) return std::nullopt;
  at::Tensor all = at::zeros({last + end.size(0), end.size(1)}, end.options());
  all.slice(0, last).copy_(end);
  std::optional<int64_t> usual;
  for (int64_t start = 0; start < last; start += step) {
    const at::Tensor own = RunOn(sequence, start * stride, window);
    if (own.size(0) < step + context || own.size(0) != usual.value_or(own.size(0)))
      return std::nullopt;
    usual = own.size(0);
    const int64_t skipped = start == 0 ? 0 : context;
    all.slice(0, start + skipped, start + step + context)
        .copy_(own.slice(0, skipped, step + context));
  }
  return all;
}

at::Tensor Windows::ScoreSequence(const Sequence& sequence) {
  if (sequence.length() > longest_whole_) {
    if (!stride_) stride_ = MeasureStride(sequence);
    if (*stride_ > 0) {
      if (std::optional<at::Tensor> all = ScoreInWindows(sequence, *stride_)) return *all;
    }
    absl::PrintF(
        "warning: '%s' is long, but is run in one piece, since the model does not make one frame "
        "of every so many\n",
        sequence.id());
  }
  return RunOn(sequence, 0, sequence.length());
}

ModelOutput Windows::Score(const data::Batch& batch) {
  if (batch.max_length <= longest_whole_) return run_(batch);
  std::vector<at::Tensor> rows;
  ModelOutput output;
  for (int64_t row = 0; row < batch.size(); ++row) {
    rows.push_back(ScoreSequence(Sequence(batch, row, dim_, takes_samples_)));
    output.lengths.push_back(rows.back().size(0));
  }
  if (rows.size() == 1) return {rows[0].unsqueeze(0), output.lengths};
  output.logits = at::zeros({batch.size(), std::ranges::max(output.lengths), rows[0].size(1)},
                            rows[0].options());
  for (int64_t row = 0; row < batch.size(); ++row)
    output.logits[row].narrow(0, 0, output.lengths[row]).copy_(rows[row]);
  return output;
}

}  // namespace cairn::train
