#include "worker/graph/network.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/status.h"
#include "proto/params/parts/model.h"
#include "proto/spec/struct_json.h"
#include "worker/graph/conformer.h"
#include "worker/graph/transformer.h"

namespace cairn::graph {
namespace {

using Start = Weight::Start;

template <typename Layer>
Window WindowOf(const Layer& layer) {
  return {layer.causal ? 1 : layer.chunk_size.value_or(0), layer.left_context};
}

absl::Status CheckWidth(const BlockOptions& options, std::string_view name) {
  if (options.dim % options.WidthStep() == 0) return absl::OkStatus();
  return Invalid(name, " keeps its input's size, which must be ", options.WidthRule(), ", but is ",
                 options.dim, "; put a linear layer before it");
}

// Builds one graph by adding the layers in turn to `x_`, the frames so far. It notes whether they
// are time-major and whether their padding is zero, and changes either only for a layer that needs
// it. Build() takes whole sequences, BuildChunks() the chunks of a stream, and BuildStep() one
// label.
class Stack {
 public:
  Stack(const NetworkShape& shape, Form form)
      : b_(form),
        shape_(shape),
        x_(b_.graph().NewValue()),
        lengths_(b_.graph().NewValue()),
        dim_(shape.input_dim) {
    b_.graph().inputs = {x_, lengths_};
  }

  int64_t subsampling() const { return subsampling_; }
  int64_t dim() const { return dim_; }

  absl::StatusOr<Graph> Build(const std::vector<params::Layer>& layers) {
    const bool embeds =
        !layers.empty() && std::holds_alternative<params::EmbeddingLayer>(layers[0]);
    if (embeds != (shape_.input_classes > 0)) {
      return Invalid(
          "the first layer must be `embedding` if the frames are class indices, and only "
          "then; these are ",
          embeds ? "vectors" : "indices");
    }
    tapped_.resize(b_.form() == Form::kPortable ? 0 : 2 * shape_.taps.size());
    for (; layer_ < std::ssize(layers); ++layer_) {
      b_.SetScope(LayerScope());
      std::visit([&](const auto& layer) { Add(layer); }, layers[layer_]);
      CAIRN_RETURN_IF_ERROR(WithContext(fault_, absl::StrCat("model.layers[", layer_, "]")));
      AddTaps(std::nullopt, [&] { return time_major_ ? b_.Transpose(x_, 0, 1) : x_; });
    }
    for (size_t i = 0; i < tapped_.size(); i += 2) {
      if (tapped_[i].id < 0) return Invalid("the model has no ", shape_.taps[i / 2].Name());
    }
    b_.SetScope("output");
    if (shape_.outputs > 0) Become(b_.Linear("", x_, dim_, shape_.outputs), shape_.outputs);
    x_ = b_.ToFloat(x_);
    SetTimeMajor(false);
    b_.graph().outputs = {x_, lengths_};
    std::ranges::copy(tapped_, std::back_inserter(b_.graph().outputs));
    return std::move(b_.graph());
  }

  // See kLabelStep.
  absl::StatusOr<Graph> BuildStep(const std::vector<params::Layer>& layers) {
    b_.graph().inputs.clear();
    x_ = b_.Reshape(stream_.AddInput("labels", {}, formats::DType::kInt64), {-1, 1, 1});
    positions_ = stream_.AddInput("positions", {}, formats::DType::kInt64);
    lengths_ = b_.Call("aten::ones_like", {*positions_});
    CAIRN_ASSIGN_OR_RETURN(b_.graph(), Build(layers));
    return stream_.Finish({b_.Call("aten::squeeze.dim", {x_, 1})});
  }

  absl::StatusOr<ChunkNetwork> BuildChunks(const std::vector<params::Layer>& layers) {
    b_.graph().inputs.clear();
    x_ = stream_.AddInput("frames", {{.expression = "time"}, {dim_}});
    lengths_ = stream_.AddInput("lengths", {}, formats::DType::kInt64);
    positions_ = stream_.AddInput("position", {}, formats::DType::kInt64);
    stream_.AddNext(b_.Add(*positions_, lengths_));
    takes_chunks_ = true;
    CAIRN_ASSIGN_OR_RETURN(b_.graph(), Build(layers));
    return ChunkNetwork{stream_.Finish({x_, lengths_}), std::lcm(block_, subsampling_), reach_};
  }

