#include "worker/graph/transformer.h"

namespace cairn::graph {
namespace {

std::string BlockName(int64_t block) { return "blocks." + std::to_string(block) + "."; }

// From [batch, time, dim] to [batch, heads, time, head size].
Value ToHeads(Builder& b, const BlockOptions& options, Value x) {
  return b.Transpose(
      b.Call("aten::unflatten.int", {x, 2, List{options.heads, options.head_size()}}), 1, 2);
}

Value ProjectToHeads(Builder& b, const BlockOptions& options, const std::string& name, Value x,
                     int64_t inputs) {
  return ToHeads(b, options, b.Linear(name, x, inputs, options.dim));
}

class TransformerBlocks {
 public:
  // `positions` is [time], or [batch, 1] for a step.
  TransformerBlocks(Builder& builder, const BlockOptions& options, Value positions,
                    const Memory* memory)
      : b_(builder), options_(options), positions_(b_.ToFloat(positions)), memory_(memory) {
    if (memory == nullptr) return;
    visible_memory_ = Visible({}, memory->lengths, b_.Size(memory->heads.at(0), 2));
  }

  Value RunWhole(Value x, Value lengths, const AfterBlock& after_block) {
    if (options_.rotary) {
      rotation_.emplace(b_, positions_, options_.head_size());
    } else {
      x = b_.Add(x, Sinusoids(b_, positions_, options_.dim));
    }
    // Plain causal attention needs no mask, and without one a GPU has faster kernels.
    is_causal_ = options_.window.chunk == 1 && !options_.window.left_context;
    if (!is_causal_) visible_ = Visible(options_.window, lengths, b_.Size(x, 1));
    return Run(b_.Dropout(x, options_.dropout), after_block);
  }

  Value RunChunk(Value x, Value lengths, Stream& stream) {
    stream_ = &stream;
    const Value time = b_.Size(x, 1);
    const Past past = stream.PastOf(options_.window);
    if (options_.rotary) {
      rotation_.emplace(b_, positions_, options_.head_size());
      key_rotation_.emplace(rotation_->ForKeys(time, past));
    } else {
      const Value starts = b_.ToFloat(b_.Call("aten::unsqueeze", {past.real, 1}));
      x = b_.Add(x, Sinusoids(b_, b_.Add(starts, positions_), options_.dim));
    }
    visible_ = b_.Call("aten::logical_not", {HiddenKeys(b_, options_.window, lengths, time, past)});
    return Run(x, nullptr);
  }

  Value RunStep(Value x, std::vector<Value>& cache) {
    cache_ = &cache;
    if (options_.rotary) {
      rotation_.emplace(b_, b_.Call("aten::unsqueeze", {positions_, 1}), options_.head_size());
    } else {
      x = b_.Add(x, b_.Call("aten::reshape_as", {Sinusoids(b_, positions_, options_.dim), x}));
    }
    Value reach = positions_;
    if (options_.window.left_context)
      reach = b_.Call("aten::clamp_max", {reach, *options_.window.left_context});
    // A key's age is how many frames it lies before the new one. Keys older than the sequence are
    // padding, and they are hidden like those beyond the left context.
    const Value ages = b_.Range(b_.Size(cache.at(0), 2), -1, -1, formats::DType::kFloat32);
    visible_ = b_.Call("aten::le.Tensor", {ages, b_.Reshape(reach, {-1, 1, 1, 1})});
    return Run(x, nullptr);
  }

 private:
  Value Visible(const Window& window, Value lengths, Value time) {
    return b_.Call("aten::logical_not", {HiddenKeys(b_, window, lengths, time)});
  }

  Value Run(Value x, const AfterBlock& after_block) {
    for (int64_t i = 0; i < options_.blocks; ++i) {
      const std::string name = BlockName(i);
      const auto add = [&](Value branch) { x = AddBranch(b_, x, branch, 1, options_.dropout); };
      add(SelfAttention(name + "attention.", i, x));
      if (memory_ != nullptr) add(CrossAttention(name + "cross_attention.", i, x));
      add(FeedForward(b_, options_, name + "feed_forward.", x));
      if (after_block) after_block(i, x);
    }
    return b_.LayerNorm("norm.", x, options_.dim);
  }

