#include "worker/toolkit/data/sets/targets.h"

#include <algorithm>
#include <unordered_map>

#include "base/status.h"

namespace cairn::data {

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

}  // namespace cairn::data
