// The graph of a stack of built-in layers.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "absl/status/statusor.h"
#include "worker/graph/program.h"

namespace cairn::graph {

// A further output layer, after a layer or one of its blocks.
struct Tap {
  int64_t layer = 0;
  std::optional<int64_t> block;
  int64_t outputs = 0;

  std::string Name() const;  // As in "layer2_block5". Its weights are named "intermediate.NAME.".
};

struct NetworkShape {
  int64_t input_dim = 0;
  int64_t input_classes = 0;  // If positive, a frame's one value is an index below this.
  int64_t outputs = 0;        // With 0 there is no output layer.
  // Each adds its logits and their lengths to the outputs, except in the portable graph.
  std::vector<Tap> taps;
};

// A further part of a model, such as a decoder. Its three forms have the same weights in the same
// order. Weights of one name are one weight, in whichever functions they appear.
struct Function {
  Graph training;
  Graph inference;
  Graph portable;
};

struct Network {
  // Inputs: frames [batch, time, input_dim] padded with zeros, and their int64 lengths [batch].
  // Outputs: logits [batch, time / subsampling, outputs] and their lengths, both rounded up.
  // Further outputs may follow. Padding never changes a result. Both graphs have the same weights
  // in the same order.
  Graph training;
  Graph inference;
  int64_t subsampling = 1;  // 0 if a captured module's lengths follow no such rule.
  // For a captured module: each weight's first value, or null if only a checkpoint has one.
  std::vector<Bytes> captured_weights;
  Graph portable;          // For built-in layers: `inference` in operators that can be exported.
  int64_t output_dim = 0;  // The last axis of the first output, for built-in layers.
  std::map<std::string, Function> functions;
};

// `stored` is the `train` kind's model.layers, as checkpoints have it.
absl::StatusOr<Network> BuildNetwork(const nlohmann::json& stored, const NetworkShape& shape);

// The portable graph for a chunk of several streams: (frames, lengths, states...) gives logits,
// their lengths and the next states. Its `infos` describe the inputs. States start as zeros, and
// the first counts the frames so far. An axis of a state that varies, besides the batch, starts at
// 0.
struct ChunkNetwork {
  Graph graph;
  int64_t block;  // Each length must be a multiple of this, until the utterance ends.
  int64_t reach;  // The most input frames that any one state of a fixed size remembers.
};
// If a layer looks ahead without bound, the error names it.
absl::StatusOr<ChunkNetwork> BuildChunkNetwork(const nlohmann::json& stored,
                                               const NetworkShape& shape);

// A language model's function for one label at a time: (latest labels [batch], how many came
// before each [batch], states...) gives logits [batch, classes] and the next states. Its graphs'
// `infos` describe the inputs. States start as zeros, with a size of 0 on the axis "past". Rows
// whose pasts differ in length are padded at the front of that axis.
inline constexpr char kLabelStep[] = "label_step";
// Adds that function, unless there is a Conformer among the layers. No layer may see later labels.
absl::Status AddLabelStep(const nlohmann::json& stored, int64_t classes, Network& network);

}  // namespace cairn::graph
