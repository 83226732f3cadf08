#include "ops/bindings/call.h"
#include "ops/kernels/backend.h"
#include "ops/kernels/require.h"

namespace cairn::ops {
namespace {

int64_t ReadSize(Call& call, Name name, int64_t least) {
  const int64_t size = call.Int(name);
  Require(size >= least && size <= INT32_MAX, name.Text(), " is ", size, " but must lie between ",
          least, " and 2^31");
  return size;
}

Chunking ReadChunking(Call& call, bool x_is_chunks) {
  const Shape x = call.Floats("x", {kAny, kAny, kAny}).shape;
  return {.frames = x_is_chunks ? ReadSize(call, "n_time", 0) : x[0],
          .batch = x_is_chunks ? ReadSize(call, "n_batch", 0) : x[1],
          .features = x[2],
          .size = ReadSize(call, "chunk_size", 1),
          .step = ReadSize(call, "chunk_step", 1)};
}

void Chunk(Call& call) {
  const Chunking c = ReadChunking(call, false);
  call.backend().SpreadToChunks(
      c, {.sequences = call.Floats("x", {kAny, kAny, kAny}).data,
          .sequence_index = call.Mask("index", {c.frames, c.batch}).data,
          .chunks = call.NewFloats({c.size, c.batch * c.count(), c.features}),
          .copied = call.NewFloats({c.size, c.batch * c.count()})});
}

void ChunkBackward(Call& call) {
  call.backend().CollectFromChunks(ReadChunking(call, false), {.chunks = call.ResultGradient(0),
                                                               .chunk_index = call.Result(1),
                                                               .sequences = call.Gradient("x")});
}

void Unchunk(Call& call) {
  const Chunking c = ReadChunking(call, true);
  call.backend().CollectFromChunks(
      c, {.chunks = call.Floats("x", {c.size, c.batch * c.count(), kAny}).data,
          .chunk_index = call.Mask("index", {c.size, c.batch * c.count()}).data,
          .sequences = call.NewFloats({c.frames, c.batch, c.features}),
          .covered = call.NewFloats({c.frames, c.batch}),
          .factors = call.NewFloats({c.frames, c.batch})});
}

void UnchunkBackward(Call& call) {
  call.backend().SpreadToChunks(ReadChunking(call, true),
                                {.sequences = call.ResultGradient(0),
                                 .sequence_factors = call.Result(2),
                                 .chunk_index = call.Mask("index", {kAny, kAny}).data,
                                 .chunks = call.Gradient("x")});
}

}  // namespace

std::vector<Operator> ChunkOperators() {
  return {
      {"chunk(Tensor x, Tensor index, int chunk_size, int chunk_step) -> (Tensor, Tensor)",
       Chunk,
       UnderAutocast::kUnchanged,
       ChunkBackward,
       {"x"}},
      {"unchunk(Tensor x, Tensor index, int chunk_size, int chunk_step, SymInt n_time, SymInt "
       "n_batch) -> (Tensor, Tensor, Tensor)",
       Unchunk,
       UnderAutocast::kUnchanged,
       UnchunkBackward,
       {"x"}},
  };
}

}  // namespace cairn::ops
