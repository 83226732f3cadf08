#include "ops/kernels/ctc.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "ops/kernels/cpu/buffer.h"
#include "ops/kernels/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/kernels/cpu/ctc.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

#include "ops/kernels/cpu/simd_math-inl.h"
#include "ops/kernels/cpu/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cairn::ops::HWY_NAMESPACE {
namespace {

// The lattice of one sequence. Position j has two states: label j, and the blank before it.
class Lattice {
 public:
  Lattice(const CtcProblem& problem, int64_t b, float* saved)
      : problem_(problem),
        b_(b),
        frames_(problem.logit_lengths[b]),
        labels_(problem.target_lengths[b]),
        targets_(problem.targets + b * problem.max_labels),
        width_(RoundUp(labels_ + 1, kLanes)),
        padded_(width_ + 2 * kLanes),
        saved_stride_(problem.max_labels + kCtcLabels),
        saved_(saved ? saved + b * problem.frames * saved_stride_ : nullptr),
        states_(8 * padded_),
        history_((saved ? frames_ : 1) * 4 * width_),
        may_skip_(padded_),
        gathered_(2 * width_) {
    for (int64_t j = 0; j < padded_; ++j) {
      const bool repeats = j > 0 && j < labels_ && targets_[j] == targets_[j - 1];
      may_skip_[j] = repeats && problem.merge_repeated ? 0 : 1;
    }
    std::fill_n(gathered_.data(), 2 * width_, -kInfinity);
  }

  float Solve() {
    const double loss = SumForward();
    if (!saved_) return loss;
    if (std::isfinite(loss)) {
      SumBackward();
    } else {
      const float filler = std::isnan(loss) ? loss : 0;
      std::fill_n(saved_, frames_ * saved_stride_, filler);
    }
    return loss;
  }

 private:
  struct States {
    WideArray blanks;
    WideArray labels;
  };

  // Two frames take turns. A vector of zeros on either side stands for the missing neighbours.
  States StatesAt(int64_t t) const {
    float* memory = states_.data() + (t & 1) * 4 * padded_ + kLanes;
    return {{memory, padded_}, {memory + 2 * padded_, padded_}};
  }
  void ClearStates() const {
    for (int i = 0; i < 4; ++i) WideArray(states_.data() + 2 * i * padded_, padded_).Clear(padded_);
  }

  // Entry `labels_` is the blank's. As a label it makes a state that leads nowhere.
  WideArray Emissions(int64_t t) const {
    return {&history_[(saved_ ? t : 0) * 4 * width_], width_};
  }
  WideArray LabelAlphas(int64_t t) const { return {Emissions(t).mantissas + 2 * width_, width_}; }
  Wide BlankEmission(const WideArray& emissions) const {
    return {Splat(emissions.mantissas[labels_]), Splat(emissions.exponents[labels_])};
  }

  // The vectors of positions that can lie on a complete path at frame t.
  int64_t FirstPosition(int64_t t) const {
    return std::max<int64_t>(labels_ - (frames_ - t), 0) / kLanes * kLanes;
  }
  int64_t LastPosition(int64_t t) const { return std::min(t + 1, labels_); }

  Wide SkipOr(int64_t j, Wide with_skip, Wide without) const {
    const auto allowed = Load(&may_skip_[j]) > Splat(0);
    return {hn::IfThenElse(allowed, with_skip.mantissa, without.mantissa),
            hn::IfThenElse(allowed, with_skip.exponent, without.exponent)};
  }

  const float* Logits(int64_t t) const {
    return problem_.logits + problem_.Offset(std::min(t, frames_ - 1), b_);
  }

  // Done a frame ahead, because a vector load must wait until scalar stores have retired.
  void GatherLogits(int64_t t) {
    const float* row = Logits(t);
    float* gathered = &gathered_[(t & 1) * width_];
    for (int64_t j = 0; j < labels_; ++j) gathered[j] = row[targets_[j]];
    gathered[labels_] = row[problem_.blank];
  }

  // Fills Emissions(t), and returns the log of what they must be divided by. Subtracting that from
  // the logits would round them; taking out whole octaves, which are powers of two, is exact.
  double Emit(int64_t t) {
    float shift = 0;
    float sum = 1;
    if (problem_.normalize) {
      shift = RowMaximum(Logits(t), problem_.classes);
      sum = SumOfExp(Logits(t), problem_.classes, shift, Logits(t + 2));
    }
    if (saved_) {
      saved_[t * saved_stride_ + kCtcShift] = shift;
      saved_[t * saved_stride_ + kCtcScale] = 1 / sum;
    }
    const Vector octaves = Octaves(Splat(shift));
    const WideArray emissions = Emissions(t);
    auto usable = Splat(0) < Splat(1);
    for (int64_t j = 0; j < width_; j += kLanes) {
      const Vector logits = Load(&gathered_[(t & 1) * width_ + j]);
      usable = hn::And(usable, logits < Splat(kInfinity));
      const Wide emission = WideExp(logits);
      emissions.Put(j, {emission.mantissa, emission.exponent - octaves});
    }
    if (!hn::AllTrue(Floats(), usable)) return std::numeric_limits<double>::quiet_NaN();
    return shift - hn::GetLane(octaves) * std::numbers::ln2 + std::log(static_cast<double>(sum));
  }

