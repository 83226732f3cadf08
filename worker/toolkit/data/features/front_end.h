// What turns an utterance's samples into a model's input, as it is computed on a CPU.
#pragma once

#include <memory>
#include <optional>

#include "proto/params/parts/front_end.h"
#include "worker/toolkit/data/dataset.h"
#include "worker/toolkit/data/features/log_mel.h"

namespace cairn::data {

// Any thread may use it.
class FrontEnd {
 public:
  // Added to a waveform's variance, as wav2vec 2.0 does.
  static constexpr double kVarianceFloor = 1e-7;

  static absl::StatusOr<std::shared_ptr<const FrontEnd>> Create(const params::FrontEnd& params);
  // The one that makes `input`, which may also be the output of a `features` job.
  static absl::StatusOr<std::shared_ptr<const FrontEnd>> ThatMakes(const InputType& input);

  const InputType& type() const { return type_; }
  int sample_rate() const { return sample_rate_; }
  // Null for a waveform, where each sample is a frame of one value.
  const LogMel* log_mel() const { return log_mel_ ? &*log_mel_ : nullptr; }
  // Whether each utterance is normalised by its own mean and variance.
  bool removes_mean() const { return removes_mean_; }
  bool removes_variance() const { return removes_variance_; }

  int64_t hop() const { return log_mel_ ? log_mel_->tables().hop : 1; }
  int64_t Frames(int64_t samples) const;  // At least one.
  // The most samples that so many frames depend on.
  int64_t Samples(int64_t frames) const;
  // Whether it mirrors the samples at their end, so that padding them would change the last frames.
  bool mirrors() const { return log_mel_ && log_mel_->tables().is_kaldi; }
  void Compute(std::span<const float> samples, std::span<float> frames) const;

 private:
  FrontEnd() = default;

  InputType type_;
  int sample_rate_ = 0;
  std::optional<LogMel> log_mel_;
  bool removes_mean_ = false;
  bool removes_variance_ = false;
};

}  // namespace cairn::data
