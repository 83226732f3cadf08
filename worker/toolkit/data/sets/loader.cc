#include "worker/toolkit/data/sets/loader.h"

#include <algorithm>

#include "base/status.h"
#include "worker/toolkit/data/sets/waveforms.h"

namespace cairn::data {

std::vector<Piece> WholeSequences(const Dataset& dataset) {
  std::vector<Piece> pieces(dataset.size());
  for (int32_t i = 0; i < dataset.size(); ++i) {
    pieces[i] = {i, 0, static_cast<int32_t>(dataset.frames(i))};
  }
  return pieces;
}

absl::StatusOr<Batch> Loader::Load(std::span<const Piece> pieces) const {
  const int64_t dim = dataset->type().dim;
  Batch batch;
  for (const Piece& piece : pieces)
    batch.max_length = std::max<int64_t>(batch.max_length, piece.frames);
  const Waveforms* waveforms = dataset->waveforms();
  if (waveforms != nullptr) {
    batch.front_end = waveforms->front_end();
  } else {
    batch.frames.resize(pieces.size() * batch.max_length * dim);
  }
  for (const Piece& piece : pieces) {
    std::optional<Masks> masks;
    if (masking) {
      masks = masking->masks.Draw(
          piece.frames, dim,
          Random(Purpose::kMasks, {masking->seed, masking->epoch, piece.sequence, piece.start}));
    }
    formats::Utterance utterance;
    if (waveforms != nullptr) {
      CAIRN_ASSIGN_OR_RETURN(utterance,
                             waveforms->ReadSamples(piece, batch.samples.emplace_back()));
      if (masks) batch.masks.push_back(*std::move(masks));
    } else {
      const auto frames = std::span(batch.frames)
                              .subspan(batch.size() * batch.max_length * dim, piece.frames * dim);
      CAIRN_RETURN_IF_ERROR(dataset->ReadFrames(piece.sequence, piece.start, frames));
      if (masks) masks->Apply(frames, dim);
      CAIRN_ASSIGN_OR_RETURN(utterance, dataset->ReadUtterance(piece.sequence));
    }
    if (targets != nullptr) {
      CAIRN_ASSIGN_OR_RETURN(batch.targets.emplace_back(),
                             targets->Read(*dataset, piece, utterance, batch.unknown_labels));
      if (std::vector<int32_t>& labels = batch.targets.back();
          std::ranges::count(labels, kUnknownLabel) > 0) {
        batch.targets_with_unknowns[batch.size()] = labels;
        std::erase(labels, kUnknownLabel);
      }
      batch.transcripts.push_back(std::move(utterance.text).value_or(""));
    }
    batch.ids.push_back(std::move(utterance.id));
    batch.lengths.push_back(piece.frames);
  }
  return batch;
}

}  // namespace cairn::data
