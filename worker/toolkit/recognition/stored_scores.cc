#include "worker/toolkit/recognition/stored_scores.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <numeric>

#include "base/status.h"
#include "proto/params/parts/labels.h"
#include "storage/formats/datasets/hdf.h"
#include "worker/toolkit/job/progress_meter.h"
#include "worker/toolkit/recognition/recognizer.h"

namespace cairn::recognition {
namespace {

using Json = nlohmann::json;

// A file of scores, and what it says about them.
class StoredScores {
 public:
  static absl::StatusOr<StoredScores> Open(const fs::path& path) {
    CAIRN_ASSIGN_OR_RETURN(auto file, formats::HdfReader::Open(path));
    const auto stream = file->streams().find(formats::kHdfInputs);
    if (stream == file->streams().end() || stream->second.sparse ||
        (file->model_description().empty() && stream->second.labels.empty())) {
      return Invalid(path.native(),
                     " does not say what its values stand for; give the `scores` of a `forward` "
                     "job that has no `transform`");
    }
    if (file->size() == 0) return Invalid(path.native(), " has no sequences");
    const formats::HdfStream& frames = stream->second;
    absl::StatusOr<StoredScores> opened = file->model_description().empty()
                                              ? OfCtcLabels(frames.labels)
                                              : OfModel(file->model_description());
    CAIRN_RETURN_IF_ERROR(WithContext(opened.status(), path.native()));
    const search::FrameTopology& topology = opened->topology;
    const int64_t outputs =
        std::max<int64_t>(opened->labels.size() * topology.states_per_label, topology.filler + 1);
    if (frames.dim != outputs) {
      return Invalid(path.native(), " has ", frames.dim, " values a frame, but its labels make ",
                     outputs,
                     " outputs; it needs one label for each value, and `<blank>` among them");
    }
    if (!file->utterances().empty()) opened->utterances_ = Json::parse(file->utterances());
    opened->frames_ = &frames;
    opened->file_ = std::move(file);
    return opened;
  }

  int64_t size() const { return file_->size(); }
  int64_t outputs() const { return frames_->dim; }
  int64_t frames(int64_t index) const { return frames_->frames(index); }
  std::optional<double> frame_seconds() const {
    const Json seconds = utterances_.value("frame_seconds", Json());
    return seconds.is_null() ? std::nullopt : std::optional<double>(seconds);
  }

  struct Sequence {
    formats::Utterance utterance;
    int64_t input_frames = 0;  // Those that the model got, as far as that is known.
    std::vector<float> scores;
  };

  absl::StatusOr<Sequence> Read(int64_t index) const {
    Sequence read{.input_frames = frames(index)};
    CAIRN_ASSIGN_OR_RETURN(read.utterance.id, file_->ReadTag(index));
    if (const auto all = utterances_.find("utterances");
        all != utterances_.end() && all->contains(read.utterance.id)) {
      const Json& own = all->at(read.utterance.id);
      read.utterance.origin = {own.at(0), own.at(1), own.at(2)};
      read.input_frames = own.at(3);
    }
    read.scores.resize(frames(index) * outputs());
    CAIRN_RETURN_IF_ERROR(file_->Read(formats::kHdfInputs, index, 0, read.scores));
    if (std::ranges::any_of(read.scores, [](float it) { return !(it < INFINITY); }))
      return Invalid("the scores of '", read.utterance.id, "' hold NaN or infinity");
    const std::span first = std::span(read.scores).first(read.scores.empty() ? 0 : outputs());
    double sum = 0, sum_as_costs = 0;
    for (const float score : first) {
      sum += score;
      sum_as_costs += std::exp(-score);
    }
    if (std::ranges::all_of(first, [](float it) { return it >= 0; }) &&
        std::min(std::abs(sum - 1), std::abs(sum_as_costs - 1)) < 1e-4) {
      return Invalid("the scores of '", read.utterance.id,
                     "' are probabilities, or minus their logarithms; store the logarithms");
    }
    return read;
  }

