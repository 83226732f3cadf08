#include "worker/toolkit/data/features/front_end.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/status.h"
#include "proto/spec/struct_json.h"

namespace cairn::data {

absl::StatusOr<std::shared_ptr<const FrontEnd>> FrontEnd::Create(const params::FrontEnd& params) {
  std::shared_ptr<FrontEnd> made(new FrontEnd);
  made->type_ = {.dim = 1,
                 .settings = params::ToJson(params),
                 .front_end = std::string(params::TypeOf(params))};
  made->type_.settings.erase("type");
  std::visit(
      [&](const auto& any) {
        using Normalize = decltype(any.normalize);
        made->sample_rate_ = static_cast<int>(any.sample_rate);
        made->removes_mean_ = any.normalize != Normalize::kNone;
        made->removes_variance_ = any.normalize == Normalize::kMeanVariance;
      },
      params);
  if (const auto* mel = std::get_if<params::LogMelFrontEnd>(&params)) {
    const LogMelOptions options = LogMelOptions::Of(*mel);
    CAIRN_ASSIGN_OR_RETURN(made->log_mel_, LogMel::Create(options));
    made->type_.dim = options.num_mels;
    made->type_.settings["max_frequency"] = *options.max_frequency;
    // Stored features and checkpoints name the convention only if it is Kaldi's, and these settings
    // are compared with theirs.
    if (!options.is_kaldi) made->type_.settings.erase("convention");
  }
  return made;
}

absl::StatusOr<std::shared_ptr<const FrontEnd>> FrontEnd::ThatMakes(const InputType& input) {
  Json stored = input.settings.is_object() ? input.settings : Json::object();
  stored["type"] = input.is_waveform() ? input.front_end : params::LogMelFrontEnd::kType;
  if (const auto params = params::FromJson<params::FrontEnd>(stored); params.ok()) {
    CAIRN_ASSIGN_OR_RETURN(auto front_end, Create(*params));
    if (front_end->type().settings == input.settings) return front_end;
  }
  return Invalid("the model does not say how its features are computed; give it `features`");
}

int64_t FrontEnd::Frames(int64_t samples) const {
  return log_mel_ ? log_mel_->Frames(samples) : std::max<int64_t>(samples, 1);
}

int64_t FrontEnd::Samples(int64_t frames) const {
  if (mirrors()) return frames * hop() + log_mel_->FirstFrameSamples() - 1;
  return log_mel_ ? (frames - 1) * hop() + std::ssize(log_mel_->tables().window) : frames;
}

void FrontEnd::Compute(std::span<const float> samples, std::span<float> frames) const {
  if (log_mel_) return log_mel_->Compute(samples, frames);
  const auto count = static_cast<double>(samples.size());
  const double mean =
      removes_mean_ ? std::accumulate(samples.begin(), samples.end(), 0.0) / count : 0;
  double scale = 1;
  if (removes_variance_) {
    double squares = 0;
    for (const float sample : samples) squares += (sample - mean) * (sample - mean);
    scale = 1 / std::sqrt(squares / count + kVarianceFloor);
  }
  std::ranges::transform(samples, frames.begin(),
                         [&](float sample) { return static_cast<float>((sample - mean) * scale); });
}

}  // namespace cairn::data
