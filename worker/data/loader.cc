#include "worker/data/loader.h"

#include <algorithm>
#include <unordered_map>

#include "base/status.h"

namespace cairn::data {

std::vector<Piece> WholeSequences(const Dataset& dataset) {
  std::vector<Piece> pieces(dataset.size());
  for (int32_t i = 0; i < dataset.size(); ++i) {
    pieces[i] = {i, 0, static_cast<int32_t>(dataset.frames(i))};
  }
  return pieces;
}

absl::StatusOr<Targets> Targets::FromClasses(const Dataset& dataset, const std::string& stream,
                                             const std::optional<fs::path>& file) {
  Targets targets;
  targets.stream_ = stream;
  if (!file) {
    CAIRN_ASSIGN_OR_RETURN(targets.class_names_, dataset.ClassNames(stream));
    return targets;
  }
  CAIRN_ASSIGN_OR_RETURN(targets.file_, Dataset::Open(*file));
  CAIRN_ASSIGN_OR_RETURN(targets.class_names_, targets.file_->ClassNames(stream));
  std::unordered_map<std::string, int32_t> place_by_id;
  for (int32_t i = 0; i < targets.file_->size(); ++i) {
    CAIRN_ASSIGN_OR_RETURN(formats::Utterance utterance, targets.file_->ReadUtterance(i));
    place_by_id[std::move(utterance.id)] = i;
  }
  for (int64_t i = 0; i < dataset.size(); ++i) {
    CAIRN_ASSIGN_OR_RETURN(const formats::Utterance utterance, dataset.ReadUtterance(i));
    const auto found = place_by_id.find(utterance.id);
    targets.places_.push_back(found == place_by_id.end() ? -1 : found->second);
  }
  if (std::ranges::max(targets.places_) < 0) {
    return Invalid(file->native(), " has none of the sequences of ", dataset.path().native());
  }
  return targets;
}

absl::StatusOr<std::vector<int32_t>> Targets::Read(const Dataset& dataset, const Piece& piece,
                                                   const formats::Utterance& utterance,
                                                   std::vector<std::string>& unknown) const {
  if (vocabulary_ != nullptr) {
    if (!utterance.text) return NoTranscript(dataset, utterance.id);
    return vocabulary_->Encode(*utterance.text, unknown);
  }
  CAIRN_ASSIGN_OR_RETURN(std::vector<int32_t> classes,
                         file_ ? file_->ReadClasses(stream_, places_[piece.sequence])
                               : dataset.ReadClasses(stream_, piece.sequence));
  if (subsampling_ == 0) return classes;
  const int64_t frames = dataset.frames(piece.sequence);
  const int64_t outputs = (frames + subsampling_ - 1) / subsampling_;
  if (std::ssize(classes) != frames && std::ssize(classes) != outputs) {
    return Invalid("'", utterance.id, "' has ", classes.size(), " classes, but ", frames,
                   " frames of which the model makes ", outputs,
                   "; a framewise loss needs a class for each of either");
  }
  std::vector<int32_t> cut;
  for (int64_t frame = piece.start; frame < piece.start + piece.frames; frame += subsampling_) {
    cut.push_back(classes[std::ssize(classes) == frames ? frame : frame / subsampling_]);
  }
  return cut;
}

Loader::Loader(const Dataset& dataset, const Targets* targets, BatchPlan plan,
               std::optional<Masking> masking)
    : dataset_(dataset), targets_(targets), plan_(std::move(plan)), masking_(masking) {
  Prefetch();
}

void Loader::Prefetch() {
  if (started_ == plan_.size()) return;
  next_ = std::async(std::launch::async, [this, index = started_++] { return Load(plan_[index]); });
}

absl::StatusOr<Batch> Loader::Next() {
  absl::StatusOr<Batch> batch = next_.get();
  Prefetch();
  return batch;
}

absl::StatusOr<Batch> Loader::Load(std::span<const Piece> pieces) const {
  const int64_t dim = dataset_.type().dim;
  Batch batch;
  for (const Piece& piece : pieces)
    batch.max_length = std::max<int64_t>(batch.max_length, piece.frames);
  batch.frames.resize(pieces.size() * batch.max_length * dim);
  for (const Piece& piece : pieces) {
    const auto frames =
        std::span(batch.frames).subspan(batch.size() * batch.max_length * dim, piece.frames * dim);
    CAIRN_RETURN_IF_ERROR(dataset_.ReadFrames(piece.sequence, piece.start, frames));
    if (masking_) {
      masking_->masks.Apply(
          frames, dim,
          Random(Purpose::kMasks, {masking_->seed, masking_->epoch, piece.sequence, piece.start}));
    }
    CAIRN_ASSIGN_OR_RETURN(formats::Utterance utterance, dataset_.ReadUtterance(piece.sequence));
    if (targets_ != nullptr) {
      CAIRN_ASSIGN_OR_RETURN(batch.targets.emplace_back(),
                             targets_->Read(dataset_, piece, utterance, batch.unknown_labels));
    }
    batch.ids.push_back(std::move(utterance.id));
    batch.lengths.push_back(piece.frames);
  }
  return batch;
}

}  // namespace cairn::data
