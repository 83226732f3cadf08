#include "worker/toolkit/data/sets/waveforms.h"

#include "base/status.h"

namespace cairn::data {
namespace {

class CorpusWaveforms final : public Waveforms {
 public:
  CorpusWaveforms(const fs::path& corpus, std::unique_ptr<CorpusIndex> index,
                  std::shared_ptr<const FrontEnd> front_end, int threads)
      : Waveforms(corpus, std::move(front_end)), index_(std::move(index)), threads_(threads) {}

  Piece AtSpeed(int32_t sequence, int32_t speed) const override;
  absl::StatusOr<formats::Utterance> ReadSamples(const Piece& piece,
                                                 std::vector<float>& samples) const override;
  int reading_threads() const override { return threads_; }
  int64_t size() const override { return index_->size(); }
  int64_t frames(int64_t index) const override { return Frames(index, kNaturalSpeed); }
  absl::StatusOr<formats::Utterance> ReadUtterance(int64_t index) const override;
  absl::Status ReadFrames(int64_t index, int64_t start, std::span<float> out) const override;

  int64_t Frames(int64_t index, int32_t speed) const;

 private:
  // Playing faster is taking the samples to have a higher rate.
  double RateAt(int64_t index, int32_t speed) const;

  std::unique_ptr<CorpusIndex> index_;
  int threads_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Waveforms>> Waveforms::Open(
    const fs::path& corpus, std::shared_ptr<const FrontEnd> front_end, int threads) {
  if (HoldsFrames(corpus)) {
    return Invalid(corpus.native(),
                   " holds features, and a front end reads audio; give the corpus that they were "
                   "computed from");
  }
  threads = std::max(threads, 1);
  CAIRN_ASSIGN_OR_RETURN(auto index, CorpusIndex::Open(corpus, threads));
  auto opened =
      std::make_unique<CorpusWaveforms>(corpus, std::move(index), std::move(front_end), threads);
  for (int64_t i = 0; i < opened->size(); ++i) {
    if (opened->Frames(i, kSlowestSpeed) <= INT32_MAX) continue;
    CAIRN_ASSIGN_OR_RETURN(const formats::Utterance utterance, opened->ReadUtterance(i));
    return TooLong(utterance.id);
  }
  return opened;
}

double CorpusWaveforms::RateAt(int64_t index, int32_t speed) const {
  return static_cast<double>(index_->sample_rate(index)) * speed / kNaturalSpeed;
}

int64_t CorpusWaveforms::Frames(int64_t index, int32_t speed) const {
  return front_end()->Frames(
      ResampledCount(index_->samples(index), RateAt(index, speed), front_end()->sample_rate()));
}

Piece CorpusWaveforms::AtSpeed(int32_t sequence, int32_t speed) const {
  return {sequence, 0, static_cast<int32_t>(Frames(sequence, speed)), speed};
}

absl::StatusOr<formats::Utterance> CorpusWaveforms::ReadUtterance(int64_t index) const {
  CAIRN_ASSIGN_OR_RETURN(IndexEntry entry, index_->Read(index));
  return std::move(entry.utterance);
}

absl::StatusOr<formats::Utterance> CorpusWaveforms::ReadSamples(const Piece& piece,
                                                                std::vector<float>& samples) const {
  CAIRN_ASSIGN_OR_RETURN(IndexEntry entry, index_->Read(piece.sequence));
  CAIRN_ASSIGN_OR_RETURN(samples, index_->ReadSamples(entry));
  if (const double rate = RateAt(piece.sequence, piece.speed); rate != front_end()->sample_rate()) {
    const std::vector<float> stored = std::exchange(samples, {});
    CAIRN_RETURN_IF_ERROR(Resample(stored, rate, front_end()->sample_rate(), samples));
  }
  samples.erase(samples.begin(), samples.begin() + piece.start * front_end()->hop());
  const size_t needed = front_end()->Samples(piece.frames);
  samples.resize(front_end()->mirrors() ? std::clamp<size_t>(samples.size(), 1, needed) : needed);
  return std::move(entry.utterance);
}

absl::Status CorpusWaveforms::ReadFrames(int64_t index, int64_t start, std::span<float> out) const {
  const Piece whole = AtSpeed(static_cast<int32_t>(index), kNaturalSpeed);
  std::vector<float> samples, frames(whole.frames * type().dim);
  CAIRN_RETURN_IF_ERROR(ReadSamples(whole, samples).status());
  front_end()->Compute(samples, frames);
  std::copy_n(frames.begin() + start * type().dim, out.size(), out.begin());
  return absl::OkStatus();
}

}  // namespace cairn::data