  data::Vocabulary labels;
  search::FrameTopology topology;
  std::string loss_name;

 private:
  StoredScores(data::Vocabulary labels, const search::FrameTopology& topology,
               std::string loss_name)
      : labels(std::move(labels)), topology(topology), loss_name(std::move(loss_name)) {}

  // Other programs, such as RETURNN, store only the labels.
  static absl::StatusOr<StoredScores> OfCtcLabels(const std::vector<std::string>& names) {
    CAIRN_ASSIGN_OR_RETURN(data::Vocabulary labels, data::Vocabulary::FromList({.labels = names}));
    if (std::ranges::any_of(names, [](const auto& it) { return it.ends_with("@@"); })) {
      return Invalid(
          "its labels are subword-nmt's, whose codes it lacks; take the model in with a `train` "
          "job's `start_from`, and store its scores with `forward`");
    }
    const search::FrameTopology topology{.filler = labels.blank_index()};
    return StoredScores(std::move(labels), topology, "ctc");
  }

  static absl::StatusOr<StoredScores> OfModel(const std::string& description) {
    const Json json = Json::parse(description);
    CAIRN_ASSIGN_OR_RETURN(data::Vocabulary labels, data::Vocabulary::FromJson(json.at("labels")));
    CAIRN_ASSIGN_OR_RETURN(const auto loss, params::FromJson<params::Loss>(json.at("loss")));
    const std::string name(params::TypeOf(loss));
    if (const auto topology = FrameTopologyOf(loss, labels))
      return StoredScores(std::move(labels), *topology, name);
    if (std::holds_alternative<params::CrossEntropyLoss>(loss) ||
        std::holds_alternative<params::LanguageModelLoss>(loss))
      return CannotRecognize(name);
    if (!std::holds_alternative<params::TransducerLoss>(loss) &&
        !std::holds_alternative<params::AttentionLoss>(loss)) {
      return Invalid("stored scores of the loss `", name,
                     "` cannot be searched; give the model's `checkpoint` or `model` instead");
    }
    return Invalid("it holds the encoded frames of a model with the loss `", name,
                   "`, whose search needs the rest of that model; give its `checkpoint` or `model` "
                   "instead");
  }

