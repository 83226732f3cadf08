#include "worker/toolkit/train/export/streaming_graph.h"

#include "base/status.h"
#include "worker/graph/stream.h"
#include "worker/toolkit/data/features/front_end.h"
#include "worker/toolkit/train/export/wrapper.h"
#include "worker/toolkit/train/input/front_end_graph.h"

namespace cairn::train {
namespace {

// An item is a sample or a frame, whichever the chunks hold. Frame t is made of the `width_` items
// from `start_ + t * hop_` on.
class StreamingBuilder {
 public:
  using Value = graph::Value;
  using List = graph::List;
  using DType = formats::DType;

  StreamingBuilder(ChunkProgram layers, const data::FrontEnd* front_end)
      : b_(std::move(layers.program)),
        takes_samples_(front_end != nullptr),
        log_mel_(takes_samples_ ? front_end->log_mel() : nullptr),
        block_(layers.block),
        item_dim_(takes_samples_ ? 1 : b_.inner_inputs()[0].shape[2].fixed),
        hop_(log_mel_ ? log_mel_->tables().hop : 1),
        width_(log_mel_ ? std::ssize(log_mel_->tables().window) : 1),
        start_(log_mel_ ? log_mel_->tables().first_sample() : 0),
        kept_(block_ * hop_ + width_ - 1) {}

  graph::Program Build() && {
    b_.SetScope("stream");
    AddInputs();
    const Value position = states_[0];
    const Value counts = b_.Call("aten::sub.Tensor", {FramesReady(), position});
    std::vector<Value> arguments = {NewFrames(position, counts), counts};
    arguments.insert(arguments.end(), states_.begin(), states_.end());
    std::vector<Value> outputs = b_.CallInner(arguments);
    // The output is cut to its longest row, so that those of a single stream can simply be joined.
    outputs[0] = b_.Call("aten::narrow", {outputs[0], 1, 0, graph::Largest(b_, outputs[1])});
    const Value places = b_.Add(Column(lengths_), b_.Range(0, kept_, 1, DType::kInt64));
    outputs.insert(outputs.end(), {total_, graph::FramesAt(b_, items_, places, item_dim_)});
    for (size_t i = kFramesAndLengths; i < outputs.size(); ++i) {
      const Value state = b_.graph().inputs[i - kFramesAndLengths + kChunkInputs];
      List by_row(b_.graph().infos[state.id].shape.size(), 1);
      by_row[0] = -1;
      outputs[i] = b_.Call("aten::masked_fill.Scalar", {outputs[i], b_.Reshape(last_, by_row), 0});
    }
    return std::move(b_).Finish(std::move(outputs));
  }

 private:
  Value Column(Value x) { return b_.Call("aten::unsqueeze", {x, 1}); }
  Value Plus(Value x, int64_t more) { return b_.Call("aten::add.Scalar", {x, more}); }
  Value Times(Value x, int64_t factor) { return b_.Call("aten::mul.Scalar", {x, factor}); }
  Value Over(Value x, int64_t by) { return b_.Call("aten::div.Scalar_mode", {x, by, "floor"}); }
  Value AtLeast(Value x, int64_t least) { return b_.Call("aten::clamp_min", {x, least}); }

  void AddInputs() {
    const graph::Size batch{.expression = "batch"};
    std::vector<graph::Size> shape = {batch, {.expression = "chunk"}, {item_dim_}};
    if (takes_samples_) shape.pop_back();
    Value chunk =
        b_.AddInput(Port(takes_samples_ ? "samples" : "features", DType::kFloat32, shape));
    lengths_ = b_.AddInput(Port("lengths", DType::kInt64, {batch}));
    last_ = b_.AddInput(Port("last", DType::kBool, {batch}));
    for (const graph::ValueInfo& state : std::span(b_.inner_inputs()).subspan(kFramesAndLengths))
      states_.push_back(b_.AddInput(state));
    received_ = b_.AddInput(Port("received", DType::kInt64, {batch}));
    const Value buffer =
        b_.AddInput(Port("buffer", DType::kFloat32, {batch, {kept_}, {item_dim_}}));
    const Value fit =
        b_.Call("aten::logical_and", {b_.Call("aten::ge.Scalar", {lengths_, 0}),
                                      b_.Call("aten::le.Scalar", {lengths_, b_.Size(chunk, 1)})});
    b_.graph().nodes.push_back(
        {"aten::_assert_async.msg", {b_.Call("aten::all", {fit}), "lengths within the chunk"}});
    if (takes_samples_) chunk = b_.Call("aten::unsqueeze", {chunk, 2});
    items_ = b_.Call("aten::cat", {List{buffer, chunk}, 1});
    total_ = b_.Add(received_, lengths_);
  }

