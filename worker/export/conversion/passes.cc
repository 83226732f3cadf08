// The optimiser, which applies the general passes and the patterns until nothing changes, and the
// last steps that prepare a graph for ONNX Runtime.
#include "worker/export/conversion/passes.h"

#include <algorithm>
#include <chrono>
#include <unordered_map>
#include <unordered_set>

#include "absl/strings/str_join.h"
#include "worker/export/constants.h"
#include "worker/export/patterns/patterns.h"

namespace cairn::exporter {
namespace {

// Folding may always add a constant of this many bytes. It adds a larger one only if that frees as
// many bytes.
constexpr size_t kFreeBytes = 1024;
constexpr std::string_view kLoopInvariant = "LoopInvariant";
constexpr std::string_view kEarlyCheck = "EarlyCheck";

void Follow(Value*& value) {
  while (value != nullptr && value->replacement != nullptr) value = value->replacement;
}

int RemoveUnused(Graph& graph, std::unordered_set<const Value*>& needed) {
  needed.insert(graph.outputs.begin(), graph.outputs.end());
  int removed = 0;
  for (auto it = graph.nodes.rbegin(); it != graph.nodes.rend(); ++it) {
    if (std::ranges::none_of((*it)->outputs, [&](Value* out) { return needed.contains(out); })) {
      *it = nullptr;
      ++removed;
      continue;
    }
    needed.insert((*it)->inputs.begin(), (*it)->inputs.end());
    for (Graph* inner : (*it)->Subgraphs()) removed += RemoveUnused(*inner, needed);
  }
  std::erase(graph.nodes, nullptr);
  return removed;
}

// Returns the node's input if the node only copies it, and otherwise null. A Slice of unchanged
// shape is a copy only if it has no steps, since a step of -1 reverses the axis.
Tensor SkipIdentity(const Node& node) {
  const Tensor x = node.in(0), y = node.out();
  if (node.op == "Identity" && node.domain.empty()) return x;
  if (node.verbatim || !x || !x->shape || x->shape != y->shape) return {};
  const bool forwards = node.op == "Slice" && !node.in(4) && node.in(2)->data;
  return node.op == "Reshape" || node.op == "Expand" || forwards ? x : Tensor();
}

Tensor FoldConstant(const Node& node) {
  const Tensor y = node.out();
  const std::optional<Ints> shape = FixedShape(*y.value);
  if (node.verbatim || !shape || !y->dtype) return {};
  size_t freed = 0;
  const Value* weight = nullptr;
  for (const Value* input : node.inputs) {
    if (input == nullptr) continue;
    // A weight that others use too, as a tied one, stays a single tensor.
    if (!input->data || (input->is_weight && input->uses > 1)) return {};
    if (input->uses == 1) freed += input->data->size();
    if (input->is_weight && weight == nullptr) weight = input;
  }
  const size_t bytes = Product(*shape) * formats::InfoOf(y.dtype()).size;
  const graph::Bytes data = bytes <= std::max(freed, kFreeBytes) ? Evaluate(node) : nullptr;
  if (!data) return {};
  const Tensor folded = y.builder().Constant(y.dtype(), *shape, data);
  folded->is_weight = weight != nullptr;
  if (weight == nullptr) return folded;
  const bool renamed = weight->name.find(".folded") != std::string::npos;
  folded->name = renamed ? weight->name : y.builder().UniqueName(weight->name + ".folded");
  return folded;
}

// Equal for nodes that compute the same. Empty if that cannot be told.
std::string KeyOf(const Node& node) {
  if (node.verbatim || IsRandom(node)) return "";
  std::string key = absl::StrCat(node.op, " ", reinterpret_cast<uintptr_t>(node.group));
  if (node.op == "Shape" && node.out()->sizes) {
    for (const Dim& dim : *node.out()->sizes) absl::StrAppend(&key, ",", dim.fixed, dim.expression);
    return key;
  }
  for (const Value* input : node.inputs) absl::StrAppend(&key, " ", input ? input->id + 1 : 0);
  for (const auto& [name, content] : node.attributes) {
    absl::StrAppend(&key, " ", name, "=");
    if (const auto* integer = std::get_if<int64_t>(&content)) {
      absl::StrAppend(&key, *integer);
    } else if (const auto* real = std::get_if<double>(&content)) {
      absl::StrAppend(&key, std::bit_cast<uint64_t>(*real));
    } else if (const auto* text = std::get_if<std::string>(&content)) {
      key += *text;
    } else if (const auto* integers = std::get_if<Ints>(&content)) {
      key += absl::StrJoin(*integers, ",");
    } else {
      return "";
    }
  }
  return key;
}

class Optimizer {
 public:
  Optimizer(Builder& builder, const PassOptions& options) : builder_(builder), options_(options) {}

