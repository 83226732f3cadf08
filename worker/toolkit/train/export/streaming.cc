#include "worker/toolkit/train/export/streaming.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>

#include <random>

#include "base/status.h"
#include "worker/toolkit/data/features/front_end.h"
#include "worker/toolkit/train/export/check.h"
#include "worker/toolkit/train/export/files.h"
#include "worker/toolkit/train/export/streaming_graph.h"
#include "worker/toolkit/train/model/onnx_model.h"

namespace cairn::train {
namespace {

constexpr char kStreaming[] = "streaming";
constexpr int64_t kStreams = 3;

// The lengths of chunks, in samples or frames. Each is drawn from this range, for each row apart.
struct ChunkSizes {
  int64_t least, most;
};

class Streams {
 public:
  Streams(ExportFiles& files, Tensors states) : files_(files), states_(std::move(states)) {}

  // Gives each row a further utterance: `items` [row, time] or [row, time, dim], of these lengths.
  ModelOutput Run(const at::Tensor& items, const at::Tensor& lengths, ChunkSizes sizes) {
    std::vector<int64_t> done(kStreams), ended(kStreams);
    std::vector<Tensors> parts(kStreams);
    std::mt19937 random(sizes.most);
    while (std::ranges::count(ended, 0) > 0) {
      std::vector<int64_t> shape = items.sizes().vec(), counts(kStreams), last(kStreams);
      shape[1] = sizes.most;
      const at::Tensor chunk = at::full(shape, NAN);
      for (int64_t row = 0; row < kStreams; ++row) {
        const int64_t left = lengths[row].item<int64_t>() - done[row];
        counts[row] =
            std::min(left, std::uniform_int_distribution(sizes.least, sizes.most)(random));
        chunk[row].narrow(0, 0, counts[row]).copy_(items[row].narrow(0, done[row], counts[row]));
        done[row] += counts[row];
        // The second row learns of its end only with a further chunk, which is empty.
        last[row] = ended[row] == 0 && left == (row == 1 ? 0 : counts[row]);
        ended[row] += last[row];
      }
      Tensors given = {chunk, at::tensor(counts), at::tensor(last).to(at::kBool)};
      given.insert(given.end(), states_.begin(), states_.end());
      const Tensors got = files_.Run(kStreaming, given);
      states_.assign(got.begin() + kFramesAndLengths, got.end());
      for (int64_t row = 0; row < kStreams; ++row)
        parts[row].push_back(got[0][row].narrow(0, 0, got[1][row].item<int64_t>()));
    }
    return Joined(parts);
  }

 private:
  static ModelOutput Joined(const std::vector<Tensors>& parts) {
    Tensors rows;
    ModelOutput output;
    for (const Tensors& own : parts)
      output.lengths.push_back(rows.emplace_back(at::cat(own)).size(0));
    output.logits =
        rows[0].new_zeros({kStreams, std::ranges::max(output.lengths), rows[0].size(1)});
    for (int64_t row = 0; row < kStreams; ++row)
      output.logits[row].narrow(0, 0, output.lengths[row]).copy_(rows[row]);
    return output;
  }

  ExportFiles& files_;
  Tensors states_;
};

// The same streams go through all utterances, which also shows that each leaves nothing behind.
absl::StatusOr<Json> CheckStreams(const ExportInputs& in, std::span<const graph::ValueInfo> states,
                                  int64_t hop) {
  const data::InputType& input = in.model.description().input;
  Streams streams(in.files, ZerosFor(states, kStreams));
  const int64_t block = in.chunks->block * hop, frames = CheckedStreamFrames(*in.chunks);
  const int64_t brief = in.chunks->block + 1;
  const std::pair<int64_t, ChunkSizes> trials[] = {
      {frames, {3 * block, 3 * block}}, {1, {block, block}},
      {frames, {block, block}},         {brief, {0, block / 3 + 1}},
      {frames, {0, 2 * block + 7}},     {frames, {(frames + 1) * hop, (frames + 1) * hop}}};
  Json checked;
  for (const auto& [length, sizes] : trials) {
    const data::Batch batch = MakeBatch(input, kStreams, length);
    const auto [items, lengths] = OnnxModel::InputsOf(batch, input);
    CAIRN_RETURN_IF_ERROR(WithContext(
        in.files.Compare(kStreaming, in.model.Apply(batch), streams.Run(items, lengths, sizes)),
        absl::StrCat("in chunks of ", sizes.least, " to ", sizes.most)));
    checked.push_back({sizes.least, sizes.most});
  }
  return checked;
}

}  // namespace

absl::StatusOr<Json> ExportStreaming(const ExportInputs& inputs, const exporter::Options& whole) {
  const data::InputType& input = inputs.model.description().input;
  std::shared_ptr<const data::FrontEnd> front_end;
  if (!input.front_end.empty()) {
    CAIRN_ASSIGN_OR_RETURN(front_end, data::FrontEnd::ThatMakes(input));
  }
  const graph::Program program = StreamingProgram(*inputs.chunks, front_end.get());
  exporter::Options options{.input_names = whole.input_names,
                            .output_names = whole.output_names,
                            .output_axes = whole.output_axes};
  options.input_names.emplace_back("last");
  std::vector<graph::ValueInfo> states;
  const int64_t hop = front_end ? front_end->hop() : 1;
  Json rules = {{"block", inputs.chunks->block * hop}};
  for (const graph::Value value : std::span(program.graph.inputs).subspan(kChunkInputs)) {
    const graph::ValueInfo& state = states.emplace_back(program.graph.infos[value.id]);
    options.input_names.push_back(state.name);
    options.output_names.push_back("next_" + state.name);
    options.output_axes.push_back({{0, "batch"}});
    rules["states"].push_back({{"input", state.name},
                               {"output", options.output_names.back()},
                               {"dtype", formats::InfoOf(state.dtype).name},
                               {"shape", ZerosFor({&state, 1}, 1)[0].sizes().vec()},
                               {"value", 0},
                               {"batch_axis", 0}});
  }
  if (front_end) rules["sample_rate"] = front_end->sample_rate();
  options.metadata = {{"cairn_streaming", rules.dump()},
                      {"cairn_outputs", whole.metadata.at("cairn_outputs")}};
  CAIRN_RETURN_IF_ERROR(inputs.files.Write(kStreaming, program, options));
  CAIRN_ASSIGN_OR_RETURN(const Json chunks, CheckStreams(inputs, states, hop));
  return Json{{"block", rules["block"]}, {"chunks", chunks}};
}

}  // namespace cairn::train