  Value SelfAttention(const std::string& name, int64_t block, Value x) {
    Value normed = b_.LayerNorm(name + "norm.", x, options_.dim, NormUse::kProducts);
    if (cache_ != nullptr) normed = b_.Reshape(normed, {-1, 1, options_.dim});
    const auto project = [&](const char* part, bool turns) {
      const Value heads = ProjectToHeads(b_, options_, name + part, normed, options_.dim);
      return turns && rotation_ ? rotation_->Turn(heads) : heads;
    };
    const Value queries = project("query.", true);
    if (stream_ != nullptr) return AttendInStream(name, queries, normed);
    Value keys = project("key.", true), values = project("value.", false);
    if (cache_ == nullptr) return Attend(name, queries, keys, values, visible_, is_causal_);
    const auto extend = [&](Value& earlier, Value latest) {
      return earlier = b_.Call("aten::cat", {List{earlier, latest}, 2});
    };
    keys = extend(cache_->at(2 * block), keys);
    values = extend(cache_->at(2 * block + 1), values);
    return b_.Call("aten::reshape_as", {Attend(name, queries, keys, values, visible_, false), x});
  }

  Value AttendInStream(const std::string& name, Value queries, Value x) {
    const auto with_past = [&](const char* part, const char* state) {
      const Value own = b_.Linear(name + part, x, options_.dim, options_.dim);
      return ToHeads(
          b_, options_,
          stream_->WithPast(name + state, own, options_.dim, options_.window.left_context));
    };
    const Value keys = with_past("key.", "keys"), values = with_past("value.", "values");
    return Attend(name, queries, key_rotation_ ? key_rotation_->Turn(keys) : keys, values, visible_,
                  false);
  }

  // In a step, the sequences of a row stand where its frames otherwise do. So they share the row's
  // memory, which is never copied for them.
  Value CrossAttention(const std::string& name, int64_t block, Value x) {
    const Value normed = b_.LayerNorm(name + "norm.", x, options_.dim, NormUse::kProducts);
    return Attend(name, ProjectToHeads(b_, options_, name + "query.", normed, options_.dim),
                  memory_->heads.at(2 * block), memory_->heads.at(2 * block + 1), visible_memory_,
                  false);
  }

  Value Attend(const std::string& name, Value queries, Value keys, Value values,
               const Argument& visible, bool is_causal) {
    const Value mixed = b_.Call(
        "aten::scaled_dot_product_attention",
        {queries, keys, values, visible, b_.InTraining(options_.attention_dropout), is_causal});
    const Value joined = b_.Call("aten::flatten.using_ints", {b_.Transpose(mixed, 1, 2), 2});
    return b_.Linear(name + "output.", joined, options_.dim, options_.dim);
  }

  Builder& b_;
  const BlockOptions& options_;
  const Value positions_;
  const Memory* const memory_;
  std::vector<Value>* cache_ = nullptr;
  Stream* stream_ = nullptr;
  std::optional<Rotation> rotation_;
  std::optional<Rotation> key_rotation_;  // Only in a stream.
  Argument visible_;
  Argument visible_memory_;
  bool is_causal_ = false;
};

}  // namespace

Memory ProjectMemory(Builder& builder, const BlockOptions& options, Value frames, int64_t frame_dim,
                     Value lengths) {
  Memory memory{.lengths = lengths};
  for (int64_t i = 0; i < options.blocks; ++i) {
    for (const char* part : {"cross_attention.key.", "cross_attention.value."})
      memory.heads.push_back(
          ProjectToHeads(builder, options, BlockName(i) + part, frames, frame_dim));
  }
  return memory;
}

Value Transformer(Builder& builder, const BlockOptions& options, Value x, Value lengths,
                  const Memory* memory, const AfterBlock& after_block) {
  const Value positions = builder.Range(0, builder.Size(x, 1), 1, formats::DType::kFloat32);
  return TransformerBlocks(builder, options, positions, memory).RunWhole(x, lengths, after_block);
}

Value TransformerChunk(Builder& builder, const BlockOptions& options, Value x, Value lengths,
                       Stream& stream) {
  const Value positions = builder.Range(0, builder.Size(x, 1), 1, formats::DType::kFloat32);
  return TransformerBlocks(builder, options, positions, nullptr).RunChunk(x, lengths, stream);
}

Value TransformerStep(Builder& builder, const BlockOptions& options, Value x, Value positions,
                      const Memory* memory, std::vector<Value>& cache) {
  return TransformerBlocks(builder, options, builder.Reshape(positions, {-1, 1}), memory)
      .RunStep(x, cache);
}

}  // namespace cairn::graph
