#include "worker/toolkit/data/batching.h"

#include <algorithm>
#include <functional>

#include "worker/toolkit/data/random.h"

namespace cairn::data {
namespace {

void SortLongestFirst(std::span<Piece> pieces) {
  std::ranges::stable_sort(pieces, std::greater<>(), &Piece::frames);
}

BatchPlan CutIntoBatches(std::span<const Piece> pieces, const BatchOptions& options) {
  BatchPlan plan;
  int64_t longest = 0;
  for (const Piece& piece : pieces) {
    longest = std::max<int64_t>(longest, piece.frames);
    const int64_t count = plan.empty() ? 0 : std::ssize(plan.back()) + 1;
    if (plan.empty() || count > options.max_sequences ||
        (options.max_frames && count * longest > *options.max_frames)) {
      plan.emplace_back();
      longest = piece.frames;
    }
    plan.back().push_back(piece);
  }
  return plan;
}

}  // namespace

std::vector<Piece> CutIntoChunks(std::span<const Piece> sequences, int64_t size, int64_t step) {
  std::vector<Piece> chunks;
  for (const Piece& whole : sequences) {
    for (int64_t start = 0; start < whole.frames; start += step) {
      chunks.push_back({whole.sequence, static_cast<int32_t>(start),
                        static_cast<int32_t>(std::min(size, whole.frames - start))});
      if (start + size >= whole.frames) break;
    }
  }
  return chunks;
}

BatchPlan PlanEpoch(std::vector<Piece> pieces, const BatchOptions& options, int64_t seed,
                    int64_t epoch) {
  Random(Purpose::kOrder, {seed, (epoch - 1) / options.sub_epochs}).Shuffle(pieces);
  const int64_t part = (epoch - 1) % options.sub_epochs;
  const std::span<Piece> own(pieces.begin() + std::ssize(pieces) * part / options.sub_epochs,
                             pieces.begin() + std::ssize(pieces) * (part + 1) / options.sub_epochs);
  // Windows fall and rise by turns, so that a batch across two of them has similar lengths too.
  for (int64_t start = 0; start < std::ssize(own); start += options.sort_window) {
    const auto window = own.subspan(start, std::min(options.sort_window, std::ssize(own) - start));
    SortLongestFirst(window);
    if (start / options.sort_window % 2 == 1) std::ranges::reverse(window);
  }
  BatchPlan plan = CutIntoBatches(own, options);
  Random(Purpose::kBatchOrder, {seed, epoch}).Shuffle(plan);
  return plan;
}

BatchPlan PlanByLength(std::vector<Piece> pieces, const BatchOptions& options) {
  SortLongestFirst(pieces);
  return CutIntoBatches(pieces, options);
}

std::vector<Piece> ShareOf(std::span<const Piece> batch, int rank, int ranks) {
  std::vector<Piece> share;
  for (size_t i = rank; i < batch.size(); i += ranks) share.push_back(batch[i]);
  return share;
}

int64_t CountFrames(std::span<const Piece> pieces) {
  int64_t frames = 0;
  for (const Piece& piece : pieces) frames += piece.frames;
  return frames;
}

}  // namespace cairn::data
