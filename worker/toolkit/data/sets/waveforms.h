// A corpus as a dataset. Its sequences are the frames that a front end makes of its utterances,
// and no frame is stored.
#pragma once

#include "worker/toolkit/data/audio/corpus_index.h"
#include "worker/toolkit/data/batching.h"
#include "worker/toolkit/data/features/front_end.h"

namespace cairn::data {

class Waveforms : public Dataset {
 public:
  // `threads` do the work that comes before the first batch.
  static absl::StatusOr<std::unique_ptr<Waveforms>> Open(const fs::path& corpus,
                                                         std::shared_ptr<const FrontEnd> front_end,
                                                         int threads);

  const std::shared_ptr<const FrontEnd>& front_end() const { return front_end_; }
  // The whole sequence, played at `speed`.
  virtual Piece AtSpeed(int32_t sequence, int32_t speed) const = 0;
  // Sets `samples` to just those of which the front end makes the piece's frames.
  virtual absl::StatusOr<formats::Utterance> ReadSamples(const Piece& piece,
                                                         std::vector<float>& samples) const = 0;

  const Waveforms* waveforms() const override { return this; }

 protected:
  Waveforms(const fs::path& path, std::shared_ptr<const FrontEnd> front_end)
      : Dataset(path, front_end->type()), front_end_(std::move(front_end)) {}

 private:
  std::shared_ptr<const FrontEnd> front_end_;
};

}  // namespace cairn::data
