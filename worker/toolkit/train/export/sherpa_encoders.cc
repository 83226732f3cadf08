#include "worker/toolkit/train/export/sherpa_encoders.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include "base/status.h"
#include "proto/params/export/onnx_export.h"
#include "worker/graph/stream.h"
#include "worker/toolkit/train/export/check.h"
#include "worker/toolkit/train/export/files.h"
#include "worker/toolkit/train/export/streaming_graph.h"
#include "worker/toolkit/train/export/wrapper.h"
#include "worker/toolkit/train/inference/transducer_recognition.h"

namespace cairn::train {
namespace {

constexpr char kOfflineEncoder[] = "encoder";
constexpr char kOnlineEncoder[] = "streaming_encoder";
constexpr float kSherpaPadding = -23.025851F;  // sherpa-onnx pads its batches with this.
constexpr int64_t kUsualChunkFrames = 16;

// The values in one row of a state; 0 if that varies.
int64_t RowSize(const graph::ValueInfo& state) {
  int64_t size = 1;
  for (const graph::Size& it : std::span(state.shape).subspan(1))
    size *= std::max<int64_t>(it.fixed, 0);
  return size;
}

class SherpaEncoders {
 public:
  using Value = graph::Value;
  using List = graph::List;
  using DType = formats::DType;

  SherpaEncoders(const ExportInputs& inputs, int64_t copies)
      : in_(inputs),
        description_(inputs.model.description()),
        is_ctc_(description_.loss_layout().adds_output_layer),
        copies_(copies),
        frames_type_{.dim = description_.input.dim} {}

  absl::Status WriteOffline() {
    Wrapper b(in_.main);
    const Value frames = b.AddInput(b.inner_inputs()[0]), lengths = b.AddInput(b.inner_inputs()[1]);
    // Our models count on zeros as padding.
    const Value padding = b.Call("aten::unsqueeze", {b.PaddingMask(lengths, b.Size(frames, 1)), 2});
    const std::vector<Value> own =
        b.CallInner(std::array{b.Call("aten::masked_fill.Scalar", {frames, padding, 0}), lengths});
    const std::vector<Value> outputs = {ForSearch(b, own[0]),
                                        b.Call("aten::mul.Scalar", {own[1], copies_})};
    CAIRN_RETURN_IF_ERROR(
        in_.files.Write(kOfflineEncoder, std::move(b).Finish(outputs),
                        {.input_names = {"features", "lengths"},
                         .output_names = {OutputName(), absl::StrCat(OutputName(), "_lengths")},
                         .input_axes = {{{0, "batch"}, {1, "time"}}, {{0, "batch"}}},
                         .output_axes = {{{0, "batch"}, {1, "encoded_time"}}, {{0, "batch"}}},
                         // sherpa-onnx has these names for any model with such inputs and outputs,
                         // whatever its layers.
                         .metadata = {{"model_type", is_ctc_ ? "zipformer2_ctc" : "conformer"}}}));
    return CheckOffline();
  }

