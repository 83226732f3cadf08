#include "worker/toolkit/train/learning/train_data.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "proto/spec/struct_json.h"
#include "storage/formats/corpora/manifest.h"
#include "storage/formats/datasets/hdf.h"
#include "worker/toolkit/data/labels/given_labels.h"
#include "worker/toolkit/data/sets/sentences.h"
#include "worker/toolkit/data/sets/waveforms.h"
#include "worker/toolkit/train/model/capture_folder.h"

namespace cairn::train {
namespace {

using FrontEndPointer = std::shared_ptr<const data::FrontEnd>;

bool ReadsText(const DataParams& params) {
  return FindLossLayout(params::TypeOf(params.loss))->reads_text;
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

struct GivenSet {
  DataSplit split;  // Not yet opened.
  std::string data;
  std::optional<std::string> alignments;
};

std::vector<GivenSet> ListSets(const DataParams& params) {
  const auto* files = std::get_if<params::AlignmentsLabels>(&params.labels);
  std::vector<GivenSet> sets;
  if (params.train)
    sets.push_back({{"train"}, *params.train, files != nullptr ? files->train : std::nullopt});
  for (size_t i = 0; params.train_sets && i < params.train_sets->size(); ++i) {
    const params::TrainSet& set = (*params.train_sets)[i];
    sets.push_back(
        {{absl::StrCat("train_sets[", i, "]"), "", set.weight}, set.data, set.alignments});
  }
  if (params.dev)
    sets.push_back({{"dev", "dev_"}, *params.dev, files != nullptr ? files->dev : std::nullopt});
  for (const params::DevSet& set : params.dev_sets) {
    sets.push_back(
        {{"dev set '" + set.name + "'", "dev_" + set.name + "_"}, set.data, set.alignments});
  }
  return sets;
}

// Targets that come from transcripts are left for later.
absl::Status OpenSplit(const DataParams& params, const FrontEndPointer& front_end, int cpus,
                       GivenSet& given) {
  DataSplit& split = given.split;
  if (ReadsText(params)) {
    CAIRN_ASSIGN_OR_RETURN(split.dataset, data::OpenSentences(given.data));
    return absl::OkStatus();
  }
  CAIRN_ASSIGN_OR_RETURN(split.dataset, OpenDataset(given.data, front_end, cpus));
  split.pieces = data::WholeSequences(*split.dataset);
  if (const auto* classes = std::get_if<params::ClassesLabels>(&params.labels)) {
    CAIRN_ASSIGN_OR_RETURN(split.targets,
                           data::Targets::FromClasses(*split.dataset, classes->stream, {}));
  } else if (given.alignments) {
    CAIRN_ASSIGN_OR_RETURN(
        split.targets,
        data::Targets::FromClasses(*split.dataset, formats::kHdfInputs, *given.alignments));
    for (const data::Piece& piece : std::exchange(split.pieces, {}))
      (split.targets->Covers(piece.sequence) ? split.pieces : split.unaligned).push_back(piece);
    if (!split.unaligned.empty()) {
      absl::PrintF("warning: %d %s sequences have no alignment and are left out\n",
                   split.unaligned.size(), split.name);
    }
  }
  return absl::OkStatus();
}

// Compares with each training set, since the first may not say how its features were computed.
absl::Status CheckLikeTrainingSets(const DataSplit& split, const std::vector<DataSplit>& sets) {
  for (const DataSplit& set : sets) {
    CAIRN_RETURN_IF_ERROR(set.dataset->type().CheckSame(split.dataset->type()));
    if (split.targets && split.targets->class_names() != set.targets->class_names())
      return Invalid("its classes are not those of ", set.name);
  }
  return absl::OkStatus();
}

data::JoinedPart PartOf(const DataSplit& set) {
  return {set.dataset.get(), set.targets ? &*set.targets : nullptr};
}

absl::StatusOr<DataSplit> InARow(const std::vector<DataSplit>& sets) {
  std::vector<data::JoinedPart> parts(sets.size());
  std::ranges::transform(sets, parts.begin(), PartOf);
  DataSplit all{.name = "train", .dataset = data::Join(std::move(parts))};
  if (sets[0].targets) {
    CAIRN_ASSIGN_OR_RETURN(all.targets, data::Targets::FromClasses(*all.dataset, "", {}));
  }
  return all;
}

absl::Status Mix(TrainData& all) {
  std::vector<data::Mixture::Set> sets;
  sets.reserve(all.train_sets.size());
  for (const DataSplit& set : all.train_sets)
    sets.push_back({PartOf(set), &set.pieces, set.weight});
  absl::StatusOr<data::Mixture> mixture = data::Mixture::Create(std::move(sets));
  CAIRN_RETURN_IF_ERROR(WithContext(mixture.status(), "train_sets"));
  all.mixture = *std::move(mixture);
  // Stored classes are read through the joined dataset. Otherwise the targets are spelt from its
  // transcripts.
  all.mixed_targets = all.train.targets.value_or(data::Targets(all.description->vocabulary));
  return absl::OkStatus();
}

absl::StatusOr<data::Vocabulary> MakeVocabulary(const params::Labels& labels,
                                                const DataSplit& train) {
  if (train.targets) return data::Vocabulary::FromClassNames(train.targets->class_names());
  CAIRN_ASSIGN_OR_RETURN(std::optional<data::Vocabulary> given, data::ReadGivenLabels(labels));
  if (!given) return data::Vocabulary::Collect(std::string(params::TypeOf(labels)), *train.dataset);
  CAIRN_RETURN_IF_ERROR(WithContext(given->CheckSpells(*train.dataset), "train"));
  return *std::move(given);
}

// A language model's frames are the labels of its sentences, so they can be made only once the
// vocabulary is known.
absl::Status SpellSplit(int cpus, Description& description, DataSplit& split) {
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
        spelt.unknown, spelt.labels + spelt.unknown, split.name);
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
  if (all.batching.sub_epochs > all.mixture->least_pieces()) {
    return Invalid("sub_epochs is ", all.batching.sub_epochs, ", but there are only ",
                   all.mixture->least_pieces(), " sequences to share among them");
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
  absl::StatusOr<FrontEndPointer> front_end = nullptr;
  if (params.front_end) front_end = data::FrontEnd::Create(*params.front_end);
  CAIRN_RETURN_IF_ERROR(WithContext(front_end.status(), "front_end"));
  for (const double speed : params.speed_perturbation.value_or(std::vector<double>()))
    all->speeds.push_back(static_cast<int32_t>(std::lround(speed * data::kNaturalSpeed)));
  for (GivenSet& given : ListSets(params)) {
    DataSplit& split = given.split;
    CAIRN_RETURN_IF_ERROR(WithContext(OpenSplit(params, *front_end, cpus, given), split.name));
    CAIRN_RETURN_IF_ERROR(WithContext(CheckLikeTrainingSets(split, all->train_sets), split.name));
    (split.prefix.empty() ? all->train_sets : all->dev_sets).push_back(std::move(split));
  }
  CAIRN_ASSIGN_OR_RETURN(train, InARow(all->train_sets));
  CAIRN_ASSIGN_OR_RETURN(data::Vocabulary vocabulary, MakeVocabulary(params.labels, train));
  all->description.emplace(Json(), params::ToJson(params.loss), train.dataset->type(),
                           std::move(vocabulary));
  if (ReadsText(params)) {
    for (std::vector<DataSplit>* sets : {&all->train_sets, &all->dev_sets}) {
      for (DataSplit& set : *sets) CAIRN_RETURN_IF_ERROR(SpellSplit(cpus, *all->description, set));
    }
    CAIRN_ASSIGN_OR_RETURN(train, InARow(all->train_sets));
  }
  CAIRN_RETURN_IF_ERROR(Mix(*all));
  return all;
}

absl::StatusOr<std::unique_ptr<TrainData>> TrainData::Open(const params::Train& params, int cpus) {
  CAIRN_ASSIGN_OR_RETURN(auto all, OpenSplits(DataParams::Of(params), cpus));
  Description& description = *all->description;
  CAIRN_ASSIGN_OR_RETURN(all->network, MakeNetwork(params.model, description));
  const bool framewise = description.loss_layout().is_framewise;
  if (framewise) all->mixed_targets->MakeFramewise(all->network.subsampling);
  for (DataSplit& dev : all->dev_sets) {
    if (!dev.targets) dev.targets.emplace(description.vocabulary);
    if (framewise) dev.targets->MakeFramewise(all->network.subsampling);
    // One dev sequence is loaded, so that a fault shows now and not after an epoch of training.
    CAIRN_RETURN_IF_ERROR(
        data::Loader(dev.dataset.get(), &*dev.targets).Load({&dev.pieces[0], 1}).status());
  }
  if (const auto* loss = std::get_if<params::CrossEntropyLoss>(&params.loss)) {
    for (DataSplit& set : all->train_sets)
      CAIRN_RETURN_IF_ERROR(ApplyChunking(*loss, all->network.subsampling, set));
  }
  CAIRN_RETURN_IF_ERROR(ReadBatchOptions(params, *all));
  return all;
}

data::BatchPlan TrainData::PlanEpoch(int64_t seed, int64_t epoch) const {
  std::vector<data::Piece> pieces = mixture->Draw(seed, (epoch - 1) / batching.sub_epochs);
  if (!speeds.empty()) {
    for (data::Piece& piece : pieces) {
      data::Random random(data::Purpose::kSpeed, {seed, epoch, piece.sequence});
      piece = mixture->dataset().waveforms()->AtSpeed(piece.sequence,
                                                      speeds[random.UpTo(std::ssize(speeds) - 1)]);
    }
  }
  return data::PlanEpoch(std::move(pieces), batching, seed, epoch);
}

}  // namespace cairn::train
