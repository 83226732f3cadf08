// The graph of streaming.onnx.
#pragma once

#include "worker/toolkit/train/description.h"

namespace cairn::data {
class FrontEnd;
}  // namespace cairn::data

namespace cairn::train {

// A graph::ChunkNetwork with its weights.
struct ChunkProgram {
  graph::Program program;
  int64_t block;
  int64_t reach;
};

// If the model cannot stream, the error says what to change.
absl::StatusOr<ChunkProgram> ChunkProgramOf(const Description& description,
                                            const formats::TensorFile& checkpoint);

// Of StreamingProgram's inputs, so many are no states: the chunk, its lengths, and `last`.
inline constexpr size_t kChunkInputs = 3;
// And of its outputs, and a ChunkProgram's inputs and outputs: the frames, and their lengths.
inline constexpr size_t kFramesAndLengths = 2;

// Takes chunks of any length, and keeps back what does not yet fill a block. A row whose `last` is
// true gives up the rest, and gets the first states again. The chunks are samples if there is a
// `front_end`, and otherwise frames.
graph::Program StreamingProgram(ChunkProgram layers, const data::FrontEnd* front_end);

}  // namespace cairn::train