  // sherpa-onnx knows no states but those of certain architectures, whose sizes it reads from the
  // metadata. So this poses as a Zipformer of one layer, whose cache of keys holds all our states.
  absl::StatusOr<Json> WriteOnline() {
    CAIRN_ASSIGN_OR_RETURN(const int64_t time, ChunkFrames());
    Wrapper b(in_.chunks->program);
    // The first state is the position, which a Zipformer has too.
    const std::vector<graph::ValueInfo> states(b.inner_inputs().begin() + kFramesAndLengths + 1,
                                               b.inner_inputs().end());
    int64_t packed_size = 1;  // A spare value, so that there is one even without any states.
    for (const graph::ValueInfo& state : states) {
      packed_size += RowSize(state);
      if (RowSize(state) > 0) continue;
      return Invalid("it streams only with states of a fixed size, but '", state.name,
                     "' grows; train that layer with a `left_context` of at most ",
                     graph::kMostFixedFrames);
    }
    const std::vector<graph::ValueInfo> ports = ZipformerStates(packed_size);
    const Value frames =
        b.AddInput(Port("features", DType::kFloat32, {batch_, {time}, {frames_type_.dim}}));
    std::vector<Value> outputs = {frames};
    exporter::Options options{.output_names = {OutputName()}, .output_axes = {{{0, "batch"}}}};
    for (const graph::ValueInfo& port : ports) {
      outputs.push_back(b.AddInput(port));
      options.output_names.push_back("next_" + port.name);
    }
    Value &packed = outputs[1], &position = outputs.back();
    std::vector<Value> arguments = {frames, b.Call("aten::full_like", {position, time}), position};
    const Value rows = b.Call("aten::squeeze.dim", {packed, 0});
    for (int64_t offset = 1; const graph::ValueInfo& state : states) {
      List shape;
      for (const graph::Size& size : state.shape) shape.emplace_back(size.fixed);
      arguments.push_back(
          b.Reshape(b.Call("aten::narrow", {rows, 1, offset, RowSize(state)}), shape));
      offset += RowSize(state);
    }
    const std::vector<Value> own = b.CallInner(arguments);
    List parts = {b.Call("aten::narrow", {rows, 1, 0, 1})};
    for (const Value next : std::span(own).subspan(kFramesAndLengths + 1))
      parts.emplace_back(b.Call("aten::flatten.using_ints", {next, 1}));
    packed = b.Call("aten::unsqueeze", {b.Call("aten::cat", {parts, 1}), 0});
    position = own[kFramesAndLengths];
    outputs[0] = ForSearch(b, own[0]);
    options.metadata = ZipformerMetadata(packed_size, time);
    CAIRN_RETURN_IF_ERROR(in_.files.Write(kOnlineEncoder, std::move(b).Finish(outputs), options));
    CAIRN_RETURN_IF_ERROR(CheckOnline(ports, time));
    return Json{{"sherpa_onnx_chunk_frames", time}};
  }

 private:
  const char* OutputName() const { return is_ctc_ ? "log_probs" : "encoded"; }

  // From what the model gives to what sherpa-onnx searches.
  Value ForSearch(Wrapper& b, Value x) const {
    if (!is_ctc_) {
      x = b.Call("aten::repeat", {b.Call("aten::unsqueeze", {x, 2}), List{1, 1, copies_, 1}});
      return b.Call("aten::flatten.using_ints", {x, 1, 2});
    }
    x = b.Call("aten::log_softmax.int", {x, 2});
    const int64_t blank = description_.blank(), count = std::ssize(description_.OutputNames());
    List parts;
    for (const auto& [start, end] : {std::pair{blank, blank + 1}, {0, blank}, {blank + 1, count}}) {
      if (start < end) parts.emplace_back(b.Call("aten::slice.Tensor", {x, 2, start, end}));
    }
    return b.Call("aten::cat", {parts, 2});
  }

  // What ForSearch should give, computed from the checkpoint.
  ModelOutput Expected(const DeviceBatch& placed) const {
    const DeviceOutput own = in_.model.Forward(placed.tensors, placed, {});
    return OutputOf(
        is_ctc_ ? own.logits.log_softmax(2).index_select(2, ExportedNumbers(description_).argsort())
                : own.logits.repeat_interleave(copies_, 1),
        own.lengths.mul(copies_));
  }

  static ModelOutput OutputOf(const at::Tensor& frames, const at::Tensor& lengths) {
    const auto* first = lengths.const_data_ptr<int64_t>();
    return {frames, {first, first + lengths.numel()}};
  }

