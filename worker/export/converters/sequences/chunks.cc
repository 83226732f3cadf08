// Cutting sequences into overlapping chunks, and joining them. ops/kernels/chunk.h has the layout.
#include "worker/export/converters/sequences/sequences.h"

namespace cairn::exporter {
namespace {

Tensor ChunkCount(const Call& c, Tensor frames) {
  const int64_t step = c.Int("chunk_step");
  return Max(frames + (step - 1 - c.Int("chunk_size")), 0) / step + 1;
}

// The frames of `self` where its index is set and zeros elsewhere, and that index as 0 and 1.
Tensors IndexedFrames(const Call& c) {
  const Tensor is_set = AsColumn(Less(0.1, c.Get("index", DType::kFloat32)));
  return {Where(is_set, Widened(c.Self()), 0), Cast(is_set, DType::kFloat32)};
}

Tensors Chunk(Call& c) {
  const Tensor frames = Item(Size(c.Self(), 0)), count = ChunkCount(c, frames);
  const Tensor times = AsColumn(Range(c.Get("chunk_size"))) + Range(count) * c.Int("chunk_step");
  Tensors results = IndexedFrames(c);
  for (Tensor& it : results) {
    const Tensor copies = Gather(Pad(it, {0, 0, 0}, {1, 0, 0}), Min(times, frames), 0);
    it = Flatten(SwapAxes(copies, 1, 2), 1, 2);
  }
  return {results[0], Squeeze(results[1], {2})};
}

// Averages the copies of each frame. Frame t can lie only in chunk t / step and in those just
// before it, which are size / step chunks in all, rounded up. Copies that do not exist read a row
// of zeros.
Tensors Unchunk(Call& c) {
  const int64_t size = c.Int("chunk_size"), step = c.Int("chunk_step");
  const Tensor frames = c.Get("n_time"), batch = c.Get("n_batch"), count = ChunkCount(c, frames);
  const Tensor times = AsColumn(Range(frames));
  const Tensor chunks = times / step - c.builder.Vector(Iota(0, (size + step - 1) / step));
  const Tensor rows = times - chunks * step;
  const Tensor exists = And(Less(rows, size), And(AtMost(0, chunks), Less(chunks, count)));
  const Tensor places = Where(exists, rows * count + chunks, count * size);
  Tensors sums = IndexedFrames(c);
  for (Tensor& it : sums) {
    const Tensor apart = SwapAxes(Reshape(it, {size, batch, count, Size(it, 2)}), 1, 2);
    it = Reduce("Sum", Gather(Pad(Flatten(apart, 0, 1), {0, 0, 0}, {1, 0, 0}), places, 0), {1});
  }
  const Tensor factors = 1 / Max(sums[1], 1);
  return {sums[0] * factors, Squeeze(Less(0, sums[1]), {2}), Squeeze(factors, {2})};
}

}  // namespace

void AddChunks(Dispatcher& t) {
  t.Add("cairn::chunk", "self index chunk_size chunk_step", Chunk);
  t.Add("cairn::unchunk", "self index chunk_size chunk_step n_time n_batch", Unchunk);
}

}  // namespace cairn::exporter