  // How many frames of each row the layers have had after this call.
  Value FramesReady() {
    const Value whole = AtLeast(Over(Plus(total_, hop_ - start_ - width_), hop_), 0);
    Value all = total_;
    if (log_mel_ != nullptr) all = LogMelLengths(b_, *log_mel_, total_);
    return b_.Call("aten::where.self", {last_, all, Times(Over(whole, block_), block_)});
  }

  // `counts` frames from `position` on, padded with zeros.
  Value NewFrames(Value position, Value counts) {
    // Some of ONNX Runtime's kernels cannot do without any frame.
    const Value time = graph::Largest(b_, AtLeast(counts, 1));
    const Value end =
        b_.Call("size::add", {b_.Call("size::mul", {time, hop_}), start_ + width_ - hop_});
    Value places = b_.Add(Column(Times(position, hop_)), b_.Range(start_, end, 1, DType::kInt64));
    if (log_mel_ != nullptr && log_mel_->tables().is_kaldi)
      places = MirroredPlaces(b_, places, total_);
    const Value is_beyond = b_.Call("aten::ge.Tensor", {places, Column(total_)});
    // What lies outside the items is read only for frames that are padding.
    places = b_.Call("aten::minimum", {places, Column(Plus(total_, -1))});
    places = AtLeast(b_.Call("aten::sub.Tensor", {places, Column(Plus(received_, -kept_))}), 0);
    Value x = graph::FramesAt(b_, items_, places, item_dim_);
    if (log_mel_ != nullptr) {
      x = b_.Call("aten::masked_fill.Scalar", {b_.Call("aten::squeeze.dim", {x, 2}), is_beyond, 0});
      x = b_.Call("aten::to.dtype", {x, DType::kFloat64});
      x = b_.ToFloat(LogMelFrames(b_, b_.weights(), *log_mel_, x));
    }
    const Value padding = b_.Call("aten::unsqueeze", {b_.PaddingMask(counts, time), 2});
    return b_.Call("aten::masked_fill.Scalar", {x, padding, 0});
  }

  Wrapper b_;
  const bool takes_samples_;
  const data::LogMel* const log_mel_;
  const int64_t block_;
  const int64_t item_dim_;
  const int64_t hop_;
  const int64_t width_;
  const int64_t start_;
  const int64_t kept_;  // The latest items, which suffice for every frame that is still to come.
  Value lengths_;
  Value last_;
  Value received_;             // Items before this chunk.
  Value total_;                // Items up to the end of this chunk.
  Value items_;                // The kept ones, and then the chunk.
  std::vector<Value> states_;  // The layers'.
};

}  // namespace

absl::StatusOr<ChunkProgram> ChunkProgramOf(const Description& description,
                                            const formats::TensorFile& checkpoint) {
  if (description.is_users_module()) {
    return Invalid(
        "it is only for built-in layers, and this model is a module of yours; export that with its "
        "caches by cairn.export.to_streaming_onnx");
  }
  const data::InputType& input = description.input;
  if (input.settings.is_object() && input.settings.value("normalize", Json("none")) != "none") {
    return Invalid(
        "this model's ", input.front_end.empty() ? "`features` are" : "`front_end` is",
        " normalised over each whole utterance; train it with `normalize: none` there, and with "
        "the layer `normalize`");
  }
  const bool has_output = description.loss_layout().adds_output_layer;
  CAIRN_ASSIGN_OR_RETURN(
      graph::ChunkNetwork network,
      graph::BuildChunkNetwork(
          description.model.at("layers"),
          {input.dim, input.classes, has_output ? std::ssize(description.OutputNames()) : 0}));
  ChunkProgram chunks{{std::move(network.graph)}, network.block, network.reach};
  CAIRN_RETURN_IF_ERROR(graph::LoadWeights(checkpoint, chunks.program));
  return chunks;
}

graph::Program StreamingProgram(ChunkProgram layers, const data::FrontEnd* front_end) {
  return StreamingBuilder(std::move(layers), front_end).Build();
}

}  // namespace cairn::train
