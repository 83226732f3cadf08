// A corpus as a dataset. Its sequences are the frames that a front end makes of its utterances,
// and no frame is stored.
#pragma once

#include "worker/data/batching.h"
#include "worker/data/corpus_index.h"
#include "worker/data/front_end.h"

namespace cairn::data {

class Waveforms final : public Dataset {
 public:
  // `threads` do the work that comes before the first batch.
  static absl::StatusOr<std::unique_ptr<Waveforms>> Open(const fs::path& corpus,
                                                         std::shared_ptr<const FrontEnd> front_end,
                                                         int threads);

  const std::shared_ptr<const FrontEnd>& front_end() const { return front_end_; }
  // The whole sequence, played at `speed`.
  Piece AtSpeed(int32_t sequence, int32_t speed) const;
  // Sets `samples` to just those of which the front end makes the piece's frames.
  absl::StatusOr<formats::Utterance> ReadSamples(const Piece& piece,
                                                 std::vector<float>& samples) const;

  const Waveforms* waveforms() const override { return this; }
  int reading_threads() const override { return threads_; }
  int64_t size() const override { return index_->size(); }
  int64_t frames(int64_t index) const override { return Frames(index, kNaturalSpeed); }
  absl::StatusOr<formats::Utterance> ReadUtterance(int64_t index) const override;
  absl::Status ReadFrames(int64_t index, int64_t start, std::span<float> out) const override;

 private:
  Waveforms(const fs::path& corpus, std::unique_ptr<CorpusIndex> index,
            std::shared_ptr<const FrontEnd> front_end, int threads);
  // Playing faster is taking the samples to have a higher rate.
  double RateAt(int64_t index, int32_t speed) const;
  int64_t Frames(int64_t index, int32_t speed) const;

  std::unique_ptr<CorpusIndex> index_;
  std::shared_ptr<const FrontEnd> front_end_;
  int threads_;
};

}  // namespace cairn::data
