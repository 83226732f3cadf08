#include "worker/graph/network.h"

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "base/status.h"
#include "worker/graph/builder.h"

namespace cairn::graph {
namespace {

using Json = nlohmann::json;
using Start = Weight::Start;

// Adds layers one after another. It transposes and clears the padding only for a layer that needs
// it.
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

  absl::StatusOr<Graph> Build(const Json& layers) {
    const bool embeds = !layers.empty() && layers[0].at("type") == "embedding";
    if (embeds != (shape_.input_classes > 0)) {
      return Invalid(
          "the first layer must be `embedding` if the frames are class indices, and only "
          "then; these are ",
          embeds ? "vectors" : "indices");
    }
    for (size_t i = 0; i < layers.size(); ++i) {
      b_.SetScope(absl::StrCat("layers.", i));
      CAIRN_RETURN_IF_ERROR(
          WithContext(AddLayer(layers[i]), absl::StrCat("model.layers[", i, "]")));
    }
    b_.SetScope("output");
    if (shape_.outputs > 0) Become(b_.Linear("", x_, dim_, shape_.outputs), shape_.outputs);
    x_ = b_.ToFloat(x_);
    SetTimeMajor(false);
    b_.graph().outputs = {x_, lengths_};
    return std::move(b_.graph());
  }

 private:
  absl::Status AddLayer(const Json& layer) {
    const std::string type = layer.at("type");
    if (type == "conformer") return AddConformer(layer);
    static const std::map<std::string_view, void (Stack::*)(const Json&)> layers = {
        {"batch_norm", &Stack::BatchNorm},
        {"conv_subsampling", &Stack::ConvSubsampling},
        {"dropout", &Stack::Dropout},
        {"embedding", &Stack::Embedding},
        {"layer_norm", &Stack::LayerNorm},
        {"linear", &Stack::Linear},
        {"lstm", &Stack::Lstm},
        {"normalize", &Stack::Normalize},
        {"stack", &Stack::StackFrames},
    };
    const auto found = layers.find(type);
    if (found == layers.end()) return Invalid("this version of cairn has no layer '", type, "'");
    (this->*found->second)(layer);
    return absl::OkStatus();
  }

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

  void Normalize(const Json&) {
    const Value mean = b_.AddWeight("mean", {dim_}, Start::kFeatureMean, 0, false);
    const Value scale = b_.AddWeight("scale", {dim_}, Start::kFeatureInverseDeviation, 0, false);
    Become(b_.Call("aten::mul.Tensor", {b_.Call("aten::sub.Tensor", {x_, mean}), scale}), dim_);
  }

  void Embedding(const Json& layer) {
    const int64_t units = layer.at("units");
    const Value table = b_.AddWeight("weight", {shape_.input_classes, units}, Start::kNormal, 1);
    const Value indices =
        b_.Call("aten::to.dtype", {b_.Call("aten::squeeze.dim", {x_, 2}), formats::DType::kInt64});
    Become(b_.Call("aten::embedding", {table, indices}), units);
  }

  void StackFrames(const Json& layer) {
    const int64_t frames = layer.at("frames");
    ClearPadding();
    SetTimeMajor(false);
    // Padding by a whole group less one, then dropping the remainder, rounds up.
    const Value padded = b_.Call("aten::constant_pad_nd", {x_, List{0, 0, 0, frames - 1}});
    const Value groups = b_.Transpose(b_.Call("aten::unfold", {padded, 1, frames, frames}), 2, 3);
    x_ = b_.Call("aten::flatten.using_ints", {groups, 2});
    dim_ *= frames;
    Subsample(frames);
  }

  void Linear(const Json& layer) {
    const int64_t units = layer.at("units");
    const std::string activation = layer.at("activation");
    Become(b_.Linear("", x_, dim_, units), units);
    if (activation != "none") x_ = b_.Call("aten::" + activation, {x_});
  }

  void Dropout(const Json& layer) { x_ = b_.Dropout(x_, layer.at("rate")); }

  void LayerNorm(const Json&) { Become(b_.LayerNorm("", x_, dim_), dim_); }

  void BatchNorm(const Json&) {
    const Value padding = Padding();
    Become(b_.BatchNorm("", x_, dim_, padding), dim_);
  }

  void Lstm(const Json& layer) {
    const int64_t units = layer.at("units");
    const bool bidirectional = layer.at("bidirectional");
    List weights;
    for (int direction = 0; direction <= bidirectional; ++direction) {
      const auto add = [&](const std::string& name, std::vector<int64_t> shape) {
        weights.emplace_back(b_.AddWeight(name + (direction == 0 ? "_l0" : "_l0_reverse"),
                                          std::move(shape), Start::kUniform, 1 / std::sqrt(units)));
      };
      add("weight_ih", {4 * units, dim_});
      add("weight_hh", {4 * units, units});
      add("bias_ih", {4 * units});
      add("bias_hh", {4 * units});
    }
    SetTimeMajor(true);
    Become(b_.Call("cairn::lstm_layer", {b_.ToFloat(x_), lengths_, weights, bidirectional}),
           bidirectional ? 2 * units : units);
    padded_with_zeros_ = true;
  }

  // Convolutions of 3 by 3 over time and features, each of which halves both.
  void ConvSubsampling(const Json& layer) {
    const int64_t channels = layer.at("channels"), units = layer.at("units");
    SetTimeMajor(false);
    Value image = b_.Call("aten::unsqueeze", {x_, 1});
    int64_t width = dim_;
    for (int i = 0; i < layer.at("convolutions"); ++i) {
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
        image = b_.Call("aten::conv2d",
                        {image, weight, bias, /*stride=*/List{2, 2}, /*padding=*/List{1, 1}});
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

  absl::Status AddConformer(const Json& layer) {
    const ConformerOptions options{.blocks = layer.at("blocks"),
                                   .dim = dim_,
                                   .heads = layer.at("heads"),
                                   .feed_forward_dim = dim_ * layer.at("expansion").get<int64_t>(),
                                   .kernel_size = layer.at("kernel_size"),
                                   .dropout = layer.at("dropout"),
                                   .attention_dropout = layer.at("attention_dropout"),
                                   .batch_norm = layer.at("conv_norm") == "batch"};
    if (dim_ % options.heads != 0 || dim_ % 2 != 0) {
      return Invalid("a Conformer keeps its input's size, which must be even and divisible by its ",
                     options.heads, " heads, but is ", dim_, "; put a linear layer before it");
    }
    if (options.kernel_size % 2 == 0) return Invalid("kernel_size must be odd");
    const Value padding = Padding();
    // The residual path stays exact under autocast.
    Become(Conformer(b_, options, b_.ToFloat(x_), lengths_, padding), dim_);
    return absl::OkStatus();
  }

  Builder b_;
  NetworkShape shape_;
  Value x_;
  Value lengths_;
  int64_t dim_;
  int64_t subsampling_ = 1;
  bool time_major_ = false;
  bool padded_with_zeros_ = true;
};

}  // namespace

absl::StatusOr<Network> BuildNetwork(const Json& layers, const NetworkShape& shape) {
  Network network;
  Stack stack(shape, Form::kTraining);
  CAIRN_ASSIGN_OR_RETURN(network.training, stack.Build(layers));
  CAIRN_ASSIGN_OR_RETURN(network.inference, Stack(shape, Form::kInference).Build(layers));
  CAIRN_ASSIGN_OR_RETURN(network.portable, Stack(shape, Form::kPortable).Build(layers));
  network.subsampling = stack.subsampling();
  network.output_dim = stack.dim();
  return network;
}

}  // namespace cairn::graph