  absl::Status CheckOffline() {
    for (const auto& [sequences, frames] : kCheckedSizes) {
      const data::Batch batch = MakeBatch(frames_type_, sequences, frames);
      const DeviceBatch placed = OnDevice(batch, {at::kCPU, frames_type_.dim});
      ModelOutput expected;
      try {
        expected = Expected(placed);
      } catch (const std::exception&) {
        continue;  // A user's module need not take every size.
      }
      const at::Tensor lengths = at::tensor(batch.lengths);
      const at::Tensor is_padding = at::arange(frames).ge(lengths.unsqueeze(1)).unsqueeze(2);
      const Tensors got =
          in_.files.Run(kOfflineEncoder,
                        {placed.tensors.frames.masked_fill(is_padding, kSherpaPadding), lengths});
      CAIRN_RETURN_IF_ERROR(in_.files.Compare(kOfflineEncoder, expected, OutputOf(got[0], got[1])));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<int64_t> ChunkFrames() const {
    const int64_t block = in_.chunks->block;
    const int64_t wanted = in_.params.sherpa_onnx->chunk_frames.value_or(
        (kUsualChunkFrames + block - 1) / block * block);
    if (wanted % block == 0) return wanted;
    return Invalid("chunk_frames must be a multiple of ", block,
                   ", since this model's layers work on so many frames together");
  }

  // The states that sherpa-onnx expects after reading ZipformerMetadata. The model uses the first
  // and the last, and gives the others back as they came.
  std::vector<graph::ValueInfo> ZipformerStates(int64_t packed_size) const {
    const auto unused = [](int number, std::vector<graph::Size> shape) {
      return Port(absl::StrCat("unused_", number), DType::kFloat32, std::move(shape));
    };
    return {Port("states", DType::kFloat32, {{1}, batch_, {packed_size}}),
            unused(0, {{1}, batch_, {1}, {3}}),
            unused(1, {{1}, batch_, {1}}),
            unused(2, {{1}, batch_, {1}}),
            unused(3, {batch_, {4}, {1}}),
            unused(4, {batch_, {4}, {1}}),
            unused(5, {batch_, {128}, {3}, {.expression = "unused"}}),
            Port("position", DType::kInt64, {batch_})};
  }

  std::map<std::string, std::string> ZipformerMetadata(int64_t packed_size, int64_t time) const {
    return {{"model_type", "zipformer2"},
            {"T", absl::StrCat(time)},
            {"decode_chunk_len", absl::StrCat(time)},
            {"num_encoder_layers", "1"},
            {"encoder_dims", "4"},
            {"cnn_module_kernels", "2"},
            {"left_context_len", "1"},
            {"num_heads", "1"},
            {"query_head_dims", absl::StrCat(packed_size)},
            {"value_head_dims", "1"}};
  }

  absl::Status CheckOnline(const std::vector<graph::ValueInfo>& ports, int64_t time) {
    constexpr int64_t kRows = 2;
    const int64_t frames = (CheckedStreamFrames(*in_.chunks) / time + 2) * time;
    data::Batch batch = MakeBatch(frames_type_, kRows, frames);
    batch.lengths.assign(kRows, frames);
    const DeviceBatch placed = OnDevice(batch, {at::kCPU, frames_type_.dim});
    Tensors given = ZerosFor(ports, kRows), parts;
    given.emplace(given.begin());
    for (const at::Tensor& chunk : placed.tensors.frames.split(time, 1)) {
      given[0] = chunk;
      given = in_.files.Run(kOnlineEncoder, given);
      parts.push_back(given[0]);
    }
    const at::Tensor got = at::cat(parts, 1);
    return in_.files.Compare(kOnlineEncoder, Expected(placed),
                             {got, std::vector<int64_t>(kRows, got.size(1))});
  }

  const ExportInputs& in_;
  const Description& description_;
  const bool is_ctc_;
  const int64_t copies_;
  const data::InputType frames_type_;
  const graph::Size batch_{.expression = "batch"};
};

}  // namespace

absl::StatusOr<Json> WriteSherpaEncoders(const ExportInputs& inputs, int64_t copies) {
  SherpaEncoders encoders(inputs, copies);
  CAIRN_RETURN_IF_ERROR(encoders.WriteOffline());
  if (inputs.chunks == nullptr || !inputs.params.sherpa_onnx) return Json::object();
  absl::StatusOr<Json> report = encoders.WriteOnline();
  CAIRN_RETURN_IF_ERROR(WithContext(report.status(), "sherpa_onnx"));
  return report;
}

}  // namespace cairn::train