  std::vector<PassRecord> Run() && {
    Repeat({CleanUpPatterns(), FusionPatterns()});
    Repeat({CleanUpPatterns(), PositionPatterns(), AttentionPatterns(), LayerPatterns()});
    if (IsChosen(kLoopInvariant)) {
      Record(kLoopInvariant, [&](PassRecord& it) { it.matches = HoistInvariants(builder_.main); });
    }
    Tidy();
    bool changed = Sweep("allow_empty_attention", AllowEmptyAttention);
    if (IsChosen(kEarlyCheck)) changed |= Sweep(kEarlyCheck, CheckBeforeLastLayer);
    if (changed) Tidy();
    return std::move(records_);
  }

 private:
  using Rewrite = std::function<Tensor(const Node&)>;

  bool IsChosen(std::string_view name) const {
    return !options_.patterns || std::ranges::count(*options_.patterns, name) > 0;
  }

  // Applies these patterns in rounds, until a round changes nothing or `max_iterations` is reached.
  void Repeat(std::initializer_list<Patterns> families) {
    bool changed = true;
    for (int i = 0; changed && i < options_.max_iterations; ++i, ++iteration_) {
      changed = Tidy();
      for (const Patterns patterns : families) {
        for (const auto& [name, rewrite] : patterns) {
          if (IsChosen(name)) changed |= Sweep(name, rewrite, /*is_pattern=*/true);
        }
      }
    }
  }

  // Runs each of the general passes once, and returns whether any changed the graph.
  bool Tidy() {
    bool changed = false;
    if (options_.remove_identity) changed |= Sweep("remove_identity", SkipIdentity);
    if (options_.remove_unused) {
      changed |= Record("remove_unused", [&](PassRecord& record) {
        std::unordered_set<const Value*> needed;
        record.matches = RemoveUnused(builder_.main, needed);
      });
    }
    if (options_.remove_duplicates) {
      changed |= Record("merge_initializers", [&](PassRecord& record) {
        std::unordered_map<std::string, std::vector<Value*>> seen;
        record.matches = MergeConstants(builder_.main, seen);
      });
      std::map<const Graph*, std::unordered_map<std::string, Value*>> seen;
      changed |= Sweep("merge_nodes", [&](const Node& node) -> Tensor {
        const std::string key = KeyOf(node);
        if (key.empty()) return {};
        const auto [first, is_new] = seen[builder_.current].try_emplace(key, node.outputs[0]);
        return {is_new ? nullptr : first->second};
      });
    }
    if (options_.constant_folding) changed |= Sweep("constant_folding", FoldConstant);
    return changed;
  }

  bool Record(std::string_view name, const std::function<void(PassRecord&)>& pass) {
    const auto started = std::chrono::steady_clock::now();
    const int before = CountNodes(builder_.main);
    PassRecord record{.name = std::string(name), .iteration = iteration_};
    pass(record);
    record.removed = before + record.added - CountNodes(builder_.main);
    record.seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
    records_.push_back(record);
    uses_are_stale_ |= record.matches > 0;
    return record.matches > 0;
  }

  bool Sweep(std::string_view name, const Rewrite& rewrite, bool is_pattern = false) {
    return Record(name, [&](PassRecord& record) {
      if (std::exchange(uses_are_stale_, false)) CountUses(builder_.main);
      Sweep(builder_.main, record, [&](const Node& node) {
        return is_pattern && node.verbatim ? Tensor() : rewrite(node);
      });
      if (is_pattern && record.matches > 0 && options_.remove_unused) {
        std::unordered_set<const Value*> needed;
        RemoveUnused(builder_.main, needed);
      }
    });
  }

  // Builds the graph again, node by node, and offers each node of one output to `rewrite`. The
  // nodes that a rewrite adds thus land in the place of the node that they replace.
  void Sweep(Graph& graph, PassRecord& record, const Rewrite& rewrite) {
    for (Node* node : std::exchange(graph.nodes, {})) {
      for (Value*& input : node->inputs) Follow(input);
      for (Graph* inner : node->Subgraphs()) Sweep(*inner, record, rewrite);
      builder_.current = &graph;
      builder_.group = node->group;
      builder_.stem = node->out()->name;
      const size_t first_new = builder_.value_count(), before = graph.nodes.size();
      const Tensor better = node->outputs.size() == 1 ? rewrite(*node) : Tensor();
      if (!better) {
        graph.nodes.push_back(node);
        continue;
      }
      Value& old = *node->outputs[0];
      old.replacement = better.value;
      // Uses are counted anew only between sweeps. They are raised here, so that no later rewrite
      // of this sweep takes a shared value for its own.
      better->uses += old.uses;
      if (better->id >= first_new && !better->is_weight) {
        better->name = old.name;
        if (!better->data) better->shape = old.shape;
      }
      for (size_t i = before; i < graph.nodes.size(); ++i) {
        for (Value* input : graph.nodes[i]->inputs) {
          if (input != nullptr) ++input->uses;
        }
      }
      // What was folded for this node alone would otherwise stay in memory.
      for (Value* input : node->inputs) {
        if (better->id < first_new || !better->data || !input) continue;
        if (input->data && input->uses == 1) input->data.reset();
      }
      ++record.matches;
      record.added += static_cast<int>(graph.nodes.size() - before);
    }
    for (Value*& output : graph.outputs) Follow(output);
    builder_.current = &builder_.main;
  }