 private:
  void StepLstm(const List& weights, int64_t units) {
    const auto state = [&](const char* name) {
      return b_.Call("aten::unsqueeze", {stream_.AddInput(LayerScope() + name, {{units}}), 0});
    };
    Become(b_.Call("cairn::lstm_layer_with_state",
                   {x_, lengths_, weights, /*bidirectional=*/false, state(".c"), state(".h")}),
           units);
    const Value c = b_.graph().NewValue(), h = b_.graph().NewValue();
    b_.graph().nodes.back().results = {x_, c, h};
    for (const Value next : {c, h}) stream_.AddNext(b_.Call("aten::squeeze.dim", {next, 0}));
  }

  void StepTransformer(const BlockOptions& options) {
    std::vector<Value> cache;
    for (int64_t block = 0; block < options.blocks; ++block) {
      for (const char* name : {".keys", ".values"}) {
        cache.push_back(
            stream_.AddInput(absl::StrCat(LayerScope(), ".blocks.", block, name),
                             {{options.heads}, {.expression = "past"}, {options.head_size()}}));
      }
    }
    Become(TransformerStep(b_, options, x_, *positions_, nullptr, cache), dim_);
    for (const Value next : cache) stream_.AddNext(next);
  }

  // The stream as the current layer's frames see it, or null if whole sequences are taken.
  Stream* StreamHere() {
    if (!takes_chunks_) return nullptr;
    stream_.Enter(layer_, lengths_,
                  b_.Call("aten::div.Scalar_mode", {*positions_, subsampling_, "floor"}));
    return &stream_;
  }

  // For a stream, checks that a layer with this window can take chunks, and raises ChunkNetwork's
  // `block` and `reach` to what it needs. `taps` is the size of its convolution's kernel.
  void FitChunksTo(const Window& window, int64_t taps) {
    if (!takes_chunks_) return;
    fault_.Update(CheckStreams(window));
    if (!fault_.ok()) return;
    block_ = std::lcm(block_, window.chunk * subsampling_);
    const int64_t keys = std::min(window.left_context.value_or(0), kMostFixedFrames);
    reach_ = std::max(reach_, std::max(keys, taps) * subsampling_);
  }

  std::string LayerScope() const { return absl::StrCat("layers.", layer_); }

  // Adds the intermediate output layers (see Tap) that follow the current layer, or this block of
  // it.
  void AddTaps(std::optional<int64_t> block, const std::function<Value()>& frames) {
    for (size_t i = 0; i < tapped_.size(); i += 2) {
      const Tap& tap = shape_.taps[i / 2];
      if (tap.layer != layer_ || tap.block != block) continue;
      const Value x = frames();
      b_.SetScope("intermediate." + tap.Name());
      tapped_[i] = b_.ToFloat(b_.Linear("", x, dim_, tap.outputs));
      tapped_[i + 1] = lengths_;
      b_.SetScope(LayerScope());
    }
  }

  AfterBlock TapsOfBlocks() {
    return [this](int64_t block, Value x) {
      AddTaps(block, [&] { return b_.Call("aten::reshape_as", {x, x_}); });
    };
  }

  // Makes a layer's output the current frames. Their padding may then hold anything.
  void Become(Value x, int64_t dim) {
    x_ = x;
    dim_ = dim;
    padded_with_zeros_ = false;
  }

  void SetTimeMajor(bool wanted) {
    if (std::exchange(time_major_, wanted) != wanted) x_ = b_.Transpose(x_, 0, 1);
  }

  // Also makes the frames batch-major, as the mask is.
  Value Padding() {
    SetTimeMajor(false);
    return b_.PaddingMask(lengths_, b_.Size(x_, 1));
  }

  void ClearPadding() {
    if (std::exchange(padded_with_zeros_, true)) return;
    const Value padding = b_.Call("aten::unsqueeze", {Padding(), 2});
    x_ = b_.Call("aten::masked_fill.Scalar", {x_, padding, 0});
  }

  void Subsample(int64_t factor) {
    lengths_ = b_.DivideRoundingUp(lengths_, factor);
    subsampling_ *= factor;
  }

  void Add(const params::NormalizeLayer&) {
    const Value mean = b_.AddWeight("mean", {dim_}, Start::kFeatureMean, 0, false);
    const Value scale = b_.AddWeight("scale", {dim_}, Start::kFeatureInverseDeviation, 0, false);
    Become(b_.Call("aten::mul.Tensor", {b_.Call("aten::sub.Tensor", {x_, mean}), scale}), dim_);
  }

