// The `features` job.
#include <algorithm>
#include <future>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "storage/formats/feature_folder.h"
#include "storage/formats/ogg_zip.h"
#include "worker/data/audio.h"
#include "worker/data/log_mel.h"
#include "worker/job/progress_meter.h"
#include "worker/tasks/tasks.h"

namespace cairn::tasks {
namespace {

using formats::Utterance;
using job::Json;
using Features = std::vector<std::vector<float>>;

// What one thread computes before the results are written, which bounds the memory in use.
constexpr size_t kUtterancesPerTurn = 32;

data::LogMelOptions OptionsFrom(const Json& params) {
  const int sample_rate = params["sample_rate"];
  const Json& top = params["max_frequency"];
  return {.sample_rate = sample_rate,
          .num_mels = params["num_mels"],
          .window = params["window"],
          .hop = params["hop"],
          .min_frequency = params["min_frequency"],
          .max_frequency = top.is_null() ? sample_rate / 2.0 : top.get<double>(),
          .remove_mean = params["normalize"] != "none",
          .remove_variance = params["normalize"] == "mean_variance"};
}

absl::StatusOr<Features> Compute(std::span<const Utterance> utterances, const data::LogMel& mel,
                                 int sample_rate, data::AudioReader& reader) {
  Features features;
  for (const Utterance& utterance : utterances) {
    CAIRN_ASSIGN_OR_RETURN(const std::vector<float> samples,
                           reader.Samples(utterance, sample_rate));
    features.push_back(mel.Compute(samples));
  }
  return features;
}

}  // namespace

absl::Status RunFeatures(job::Job& job) {
  const std::string corpus = job.params()["corpus"];
  const data::LogMelOptions options = OptionsFrom(job.params());
  CAIRN_ASSIGN_OR_RETURN(const data::LogMel mel, data::LogMel::Create(options));
  CAIRN_ASSIGN_OR_RETURN(const std::vector<Utterance> utterances, formats::ReadUtterances(corpus));
  if (utterances.empty()) return Invalid(corpus, " lists no utterance");
  Json settings = job.params();
  settings.erase("corpus");
  settings["max_frequency"] = *options.max_frequency;
  CAIRN_ASSIGN_OR_RETURN(auto writer,
                         formats::FeatureWriter::Create("features", options.num_mels, settings));

  job::ProgressMeter meter(job, "utterance", 0, utterances.size(), "frames/s");
  std::vector<data::AudioReader> readers(std::max(job.cpus(), 1));
  int64_t total_frames = 0;
  for (size_t written = 0; written < utterances.size();) {
    std::span<const Utterance> rest = std::span(utterances).subspan(written);
    std::vector<std::future<absl::StatusOr<Features>>> turns;
    for (data::AudioReader& reader : readers) {
      const auto part = rest.first(std::min(kUtterancesPerTurn, rest.size()));
      rest = rest.subspan(part.size());
      turns.push_back(std::async(std::launch::async, Compute, part, std::cref(mel),
                                 options.sample_rate, std::ref(reader)));
    }
    for (auto& turn : turns) {
      CAIRN_ASSIGN_OR_RETURN(const Features features, turn.get());
      for (const std::vector<float>& values : features) {
        CAIRN_RETURN_IF_ERROR(writer.Add(utterances[written++], values));
        const int64_t frames = std::ssize(values) / options.num_mels;
        total_frames += frames;
        CAIRN_RETURN_IF_ERROR(meter.Advance(written, frames));
      }
    }
  }
  absl::PrintF("%d utterances, %d frames of %d values\n", utterances.size(), total_frames,
               options.num_mels);
  return writer.Commit();
}

}  // namespace cairn::tasks