  std::unique_ptr<formats::HdfReader> file_;
  const formats::HdfStream* frames_ = nullptr;
  Json utterances_ = Json::object();
};

absl::StatusOr<std::vector<float>> PriorOf(const fs::path& path, double scale,
                                           const data::Vocabulary& labels, int64_t outputs) {
  CAIRN_ASSIGN_OR_RETURN(const StoredScores source, StoredScores::Open(path));
  if (source.labels.labels() != labels.labels() || source.outputs() != outputs)
    return Invalid("they are those of a model with other outputs");
  if (scale == 0) return std::vector<float>();
  std::vector<double> sums(source.outputs()), shares(source.outputs());
  for (int64_t i = 0; i < source.size(); ++i) {
    CAIRN_ASSIGN_OR_RETURN(const StoredScores::Sequence sequence, source.Read(i));
    const search::FrameScores frames{sequence.scores, source.outputs()};
    for (int64_t frame = 0; frame < frames.frames(); ++frame) {
      const float highest = std::ranges::max(frames[frame]);
      if (highest == search::kImpossible) continue;
      std::ranges::transform(frames[frame], shares.begin(),
                             [&](float it) { return std::exp(it - highest); });
      const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
      for (size_t output = 0; output < sums.size(); ++output)
        sums[output] += shares[output] / total;
    }
  }
  const double total = std::accumulate(sums.begin(), sums.end(), 0.0);
  if (total == 0) return Invalid("they have no frames");
  std::vector<float> prior(sums.size());
  std::ranges::transform(sums, prior.begin(), [&](double sum) {
    return static_cast<float>(scale * std::log(std::max(sum / total, 1e-30)));
  });
  return prior;
}

}  // namespace

absl::StatusOr<std::vector<float>> ScaledPrior(const fs::path& path, double scale,
                                               const data::Vocabulary& labels, int64_t outputs) {
  absl::StatusOr<std::vector<float>> prior = PriorOf(path, scale, labels, outputs);
  CAIRN_RETURN_IF_ERROR(WithContext(prior.status(), "prior_scores"));
  return prior;
}

absl::StatusOr<std::string> DescribeUtterances(const data::Dataset& dataset) {
  Json described = {{"utterances", Json::object()}};
  if (const auto seconds = dataset.type().frame_seconds()) described["frame_seconds"] = *seconds;
  for (int64_t i = 0; i < dataset.size(); ++i) {
    CAIRN_ASSIGN_OR_RETURN(const formats::Utterance utterance, dataset.ReadUtterance(i));
    const auto& [recording, channel, start] = utterance.origin;
    described["utterances"][utterance.id] = {recording, channel, start, dataset.frames(i)};
  }
  return described.dump(-1, ' ', false, Json::error_handler_t::replace);
}

absl::StatusOr<std::optional<double>> FrameSeconds(std::optional<double> known,
                                                   std::optional<double> given) {
  if (known && given) return Invalid("frame_seconds: this data says it itself; leave it out");
  return known ? known : given;
}

absl::Status RecognizeStoredScores(job::Job& job, const params::Recognize& params,
                                   const NeuralLmLoader& load_neural) {
  if (job.gpus() > 0 && !NeedsNeuralLm(params.search))
    return Invalid("scores: they are searched on the CPU; set needs.gpu to 0");
  CAIRN_ASSIGN_OR_RETURN(const StoredScores scores, StoredScores::Open(params.scores.value()));
  CAIRN_ASSIGN_OR_RETURN(const std::optional<double> frame_seconds,
                         FrameSeconds(scores.frame_seconds(), params.frame_seconds));
  std::vector<float> prior;
  if (params.prior_scores) {
    CAIRN_ASSIGN_OR_RETURN(prior, ScaledPrior(*params.prior_scores, params.prior_scale,
                                              scores.labels, scores.outputs()));
  }
  CAIRN_ASSIGN_OR_RETURN(
      const auto recognizer,
      Recognizer::Open(params.search, scores.labels, AbilitiesOf(scores.topology, scores.loss_name),
                       load_neural));
  std::vector<int64_t> indices;
  for (int64_t i = 0; i < scores.size(); ++i) {
    if (!params.shard || i % params.shard->count == params.shard->index) indices.push_back(i);
  }
  std::vector<Found> found;
  std::mutex mutex;
  job::ProgressMeter meter(job, "utterance", 0, static_cast<double>(indices.size()), "frames/s");
  CAIRN_RETURN_IF_ERROR(
      recognizer->OnThreads(std::ssize(indices), job.cpus(), [&](int64_t place) -> absl::Status {
        const int64_t index = indices[place];
        CAIRN_ASSIGN_OR_RETURN(StoredScores::Sequence sequence, scores.Read(index));
        for (size_t i = 0; !prior.empty() && i < sequence.scores.size(); i += prior.size()) {
          float* frame = &sequence.scores[i];
          std::transform(frame, frame + prior.size(), prior.begin(), frame, std::minus());
        }
        const auto frames = static_cast<double>(scores.frames(index));
        std::optional<double> own_seconds = frame_seconds;
        if (own_seconds) *own_seconds *= static_cast<double>(sequence.input_frames) / frames;
        Found own = Found::Of(
            index, sequence.utterance, own_seconds,
            recognizer->SearchFrames({sequence.scores, scores.outputs()}, scores.topology));
        const std::scoped_lock lock(mutex);
        found.push_back(std::move(own));
        return meter.Advance(static_cast<double>(found.size()), frames);
      }));
  return WriteResults(std::move(found), params.shard.has_value());
}

}  // namespace cairn::recognition