  void Add(const params::EmbeddingLayer& layer) {
    const int64_t units = layer.units;
    const Value table = b_.AddWeight("weight", {shape_.input_classes, units}, Start::kNormal, 1);
    const Value indices =
        b_.Call("aten::to.dtype", {b_.Call("aten::squeeze.dim", {x_, 2}), formats::DType::kInt64});
    Become(b_.Call("aten::embedding", {table, indices}), units);
  }

  void Add(const params::StackLayer& layer) {
    const int64_t frames = layer.frames;
    ClearPadding();
    SetTimeMajor(false);
    // Padding by a whole group less one, then dropping the remainder, rounds up.
    const Value padded = b_.Call("aten::constant_pad_nd", {x_, List{0, 0, 0, frames - 1}});
    const Value groups = b_.Transpose(b_.Call("aten::unfold", {padded, 1, frames, frames}), 2, 3);
    x_ = b_.Call("aten::flatten.using_ints", {groups, 2});
    dim_ *= frames;
    Subsample(frames);
  }

  void Add(const params::LinearLayer& layer) {
    Become(b_.Linear("", x_, dim_, layer.units), layer.units);
    if (layer.activation != params::LinearLayer::Activation::kNone)
      x_ = b_.Call(absl::StrCat("aten::", NameOf(layer.activation)), {x_});
  }

  void Add(const params::DropoutLayer& layer) { x_ = b_.Dropout(x_, layer.rate); }

  void Add(const params::LayerNormLayer&) { Become(b_.LayerNorm("", x_, dim_), dim_); }

  void Add(const params::BatchNormLayer&) {
    const Value padding = Padding();
    Become(b_.BatchNorm("", x_, dim_, padding), dim_);
  }

  void Add(const params::LstmLayer& layer) {
    if (takes_chunks_ && layer.bidirectional) {
      fault_ = Invalid("this LSTM also reads backwards; train it with `bidirectional: false`");
      return;
    }
    const List weights = b_.LstmWeights(dim_, layer.units, layer.bidirectional);
    SetTimeMajor(true);
    if (positions_) return StepLstm(weights, layer.units);
    Become(b_.Call("cairn::lstm_layer", {b_.ToFloat(x_), lengths_, weights, layer.bidirectional}),
           layer.bidirectional ? 2 * layer.units : layer.units);
    padded_with_zeros_ = true;
  }

  // Pads the time of an image [batch, channels, time, width] by one: at the front with the stream's
  // previous frame, and at the end with zeros, which only an utterance's last frame reads.
  Value WithFrameBefore(const std::string& name, Value image, int64_t channels, int64_t width) {
    Value x = b_.Call("aten::flatten.using_ints", {b_.Transpose(image, 1, 2), 2});
    x = StreamHere()->Behind(name, x, channels * width, 1);
    x = b_.Call("aten::constant_pad_nd", {x, List{0, 0, 0, 1}});
    return b_.Transpose(b_.Call("aten::unflatten.int", {x, 2, List{channels, width}}), 1, 2);
  }

  // Convolutions of 3 by 3 over time and features, each of which halves both.
  void Add(const params::ConvSubsamplingLayer& layer) {
    const int64_t channels = layer.channels, units = layer.units;
    SetTimeMajor(false);
    Value image = b_.Call("aten::unsqueeze", {x_, 1});
    int64_t width = dim_;
    for (int i = 0; i < layer.convolutions; ++i) {
      const int64_t inputs = i == 0 ? 1 : channels;
      const double bound = 1 / std::sqrt(9 * inputs);
      const std::string name = absl::StrCat("convolutions.", i, ".");
      const Value weight =
          b_.AddWeight(name + "weight", {channels, inputs, 3, 3}, Start::kUniform, bound);
      const Value bias = b_.AddWeight(name + "bias", {channels}, Start::kUniform, bound);
      const Value by_frame = b_.PaddingMask(lengths_, b_.Size(image, 2));
      const Value padding = b_.Reshape(by_frame, {b_.Size(image, 0), 1, -1, 1});
      if (b_.form() == Form::kPortable) {
        image = b_.Call("aten::masked_fill.Scalar", {image, padding, 0});
        if (takes_chunks_) image = WithFrameBefore(name + "frames", image, inputs, width);
        image = b_.Call("aten::conv2d", {image, weight, bias, /*stride=*/List{2, 2},
                                         /*padding=*/List{takes_chunks_ ? 0 : 1, 1}});
        image = b_.Call("aten::relu", {image});
      } else {
        image = b_.Call("fused::halving_convolution", {image, lengths_, padding, weight, bias});
      }
      width = (width + 1) / 2;
      Subsample(2);
    }
    const Value frames = b_.Call("aten::flatten.using_ints", {b_.Transpose(image, 1, 2), 2});
    Become(b_.Linear("project.", frames, channels * width, units), units);
  }