  static int MergeConstants(Graph& graph,
                            std::unordered_map<std::string, std::vector<Value*>>& seen) {
    // Constants are looked up by their first bytes, so that large weights need not be hashed whole.
    constexpr size_t kPrefix = 64;
    int merged = 0;
    for (Node* node : graph.nodes) {
      for (Graph* inner : node->Subgraphs()) merged += MergeConstants(*inner, seen);
      for (Value*& input : node->inputs) {
        Follow(input);
        if (input == nullptr || !input->data) continue;
        // Within a function, equal weights stay apart, so that its calls keep one signature.
        if (input->is_weight && node->group != nullptr) continue;
        std::vector<Value*>& alike = seen[input->data->substr(0, kPrefix)];
        const auto twin = std::ranges::find_if(alike, [&](const Value* it) {
          return it == input || (it->dtype == input->dtype && it->shape == input->shape &&
                                 it->is_weight == input->is_weight && *it->data == *input->data);
        });
        if (twin == alike.end()) {
          alike.push_back(input);
        } else if (*twin != input) {
          input = input->replacement = *twin;
          ++merged;
        }
      }
    }
    return merged;
  }

  Builder& builder_;
  const PassOptions& options_;
  std::vector<PassRecord> records_;
  int iteration_ = 0;
  bool uses_are_stale_ = true;
};

// ONNX Runtime uses its fast convolutions only with weights of the same graph. Some of its versions
// also refuse a model that they load from memory, if they fuse a node that has a constant of an
// outer graph.
bool NeedsOwnCopy(const Node& node, Tensor input) {
  static const std::set<std::string_view> fused = {
      "Add", "BatchNormalization", "Conv", "Div", "Mul", "Sub"};
  constexpr size_t kKeptInline = 127;  // Bytes.
  if (node.verbatim || !input || !input->data) return false;
  return (node.op == "Conv" && IsFloat32(node.in(1), 4)) ||
         (fused.contains(node.op) && input->data->size() > kKeptInline);
}

// Within a branch or a loop, passes such constants through a Reshape that changes nothing. ONNX
// Runtime computes it when it loads the model, and takes the result for a constant of that
// subgraph.
void OwnConstants(Builder& builder, Graph& graph) {
  for (Node* node : std::exchange(graph.nodes, {})) {
    for (Graph* inner : node->Subgraphs()) OwnConstants(builder, *inner);
    builder.current = &graph;
    builder.group = node->group;
    for (size_t i = 0; &graph != &builder.main && i < node->inputs.size(); ++i) {
      if (!NeedsOwnCopy(*node, node->in(i))) continue;
      const Node same{.op = "Reshape",
                      .inputs = {node->inputs[i], ShapeOf(node->in(i)).value},
                      .verbatim = true};
      node->inputs[i] = builder.Add(same, 1)[0].value;
    }
    graph.nodes.push_back(node);
  }
}

// Puts an Identity before each output that is an input, a constant, a value of an outer graph or a
// repeat of another output. Each output is then made by a node of its graph, under a name of its
// own.
void OwnOutputs(Builder& builder, Graph& graph) {
  std::unordered_set<const Value*> own;
  for (const Node* node : graph.nodes) {
    own.insert(node->outputs.begin(), node->outputs.end());
    for (Graph* inner : node->Subgraphs()) OwnOutputs(builder, *inner);
  }
  builder.current = &graph;
  for (Value*& output : graph.outputs) {
    if (own.erase(output) > 0) continue;
    const Tensor copy = builder.Add({.op = "Identity", .inputs = {output}, .verbatim = true}, 1)[0];
    copy->shape = output->shape;
    output = copy.value;
  }
}

}  // namespace

std::vector<std::string> PatternNames() {
  std::vector<std::string> names;
  for (const Patterns patterns : {CleanUpPatterns(), FusionPatterns(), PositionPatterns(),
                                  AttentionPatterns(), LayerPatterns()}) {
    for (const Pattern& pattern : patterns) names.emplace_back(pattern.name);
  }
  for (const std::string_view name : {kLoopInvariant, kEarlyCheck}) names.emplace_back(name);
  return names;
}

std::vector<PassRecord> Optimize(Builder& builder, const PassOptions& options) {
  return Optimizer(builder, options).Run();
}

void NameOutputs(Builder& builder, const std::vector<std::string>& names,
                 const std::vector<std::map<int, std::string>>& axes) {
  builder.stem = "own";
  OwnConstants(builder, builder.main);
  builder.group = nullptr;
  builder.stem = "output";
  OwnOutputs(builder, builder.main);
  for (size_t i = 0; i < builder.main.outputs.size(); ++i) {
    Value& output = *builder.main.outputs[i];
    builder.Announce(output.name = names.at(i));
    if (i >= axes.size() || !output.shape) continue;
    for (const auto& [axis, name] : axes[i]) {
      if (axis >= std::ssize(*output.shape) || (*output.shape)[axis].fixed >= 0) continue;
      Dim& dim = (*output.shape)[axis] = builder.UnknownDim();
      builder.axis_names[dim.expression] = name;
    }
  }
}

}  // namespace cairn::exporter
