#include "ops/torch/samples.h"

#include <algorithm>
#include <functional>
#include <map>
#include <random>

namespace cairn::ops {
namespace {

// More sequences than one tile of the LSTM takes, and more classes and symbols than a warp.
constexpr int64_t kFrames = 9, kBatch = 10, kHidden = 6, kFeatures = 5;
// An LSTM whose size is a multiple of 4 has other kernels on a GPU.
constexpr int64_t kTiledHidden = 12;
constexpr int64_t kClasses = 37, kLabels = 4, kSymbols = 35, kBand = 3;

using Named = std::map<std::string, Value>;

template <typename T>
Tensor Filled(const Shape& shape, const std::function<T(int64_t)>& element) {
  Tensor tensor = Empty(
      shape, std::is_same_v<T, float> ? aoti_torch_dtype_float32() : aoti_torch_dtype_int64(), {});
  for (int64_t i = 0; i < tensor.numel(); ++i) static_cast<T*>(tensor.data_ptr())[i] = element(i);
  return tensor;
}

Tensor Reals(const Shape& shape) { return SampleReals(shape, shape.front() * 31 + shape.back()); }

Tensor Symbols(const Shape& shape, int64_t count) {
  std::minstd_rand random(shape.back());
  return Filled<int64_t>(shape, [&](int64_t) { return random() % count; });
}

// From `most` down to half of it.
int64_t LengthOf(int64_t sequence, int64_t most) { return most - sequence * 3 % (most / 2 + 1); }

Tensor Lengths(int64_t most) {
  return Filled<int64_t>({kBatch}, [=](int64_t b) { return LengthOf(b, most); });
}

Tensor Mask(int64_t frames, int64_t batch) {
  return Filled<float>({frames, batch},
                       [=](int64_t i) { return i / batch < LengthOf(i % batch, frames); });
}

// From kLabels down to none.
int64_t LabelCount(int64_t sequence) { return kLabels - sequence % (kLabels + 1); }

// Bands that rise to the end of each sequence's labels, in time for its last frame.
int64_t BandStart(int64_t frame) {
  return std::clamp<int64_t>(LabelCount(frame / kFrames) + 1 - kBand, 0, frame % kFrames / 2);
}

// Each sequence has two states, and an edge from each of them to each.
Tensor Edges() {
  constexpr int64_t kCount = 4 * kBatch;
  return Filled<int64_t>({4, kCount}, [](int64_t i) {
    const int64_t edge = i % kCount, sequence = edge / 4;
    return Shape{2 * sequence + edge / 2 % 2, 2 * sequence + edge % 2, edge * 7 % kClasses,
                 sequence}[i / kCount];
  });
}

// What an argument of this name is in most operators.
Named CommonArguments() {
  const Tensor mask = Mask(kFrames, kBatch), state = Reals({kBatch, kHidden});
  const Tensor gates = Reals({kFrames, kBatch, 4 * kHidden});
  const Tensor frames = Reals({kFrames, kBatch, kFeatures});
  const Tensor scores = Reals({kFrames, kBatch, kClasses});
  Named all = {{"x", frames},     {"input", frames},  {"source", frames},   {"z", gates},
               {"inputs", gates}, {"logits", scores}, {"am_scores", scores}};
  for (const char* name : {"i", "index", "src_mask", "float_idx"}) all[name] = mask;
  for (const char* name : {"initial_state", "initial_c", "initial_h"}) all[name] = state;
  for (const char* name : {"lengths", "logits_seq_lens", "logit_lengths", "am_seq_len", "seq_lens"})
    all[name] = Lengths(kFrames);
  for (const char* name :
       {"bidirectional", "logits_time_major", "ctc_merge_repeated", "logits_normalize",
        "grad_wrt_softmax_in", "label_loop", "with_loop", "mask_padding", "full_row_output"})
    all[name] = true;
  all.insert({{"zero_infinity", false},
              {"optimal_completion", false},
              {"start", int64_t{0}},
              {"step", int64_t{-1}},
              {"forget_bias", 0.5},
              {"rec_weights", Reals({kHidden, 4 * kHidden})},
              {"targets", Symbols({kBatch, kLabels}, 3)},
              {"targets_seq_lens", Filled<int64_t>({kBatch}, LabelCount)},
              {"target_lengths", Filled<int64_t>({kBatch}, LabelCount)},
              {"band", kBand},
              {"band_starts", Filled<int64_t>({kBatch, kFrames}, BandStart)},
              {"blank_index", int64_t{-1}},
              {"blank_idx", kClasses - 1},
              {"mask_idx", int64_t{0}},
              {"edges", Edges()},
              {"weights", Reals({4 * kBatch})},
              {"start_end_states",
               Filled<int64_t>({2, kBatch}, [](int64_t i) { return i % kBatch * 2 + i / kBatch; })},
              {"chunk_size", int64_t{4}},
              {"chunk_step", int64_t{3}},
              {"a", Symbols({kBatch, kFrames}, 4)},
              {"a_len", Lengths(kFrames)},
              {"b", Symbols({kBatch, kSymbols}, 4)},
              {"b_len", Lengths(kSymbols)},
              {"successors", Symbols({kSymbols}, 5)},
              {"last_row", Symbols({kBatch, kSymbols + 1}, kSymbols)},
              {"a_n", Lengths(kFrames)},
              {"a_ended", Symbols({kBatch}, 2)}});
  return all;
}

// All that depends on the size of an LSTM.
Named LstmArguments(const std::string& op, int64_t hidden) {
  if (op.starts_with("lstm_layer")) {
    Tensors weights;
    for (uint32_t i = 0; i < 8; ++i) {
      Shape shape = {4 * hidden};
      if (i % 4 < 2) shape.push_back(i % 4 == 0 ? kFeatures : hidden);
      weights.push_back(SampleReals(shape, i + 1));
    }
    const Tensor state = Reals({2, kBatch, hidden});
    return {{"weights", weights}, {"initial_c", state}, {"initial_h", state}};
  }
  Named all = {{"rec_weights", Reals({hidden, 4 * hidden})},
               {"weights", Reals({kFeatures + hidden, 4 * hidden})},
               {"b", Reals({4 * hidden})}};
  for (const char* name : {"z", "inputs"}) all[name] = Reals({kFrames, kBatch, 4 * hidden});
  for (const char* name : {"initial_state", "initial_c", "initial_h"})
    all[name] = Reals({kBatch, hidden});
  return all;
}

// Where an operator departs from those, with one entry for each of its cases.
std::vector<Named> OwnArguments(const std::string& op) {
  const Tensor layout = Filled<float>({2, 8}, [](int64_t i) { return i % 3 != 0; });
  const Tensor blocks = Reals({10, kHidden / 2, kHidden / 2});
  if (op == "lstm" || op == "lstm2") {
    return {{}, {{"rec_weights", blocks}, {"rec_layout", layout}}, LstmArguments(op, kTiledHidden)};
  }
  if (op == "block_sparse_matmul")
    return {{{"x", Reals({kSymbols, kHidden})}, {"blocks", blocks}, {"layout", layout}}};
  if (op == "lstm_low_mem" || op.starts_with("lstm_layer"))
    return {LstmArguments(op, kHidden), LstmArguments(op, kTiledHidden)};
  if (op == "lstm_2d") {
    return {{{"target", Reals({3, kBatch, 2})},
             {"V_h", SampleReals({kHidden, 5 * kHidden}, 1)},
             {"V_v", SampleReals({kHidden, 5 * kHidden}, 2)},
             {"W", Reals({kFeatures + 2, 5 * kHidden})},
             {"W_att", Reals({2, kHidden})},
             {"pooling", std::string("weighted")}}};
  }
  if (op == "unchunk") {
    return {{{"x", Reals({4, 3 * kBatch, kFeatures})},
             {"index", Mask(4, 3 * kBatch)},
             {"n_time", kFrames},
             {"n_batch", kBatch}}};
  }
  if (op == "transducer_loss")
    return {{{"logits", Reals({kBatch, kFrames, kLabels + 1, kClasses})}}};
  if (op == "banded_transducer_loss")
    return {{{"logits", Reals({kBatch, kFrames, kBand, kClasses})}}};
  if (op == "gather_bands") return {{{"predicted", Reals({kBatch, kLabels + 1, kClasses})}}};
  if (op == "simple_transducer_loss") {
    // Its bands must be exactly the CPU's. With these values no choice is close enough for rounding
    // to turn it.
    return {{{"encoder_logits", Reals({kBatch, kFrames, kClasses})},
             {"predictor_logits", SampleReals({kBatch, kLabels + 1, kClasses}, 3)},
             {"predictor_only_scale", 0.25},
             {"encoder_only_scale", 0.125}}};
  }
  if (op == "get_ctc_fsa_fast_bw") return {{{"seq_lens", Filled<int64_t>({kBatch}, LabelCount)}}};
  if (op == "next_edit_distance_row") return {{{"a", Symbols({kBatch}, 4)}}};
  return {{}};
}

}  // namespace

Tensor SampleReals(const Shape& shape, uint32_t seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> uniform(-0.5, 0.5);
  return Filled<float>(shape, [&](int64_t) { return uniform(random); });
}

std::vector<Arguments> SamplesOf(const Operator& op) {
  std::vector<Arguments> samples;
  for (Named& named : OwnArguments(op.Name())) {
    named.merge(CommonArguments());
    Arguments& sample = samples.emplace_back();
    for (const Parameter& parameter : ParametersOf(op.schema))
      sample.emplace_back(parameter.name, named[parameter.name]);
  }
  return samples;
}

}  // namespace cairn::ops