  void Add(const params::ConformerLayer& layer) {
    const ConformerOptions options{BlockOptionsOf(layer, dim_, WindowOf(layer)), layer.kernel_size,
                                   layer.conv_norm == params::ConformerLayer::ConvNorm::kBatch};
    fault_ = CheckWidth(options, "a Conformer");
    if (layer.kernel_size % 2 == 0) fault_.Update(Invalid("kernel_size must be odd"));
    FitChunksTo(options.window, layer.kernel_size);
    if (!fault_.ok()) return;
    const Value padding = Padding();
    // The residual path stays exact under autocast.
    Become(Conformer(b_, options, b_.ToFloat(x_), lengths_, padding, TapsOfBlocks(), StreamHere()),
           dim_);
  }

  void Add(const params::TransformerLayer& layer) {
    const BlockOptions options = BlockOptionsOf(layer, dim_, WindowOf(layer));
    fault_ = CheckWidth(options, "a Transformer");
    FitChunksTo(options.window, /*taps=*/0);
    if (!fault_.ok()) return;
    SetTimeMajor(false);
    if (takes_chunks_)
      return Become(TransformerChunk(b_, options, x_, lengths_, *StreamHere()), dim_);
    if (positions_) return StepTransformer(options);
    Become(Transformer(b_, options, b_.ToFloat(x_), lengths_, nullptr, TapsOfBlocks()), dim_);
  }

  Builder b_;
  NetworkShape shape_;
  Value x_;
  Value lengths_;
  int64_t dim_;
  int64_t layer_ = 0;
  absl::Status fault_;              // Of that layer.
  std::vector<Value> tapped_;       // Each tap's logits and lengths.
  std::optional<Value> positions_;  // Only in a step or a chunk.
  Stream stream_{b_};
  bool takes_chunks_ = false;
  int64_t block_ = 1;  // These two are as in ChunkNetwork.
  int64_t reach_ = 0;
  int64_t subsampling_ = 1;
  bool time_major_ = false;
  bool padded_with_zeros_ = true;
};

}  // namespace

std::string Tap::Name() const {
  return absl::StrCat("layer", layer, block ? absl::StrCat("_block", *block) : "");
}

absl::StatusOr<Network> BuildNetwork(const nlohmann::json& stored, const NetworkShape& shape) {
  CAIRN_ASSIGN_OR_RETURN(const auto layers, params::FromJson<std::vector<params::Layer>>(stored));
  Network network;
  Stack stack(shape, Form::kTraining);
  CAIRN_ASSIGN_OR_RETURN(network.training, stack.Build(layers));
  CAIRN_ASSIGN_OR_RETURN(network.inference, Stack(shape, Form::kInference).Build(layers));
  CAIRN_ASSIGN_OR_RETURN(network.portable, Stack(shape, Form::kPortable).Build(layers));
  network.subsampling = stack.subsampling();
  network.output_dim = stack.dim();
  return network;
}

absl::StatusOr<ChunkNetwork> BuildChunkNetwork(const nlohmann::json& stored,
                                               const NetworkShape& shape) {
  CAIRN_ASSIGN_OR_RETURN(const auto layers, params::FromJson<std::vector<params::Layer>>(stored));
  return Stack(shape, Form::kPortable).BuildChunks(layers);
}

absl::Status AddLabelStep(const nlohmann::json& stored, int64_t classes, Network& network) {
  CAIRN_ASSIGN_OR_RETURN(const auto layers, params::FromJson<std::vector<params::Layer>>(stored));
  for (const params::Layer& layer : layers) {
    if (std::holds_alternative<params::ConformerLayer>(layer)) return absl::OkStatus();
  }
  const NetworkShape shape{.input_dim = 1, .input_classes = classes, .outputs = classes};
  Function& step = network.functions[kLabelStep];
  CAIRN_ASSIGN_OR_RETURN(step.inference, Stack(shape, Form::kInference).BuildStep(layers));
  CAIRN_ASSIGN_OR_RETURN(step.portable, Stack(shape, Form::kPortable).BuildStep(layers));
  step.training = step.inference;
  return absl::OkStatus();
}

}  // namespace cairn::graph
