// The graph of streaming.onnx.
#pragma once

#include "worker/toolkit/train/model/description.h"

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

// How many inputs of StreamingProgram come before the states: the chunk, its lengths, and `last`.
inline constexpr size_t kChunkInputs = 3;
// The frames and their lengths come before the states among its outputs, and among both the inputs
// and the outputs of a ChunkProgram.
inline constexpr size_t kFramesAndLengths = 2;

// Takes chunks of any length, and keeps back what does not yet fill a block. A row whose `last` is
// true also gets the outputs for that rest, and its states start afresh. The chunks are samples if
// there is a `front_end`, and otherwise frames.
graph::Program StreamingProgram(ChunkProgram layers, const data::FrontEnd* front_end);

}  // namespace cairn::train