  double SumForward() {
    ClearStates();
    StatesAt(-1).blanks.SetOne(0);
    if (frames_ > 0) GatherLogits(0);
    double log_divisor = 0;
    for (int64_t t = 0; t < frames_; ++t) {
      GatherLogits(t + 1);
      log_divisor += Emit(t);
      const States before = StatesAt(t - 1);
      const States now = StatesAt(t);
      const WideArray emissions = Emissions(t);
      const WideArray alphas = LabelAlphas(t);
      const Wide blank_emission = BlankEmission(emissions);
      for (int64_t j = FirstPosition(t), last = LastPosition(t); j <= last; j += kLanes) {
        const Wide blank = before.blanks.At(j);
        const Wide into_blank = Plus(blank, before.labels.At(j - 1));
        Wide into_label = SkipOr(j, into_blank, blank);
        if (problem_.merge_repeated) into_label = Plus(into_label, before.labels.At(j));
        const Wide label = Normalized(Times(into_label, emissions.At(j)));
        now.blanks.Put(j, Normalized(Times(into_blank, blank_emission)));
        now.labels.Put(j, label);
        alphas.Put(j, label);
      }
    }
    if (std::isnan(log_divisor)) return log_divisor;
    const States end = StatesAt(frames_ - 1);
    const Wide total = Plus(end.blanks.At(labels_), end.labels.At(labels_ - 1));
    total_mantissa_ = hn::GetLane(total.mantissa);
    total_exponent_ = hn::GetLane(total.exponent);
    if (IsZeroExponent(total_exponent_)) return kInfinity;
    const double loss = log_divisor - total_exponent_ * std::numbers::ln2 -
                        std::log(static_cast<double>(total_mantissa_));
    return problem_.normalize ? std::max(loss, 0.0) : loss;
  }

  // Here a state's value includes its own frame's emission, as it does going forward.
  void SumBackward() {
    ClearStates();
    StatesAt(frames_).blanks.SetOne(labels_);
    const Wide inverse_total = {Splat(1 / total_mantissa_), Splat(-total_exponent_)};
    for (int64_t t = frames_ - 1; t >= 0; --t) {
      const States after = StatesAt(t + 1);
      const States now = StatesAt(t);
      const WideArray emissions = Emissions(t);
      const WideArray alphas = LabelAlphas(t);
      const Wide blank_emission = BlankEmission(emissions);
      float* saved = saved_ + t * saved_stride_;
      std::fill_n(saved + kCtcLabels, labels_, 0.0F);
      Vector on_labels = Splat(0);
      for (int64_t j = FirstPosition(t), last = LastPosition(t); j <= last; j += kLanes) {
        const Wide label = after.labels.At(j);
        const Wide next_blank = after.blanks.At(j + 1);
        Wide from_label = SkipOr(j + 1, Plus(next_blank, after.labels.At(j + 1)), next_blank);
        if (problem_.merge_repeated) from_label = Plus(from_label, label);
        now.blanks.Put(j, Normalized(Times(Plus(after.blanks.At(j), label), blank_emission)));
        now.labels.Put(j, Normalized(Times(from_label, emissions.At(j))));
        const Wide share = Times(Times(alphas.At(j), from_label), inverse_total);
        // Shares below 2^-100 are dropped, so that no denormal slows what follows.
        const Vector scale = hn::IfThenElseZero(share.exponent > Splat(-100),
                                                PowerOfTwo(hn::Min(share.exponent, Splat(8))));
        const Vector occupancy = hn::Min(share.mantissa * scale, Splat(1));
        on_labels = on_labels + occupancy;
        Store(occupancy, saved + kCtcLabels + j, labels_ - j);
      }
      saved[kCtcBlank] = std::max(1 - hn::ReduceSum(Floats(), on_labels), 0.0F);
    }
  }

  const CtcProblem& problem_;
  const int64_t b_;
  const int64_t frames_;
  const int64_t labels_;
  const int32_t* const targets_;
  const int64_t width_;
  const int64_t padded_;
  const int64_t saved_stride_;
  float* const saved_;
  Buffer<float> states_;
  Buffer<float> history_;
  Buffer<float> may_skip_;  // 1 where label j may directly follow label j - 1.
  Buffer<float> gathered_;
  float total_mantissa_ = 0;
  float total_exponent_ = 0;
};

}  // namespace

