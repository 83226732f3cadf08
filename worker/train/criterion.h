// The losses, and the error counts that go with them.
#pragma once

#include "worker/train/model.h"
#include "worker/train/search.h"

namespace cairn::train {

struct BatchLoss {
  // The batch's sequences that are long enough for their labels. The others have no loss.
  std::vector<int64_t> rows;
  at::Tensor values;           // One for each of `rows`; undefined if there are none.
  std::vector<int64_t> units;  // Likewise. Their sum is the divisor: labels for CTC, else frames.
};

class Criterion {
 public:
  static std::unique_ptr<Criterion> Create(const Description& description);
  virtual ~Criterion() = default;

  // As in the key "dev_loss_NAME".
  virtual std::string name() const = 0;
  virtual BatchLoss Loss(const ModelOutput& output, const data::Batch& batch) const = 0;
  // Wrong units among `rows`; always 0 unless counts_errors().
  virtual bool counts_errors() const { return true; }
  virtual int64_t Errors(const ModelOutput& output, const data::Batch& batch,
                         const std::vector<int64_t>& rows) const = 0;
};

// The best path that spells each sequence's labels, as an output for each frame; empty if there is
// none. `scores` are logarithms, from a model whose loss is ctc or full_sum.
std::vector<std::vector<int32_t>> BestPaths(const Description& description,
                                            const ModelOutput& scores, const data::Batch& batch);

// One sequence of contiguous `scores` [sequence, time, output] on the CPU.
FrameScores ScoresOf(const at::Tensor& scores, int64_t row, int64_t frames);

}  // namespace cairn::train
