#include "worker/data/waveforms.h"

#include "base/status.h"

namespace cairn::data {

Waveforms::Waveforms(const fs::path& corpus, std::unique_ptr<CorpusIndex> index,
                     std::shared_ptr<const FrontEnd> front_end, int threads)
    : Dataset(corpus, front_end->type()),
      index_(std::move(index)),
      front_end_(std::move(front_end)),
      threads_(threads) {}

absl::StatusOr<std::unique_ptr<Waveforms>> Waveforms::Open(
    const fs::path& corpus, std::shared_ptr<const FrontEnd> front_end, int threads) {
  if (HoldsFrames(corpus)) {
    return Invalid(corpus.native(),
                   " holds features, and a front end reads audio; give the corpus that they were "
                   "computed from");
  }
  threads = std::max(threads, 1);
  CAIRN_ASSIGN_OR_RETURN(auto index, CorpusIndex::Open(corpus, threads));
  std::unique_ptr<Waveforms> opened(
      new Waveforms(corpus, std::move(index), std::move(front_end), threads));
  for (int64_t i = 0; i < opened->size(); ++i) {
    if (opened->Frames(i, kSlowestSpeed) <= INT32_MAX) continue;
    CAIRN_ASSIGN_OR_RETURN(const formats::Utterance utterance, opened->ReadUtterance(i));
    return TooLong(utterance.id);
  }
  return opened;
}

double Waveforms::RateAt(int64_t index, int32_t speed) const {
  return static_cast<double>(index_->sample_rate(index)) * speed / kNaturalSpeed;
}

int64_t Waveforms::Frames(int64_t index, int32_t speed) const {
  return front_end_->Frames(
      ResampledCount(index_->samples(index), RateAt(index, speed), front_end_->sample_rate()));
}

Piece Waveforms::AtSpeed(int32_t sequence, int32_t speed) const {
  return {sequence, 0, static_cast<int32_t>(Frames(sequence, speed)), speed};
}

absl::StatusOr<formats::Utterance> Waveforms::ReadUtterance(int64_t index) const {
  CAIRN_ASSIGN_OR_RETURN(IndexEntry entry, index_->Read(index));
  return std::move(entry.utterance);
}

absl::StatusOr<formats::Utterance> Waveforms::ReadSamples(const Piece& piece,
                                                          std::vector<float>& samples) const {
  CAIRN_ASSIGN_OR_RETURN(IndexEntry entry, index_->Read(piece.sequence));
  CAIRN_ASSIGN_OR_RETURN(samples, index_->ReadSamples(entry));
  if (const double rate = RateAt(piece.sequence, piece.speed); rate != front_end_->sample_rate()) {
    const std::vector<float> stored = std::exchange(samples, {});
    CAIRN_RETURN_IF_ERROR(Resample(stored, rate, front_end_->sample_rate(), samples));
  }
  samples.erase(samples.begin(), samples.begin() + piece.start * front_end_->hop());
  const size_t needed = front_end_->Samples(piece.frames);
  samples.resize(front_end_->mirrors() ? std::clamp<size_t>(samples.size(), 1, needed) : needed);
  return std::move(entry.utterance);
}

absl::Status Waveforms::ReadFrames(int64_t index, int64_t start, std::span<float> out) const {
  const Piece whole = AtSpeed(static_cast<int32_t>(index), kNaturalSpeed);
  std::vector<float> samples, frames(whole.frames * type().dim);
  CAIRN_RETURN_IF_ERROR(ReadSamples(whole, samples).status());
  front_end_->Compute(samples, frames);
  std::copy_n(frames.begin() + start * type().dim, out.size(), out.begin());
  return absl::OkStatus();
}

}  // namespace cairn::data
