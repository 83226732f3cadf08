#include "worker/train/train_data.h"

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "storage/formats/hdf.h"
#include "worker/train/captured_network.h"
#include "worker/train/losses/loss_type.h"

namespace cairn::train {
namespace {

// `name` is "train" or "dev". Targets that come from transcripts are left for later.
absl::Status OpenSplit(const Json& params, const char* name, DataSplit& split) {
  CAIRN_ASSIGN_OR_RETURN(split.dataset, data::Dataset::Open(params.at(name).get<std::string>()));
  split.pieces = data::WholeSequences(*split.dataset);
  const Json& labels = params.at("labels");
  if (labels.at("type") == "classes") {
    CAIRN_ASSIGN_OR_RETURN(split.targets,
                           data::Targets::FromClasses(*split.dataset, labels.at("stream"), {}));
  } else if (labels["type"] == "alignments") {
    CAIRN_ASSIGN_OR_RETURN(split.targets,
                           data::Targets::FromClasses(*split.dataset, formats::kHdfInputs,
                                                      labels.at(name).get<std::string>()));
    for (const data::Piece& piece : std::exchange(split.pieces, {}))
      (split.targets->Covers(piece.sequence) ? split.pieces : split.unaligned).push_back(piece);
    if (!split.unaligned.empty()) {
      absl::PrintF("warning: %d %s sequences have no alignment and are left out\n",
                   split.unaligned.size(), name);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<data::Vocabulary> MakeVocabulary(const Json& labels, const DataSplit& train) {
  if (train.targets) return data::Vocabulary::FromClassNames(train.targets->class_names());
  if (labels.at("type") == "sentencepiece") {
    CAIRN_ASSIGN_OR_RETURN(data::Vocabulary pieces, data::Vocabulary::FromSentencePiece(
                                                        labels.at("model").get<std::string>()));
    CAIRN_RETURN_IF_ERROR(WithContext(pieces.CheckSpells(*train.dataset), "train"));
    return pieces;
  }
  return data::Vocabulary::Collect(labels["type"], *train.dataset);
}

absl::StatusOr<graph::Network> MakeNetwork(const Json& model, Description& description) {
  if (!model.at("layers").is_null()) {
    description.model = {{"layers", model["layers"]}};
    return description.BuildNetwork();
  }
  if (model.at("captured").is_null()) {
    return Invalid("model: by hand, run a `capture` job first and give its output as `captured`");
  }
  return description.Completed(TrainingNetwork(model["captured"].get<std::string>(), description));
}

absl::Status ApplyChunking(const Json& loss, int64_t subsampling, DataSplit& train) {
  const std::optional<int64_t> size = Optional<int64_t>(loss.at("chunk_size"));
  if (!size) return absl::OkStatus();
  const int64_t step = Optional<int64_t>(loss.at("chunk_step")).value_or(*size);
  if (*size % subsampling != 0 || step % subsampling != 0) {
    return Invalid(
        "loss: chunk_size and chunk_step count input frames, so they must be multiples of ",
        subsampling, ", by which the model subsamples");
  }
  train.pieces = data::CutIntoChunks(train.pieces, *size, step);
  return absl::OkStatus();
}

absl::Status ReadBatchOptions(const Json& params, TrainData& all) {
  const Json& batch = params.at("batch");
  all.batching = {.max_sequences = batch.at("max_sequences"),
                  .max_frames = Optional<int64_t>(batch.at("max_frames")),
                  .sort_window = batch.at("sort_window"),
                  .sub_epochs = params.at("sub_epochs")};
  if (all.batching.sub_epochs > std::ssize(all.train.pieces)) {
    return Invalid("sub_epochs is ", all.batching.sub_epochs, ", but there are only ",
                   all.train.pieces.size(), " sequences to share among them");
  }
  const Json& masks = params.at("spec_augment");
  if (masks.is_null()) return absl::OkStatus();
  if (all.train.dataset->type().classes > 0) {
    return Invalid("spec_augment masks features, but these frames are class indices");
  }
  all.spec_augment = {masks.at("time_masks"), masks.at("max_time_width"),
                      masks.at("max_time_fraction"), masks.at("feature_masks"),
                      masks.at("max_feature_width")};
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<TrainData>> TrainData::OpenSplits(const Json& params) {
  auto all = std::make_unique<TrainData>();
  DataSplit& train = all->train;
  DataSplit& dev = all->dev;
  CAIRN_RETURN_IF_ERROR(WithContext(OpenSplit(params, "train", train), "train"));
  if (!params.at("dev").is_null()) {
    CAIRN_RETURN_IF_ERROR(WithContext(OpenSplit(params, "dev", dev), "dev"));
    CAIRN_RETURN_IF_ERROR(WithContext(train.dataset->type().CheckSame(dev.dataset->type()), "dev"));
    if (dev.targets && dev.targets->class_names() != train.targets->class_names()) {
      return Invalid("dev: its classes are not those of train");
    }
  }
  CAIRN_ASSIGN_OR_RETURN(data::Vocabulary vocabulary, MakeVocabulary(params["labels"], train));
  all->description.emplace(Json(), params.at("loss"), train.dataset->type(), std::move(vocabulary));
  return all;
}

absl::StatusOr<std::unique_ptr<TrainData>> TrainData::Open(const Json& params) {
  CAIRN_ASSIGN_OR_RETURN(auto all, OpenSplits(params));
  DataSplit& train = all->train;
  DataSplit& dev = all->dev;
  Description& description = *all->description;
  CAIRN_ASSIGN_OR_RETURN(all->network, MakeNetwork(params.at("model"), description));
  const bool framewise = description.loss_type().is_framewise;
  for (DataSplit* split : {&train, &dev}) {
    if (!split->targets) split->targets.emplace(description.vocabulary);
    if (framewise) split->targets->MakeFramewise(all->network.subsampling);
  }
  if (dev.dataset) {  // Now, and not after an epoch of training.
    CAIRN_RETURN_IF_ERROR(
        data::Loader(dev.dataset.get(), &*dev.targets).Load({&dev.pieces[0], 1}).status());
  }
  if (framewise)
    CAIRN_RETURN_IF_ERROR(ApplyChunking(description.loss, all->network.subsampling, train));
  CAIRN_RETURN_IF_ERROR(ReadBatchOptions(params, *all));
  return all;
}

}  // namespace cairn::train
