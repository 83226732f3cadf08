#include "worker/train/train_data.h"

#include <cmath>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "proto/spec/struct_json.h"
#include "storage/formats/hdf.h"
#include "worker/data/sentences.h"
#include "worker/data/waveforms.h"
#include "worker/train/captured_network.h"
#include "worker/train/losses/loss_type.h"

namespace cairn::train {
namespace {

using FrontEndPointer = std::shared_ptr<const data::FrontEnd>;

bool ReadsText(const DataParams& params) {
  return FindLossType(params::TypeOf(params.loss))->reads_text;
}

absl::StatusOr<std::unique_ptr<data::Dataset>> OpenDataset(const fs::path& path,
                                                           const FrontEndPointer& front_end,
                                                           int cpus) {
  if (front_end) return data::Waveforms::Open(path, front_end, cpus);
  if (std::error_code ignored; fs::exists(path / formats::kCorpusDescription, ignored)) {
    return Invalid(path.native(),
                   " is a corpus; add `front_end: {type: log_mel}`, or give the "
                   "output `features` of a features job");
  }
  return data::Dataset::Open(path);
}

// `name` is "train" or "dev". Targets that come from transcripts are left for later.
absl::Status OpenSplit(const DataParams& params, std::string_view name,
                       const FrontEndPointer& front_end, int cpus, DataSplit& split) {
  const bool is_dev = name == "dev";
  const fs::path path = is_dev ? *params.dev : params.train;
  if (ReadsText(params)) {
    CAIRN_ASSIGN_OR_RETURN(split.dataset, data::OpenSentences(path));
    return absl::OkStatus();
  }
  CAIRN_ASSIGN_OR_RETURN(split.dataset, OpenDataset(path, front_end, cpus));
  split.pieces = data::WholeSequences(*split.dataset);
  if (const auto* classes = std::get_if<params::ClassesLabels>(&params.labels)) {
    CAIRN_ASSIGN_OR_RETURN(split.targets,
                           data::Targets::FromClasses(*split.dataset, classes->stream, {}));
  } else if (const auto* files = std::get_if<params::AlignmentsLabels>(&params.labels)) {
    CAIRN_ASSIGN_OR_RETURN(split.targets,
                           data::Targets::FromClasses(*split.dataset, formats::kHdfInputs,
                                                      is_dev ? files->dev.value() : files->train));
    for (const data::Piece& piece : std::exchange(split.pieces, {}))
      (split.targets->Covers(piece.sequence) ? split.pieces : split.unaligned).push_back(piece);
    if (!split.unaligned.empty()) {
      absl::PrintF("warning: %d %s sequences have no alignment and are left out\n",
                   split.unaligned.size(), name);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<data::Vocabulary> MakeVocabulary(const params::Labels& labels,
                                                const DataSplit& train) {
  if (train.targets) return data::Vocabulary::FromClassNames(train.targets->class_names());
  absl::StatusOr<data::Vocabulary> given;
  if (const auto* pieces = std::get_if<params::SentencepieceLabels>(&labels)) {
    given = data::Vocabulary::FromSentencePiece(pieces->model);
  } else if (const auto* pairs = std::get_if<params::SubwordNmtLabels>(&labels)) {
    given = data::Vocabulary::FromSubwordNmt(*pairs);
  } else if (const auto* phonemes = std::get_if<params::PhonemesLabels>(&labels)) {
    given = data::Vocabulary::FromLexicon(*phonemes);
  } else if (const auto* list = std::get_if<params::ListLabels>(&labels)) {
    given = data::Vocabulary::FromList(*list);
  } else {
    return data::Vocabulary::Collect(std::string(params::TypeOf(labels)), *train.dataset);
  }
  CAIRN_RETURN_IF_ERROR(WithContext(given.status(), "labels"));
  CAIRN_RETURN_IF_ERROR(WithContext(given->CheckSpells(*train.dataset), "train"));
  return given;
}

// Sentences have frames only once there are labels.
absl::Status SpellSplit(std::string_view name, int cpus, Description& description,
                        DataSplit& split) {
  CAIRN_ASSIGN_OR_RETURN(
      data::SpeltSentences spelt,
      data::SpellSentences(std::move(split.dataset), description.vocabulary,
                           std::ssize(description.OutputNames()), description.blank(), cpus));
  split.dataset = std::move(spelt.dataset);
  split.pieces = data::WholeSequences(*split.dataset);
  description.input = split.dataset->type();
  if (spelt.unknown > 0) {
    absl::PrintF(
        "warning: %d of the %d characters or words of %s have no label, so the perplexity is that "
        "of the text without them\n",
        spelt.unknown, spelt.labels + spelt.unknown, name);
  }
  return absl::OkStatus();
}

absl::StatusOr<graph::Network> MakeNetwork(const params::Model& model, Description& description) {
  if (model.layers) description.model = {{"layers", params::ToJson(*model.layers)}};
  if (model.captured) return TrainingNetwork(*model.captured, description);
  if (model.layers && !description.loss.contains("step")) return description.BuildNetwork();
  return Invalid("model: by hand, run a `capture` job first and give its output as `captured`");
}

absl::Status ApplyChunking(const params::CrossEntropyLoss& loss, int64_t subsampling,
                           DataSplit& train) {
  const std::optional<int64_t> size = loss.chunk_size;
  if (!size) return absl::OkStatus();
  const int64_t step = loss.chunk_step.value_or(*size);
  if (*size % subsampling != 0 || step % subsampling != 0) {
    return Invalid(
        "loss: chunk_size and chunk_step count input frames, so they must be multiples of ",
        subsampling, ", by which the model subsamples");
  }
  train.pieces = data::CutIntoChunks(train.pieces, *size, step);
  return absl::OkStatus();
}

absl::Status ReadBatchOptions(const params::Train& params, TrainData& all) {
  all.batching = {.max_sequences = params.batch.max_sequences,
                  .max_frames = params.batch.max_frames,
                  .sort_window = params.batch.sort_window,
                  .sub_epochs = params.sub_epochs};
  if (all.batching.sub_epochs > std::ssize(all.train.pieces)) {
    return Invalid("sub_epochs is ", all.batching.sub_epochs, ", but there are only ",
                   all.train.pieces.size(), " sequences to share among them");
  }
  const std::optional<params::SpecAugment>& masks = params.spec_augment;
  if (!masks) return absl::OkStatus();
  if (all.train.dataset->type().classes > 0) {
    return Invalid("spec_augment masks features, but these frames are class indices");
  }
  all.spec_augment = {masks->time_masks, masks->max_time_width, masks->max_time_fraction,
                      masks->feature_masks, masks->max_feature_width};
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<TrainData>> TrainData::OpenSplits(const DataParams& params,
                                                                 int cpus) {
  auto all = std::make_unique<TrainData>();
  DataSplit& train = all->train;
  DataSplit& dev = all->dev;
  absl::StatusOr<FrontEndPointer> front_end = nullptr;
  if (params.front_end) front_end = data::FrontEnd::Create(*params.front_end);
  CAIRN_RETURN_IF_ERROR(WithContext(front_end.status(), "front_end"));
  for (const double speed : params.speed_perturbation.value_or(std::vector<double>()))
    all->speeds.push_back(static_cast<int32_t>(std::lround(speed * data::kNaturalSpeed)));
  CAIRN_RETURN_IF_ERROR(WithContext(OpenSplit(params, "train", *front_end, cpus, train), "train"));
  if (params.dev) {
    CAIRN_RETURN_IF_ERROR(WithContext(OpenSplit(params, "dev", *front_end, cpus, dev), "dev"));
    CAIRN_RETURN_IF_ERROR(WithContext(train.dataset->type().CheckSame(dev.dataset->type()), "dev"));
    if (dev.targets && dev.targets->class_names() != train.targets->class_names()) {
      return Invalid("dev: its classes are not those of train");
    }
  }
  CAIRN_ASSIGN_OR_RETURN(data::Vocabulary vocabulary, MakeVocabulary(params.labels, train));
  all->description.emplace(Json(), params::ToJson(params.loss), train.dataset->type(),
                           std::move(vocabulary));
  if (!ReadsText(params)) return all;
  CAIRN_RETURN_IF_ERROR(SpellSplit("train", cpus, *all->description, train));
  if (params.dev) CAIRN_RETURN_IF_ERROR(SpellSplit("dev", cpus, *all->description, dev));
  return all;
}

absl::StatusOr<std::unique_ptr<TrainData>> TrainData::Open(const params::Train& params, int cpus) {
  CAIRN_ASSIGN_OR_RETURN(auto all, OpenSplits(DataParams::Of(params), cpus));
  DataSplit& train = all->train;
  DataSplit& dev = all->dev;
  Description& description = *all->description;
  CAIRN_ASSIGN_OR_RETURN(all->network, MakeNetwork(params.model, description));
  const bool framewise = description.loss_type().is_framewise;
  for (DataSplit* split : {&train, &dev}) {
    if (!split->targets) split->targets.emplace(description.vocabulary);
    if (framewise) split->targets->MakeFramewise(all->network.subsampling);
  }
  if (dev.dataset) {  // Now, and not after an epoch of training.
    CAIRN_RETURN_IF_ERROR(
        data::Loader(dev.dataset.get(), &*dev.targets).Load({&dev.pieces[0], 1}).status());
  }
  if (const auto* loss = std::get_if<params::CrossEntropyLoss>(&params.loss))
    CAIRN_RETURN_IF_ERROR(ApplyChunking(*loss, all->network.subsampling, train));
  CAIRN_RETURN_IF_ERROR(ReadBatchOptions(params, *all));
  return all;
}

data::BatchPlan TrainData::PlanEpoch(int64_t seed, int64_t epoch) const {
  std::vector<data::Piece> pieces = train.pieces;
  if (!speeds.empty()) {
    for (data::Piece& piece : pieces) {
      data::Random random(data::Purpose::kSpeed, {seed, epoch, piece.sequence});
      piece = train.dataset->waveforms()->AtSpeed(piece.sequence,
                                                  speeds[random.UpTo(std::ssize(speeds) - 1)]);
    }
  }
  return data::PlanEpoch(std::move(pieces), batching, seed, epoch);
}

}  // namespace cairn::train