float SolveSequence(const CtcProblem& problem, int64_t b, float* saved) {
  return Lattice(problem, b, saved).Solve();
}

float FollowPath(const CtcProblem& problem, const ViterbiResults& path, int64_t b,
                 float* all_saved) {
  const int64_t frames = problem.logit_lengths[b];
  const int64_t labels = problem.target_lengths[b];
  const int64_t stride = problem.max_labels + kCtcLabels;
  float* saved = all_saved ? all_saved + b * problem.frames * stride : nullptr;
  const float score = frames == 0 && labels == 0 ? 0 : path.scores[b];
  if (saved) std::fill_n(saved, frames * stride, std::isnan(score) ? score : 0);
  if (!std::isfinite(score)) return -score;
  double loss = 0;
  int32_t previous = problem.blank;
  for (int64_t t = 0, position = -1; t < frames; ++t) {
    const float* row = problem.logits + problem.Offset(t, b);
    const float* upcoming = problem.logits + problem.Offset(std::min(t + 2, frames - 1), b);
    const float shift = RowMaximum(row, problem.classes);
    const float sum = SumOfExp(row, problem.classes, shift, upcoming);
    const int32_t label = path.alignment[t * problem.batch + b];
    loss += std::log(static_cast<double>(sum)) + shift - row[label];
    position += label != problem.blank && label != previous;
    previous = label;
    if (!saved) continue;
    saved[t * stride + kCtcShift] = shift;
    saved[t * stride + kCtcScale] = 1 / sum;
    saved[t * stride + (label == problem.blank ? int64_t{kCtcBlank} : kCtcLabels + position)] = 1;
  }
  return loss;
}

void WriteGradientRows(const CtcProblem& problem, const float* all_saved, const float* grad_loss,
                       float* grad_logits, int64_t begin, int64_t end) {
  const int64_t classes = problem.classes;
  for (int64_t row = begin; row < end; ++row) {
    const int64_t t = problem.time_major ? row / problem.batch : row % problem.frames;
    const int64_t b = problem.time_major ? row % problem.batch : row / problem.frames;
    const float* saved = all_saved + (b * problem.frames + t) * (problem.max_labels + kCtcLabels);
    const float* logits = problem.logits + row * classes;
    float* gradient = grad_logits + row * classes;
    const bool counts = t < problem.logit_lengths[b] && saved[kCtcScale] != 0;
    if (!counts || !problem.gradient_has_softmax) std::fill_n(gradient, classes, 0.0F);
    if (!counts) continue;
    const float upstream = grad_loss[b];
    if (problem.gradient_has_softmax) {
      const Vector shift = Splat(saved[kCtcShift]);
      const Vector scale = Splat(saved[kCtcScale] * upstream);
      for (int64_t v = 0; v < classes; v += kLanes) {
        Store(Exp(Load(logits + v, classes - v) - shift) * scale, gradient + v, classes - v);
      }
    }
    const int32_t* targets = problem.targets + b * problem.max_labels;
    gradient[problem.blank] -= upstream * saved[kCtcBlank];
    for (int64_t j = 0, labels = problem.target_lengths[b]; j < labels; ++j) {
      gradient[targets[j]] -= upstream * saved[kCtcLabels + j];
    }
  }
}

}  // namespace cairn::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cairn::ops {

HWY_EXPORT(SolveSequence);
HWY_EXPORT(FollowPath);
HWY_EXPORT(WriteGradientRows);

void CtcForward(const CtcProblem& problem, float* loss, float* saved) {
  const int64_t cycles_per_frame = 200 + 2 * problem.classes + 10 * problem.max_labels;
  ParallelFor(problem.batch, problem.batch * problem.frames * cycles_per_frame, [&](int64_t b) {
    loss[b] = HWY_DYNAMIC_DISPATCH(SolveSequence)(problem, b, saved);
    if (problem.zero_infinity && std::isinf(loss[b])) loss[b] = 0;
  });
}

void CtcAlongPath(const CtcProblem& problem, const ViterbiResults& path, float* loss,
                  float* saved) {
  ParallelFor(problem.batch, problem.batch * problem.frames * (100 + 2 * problem.classes),
              [&](int64_t b) {
                loss[b] = HWY_DYNAMIC_DISPATCH(FollowPath)(problem, path, b, saved);
                if (problem.zero_infinity && std::isinf(loss[b])) loss[b] = 0;
              });
}

void CtcBackward(const CtcProblem& problem, const float* saved, const float* grad_loss,
                 float* grad_logits) {
  ParallelRanges(problem.frames * problem.batch, 40 + 2 * (problem.classes + problem.max_labels),
                 [&](int64_t begin, int64_t end) {
                   HWY_DYNAMIC_DISPATCH(WriteGradientRows)
                   (problem, saved, grad_loss, grad_logits, begin, end);
                 });
}

}  // namespace cairn::ops
#endif
