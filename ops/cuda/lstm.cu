// The LSTM around its time loop: cuBLAS does the products over many frames.
#include <span>
#include <vector>

#include "ops/cuda/lstm_steps.cuh"
#include "ops/cuda/lstm_tiles.cuh"

namespace cairn::ops::cuda {
namespace lstm {

// One direction, and how its visits are split into spans that share scratch memory.
struct Pass {
  Pass(Gpu& gpu, const LstmProblem& problem, const LstmResults& results, int64_t index)
      : gpu(gpu),
        problem(problem),
        index(index),
        direction(problem.directions[index]),
        cell{problem.batch,
             problem.hidden,
             direction.VisitedFrame(problem.frames, 0),
             direction.step,
             problem.mask,
             problem.gates,
             problem.forget_bias,
             direction.bias,
             direction.second_bias,
             problem.masked_frame_clears_h},
        state_size(problem.batch * problem.hidden),
        visits(direction.VisitCount(problem.frames)),
        output{results.output + index * problem.hidden, problem.frames * problem.batch,
               problem.hidden, problem.output_size()} {
    if (results.saved) {
      saved_cells = results.saved + index * problem.saved_per_direction();
      if (!problem.low_memory) saved_gates = saved_cells + visits * state_size;
    }
    constexpr int64_t kSpanRows = 2048;
    span_visits =
        std::max<int64_t>(1, saved_gates ? visits : std::min(visits, kSpanRows / problem.batch));
  }

  Matrix NewSpanMatrix(int64_t columns) const {
    const int64_t rows = span_visits * problem.batch;
    return {gpu.memory().Scratch<float>(rows * columns), rows, columns};
  }
  float* NewState(const float* from, int64_t copies = 1) const {
    float* state = gpu.memory().Scratch<float>(copies * state_size);
    gpu.CopyOrZero(from, state_size, state);
    return state;
  }
  Visits SpanAt(int64_t begin, float* gates) const {
    return {begin, std::min(begin + span_visits, visits), gates};
  }
  Matrix RowsOf(const Visits& span, Matrix scratch) const {
    return scratch.Rows(0, (span.end - span.begin) * problem.batch);
  }

  Gpu& gpu;
  const LstmProblem& problem;
  int64_t index;
  const LstmDirection& direction;
  Cell cell;
  int64_t state_size;
  int64_t visits;
  Matrix output;
  float* saved_cells = nullptr;
  float* saved_gates = nullptr;
  int64_t span_visits;
};

template <typename T>
T* Offset(T* pointer, int64_t count) {
  return pointer ? pointer + count : nullptr;
}

StepWeights PrepareSteps(const Pass& pass, bool backward, LaunchShape& shape) {
  Gpu& gpu = pass.gpu;
  const int64_t hidden = pass.problem.hidden;
  const int64_t depth = backward ? 4 * hidden : hidden;
  StepWeights weights{backward ? CeilDiv(hidden, 4) : hidden, depth};
  shape = {std::min(weights.quads, gpu.multiprocessors()), kStepThreads, 0, /*cooperative=*/true};
  if (const auto& sparse = pass.direction.sparse_weights) {
    const int64_t columns = backward ? hidden : 4 * hidden;
    weights.sparse = backward ? sparse->Transposed() : *sparse;
    weights.sparse_product = {gpu.memory().Scratch<float>(pass.problem.batch * columns),
                              pass.problem.batch, columns};
    shape.shared_bytes = ProductTile::kSharedBytes;
    return weights;
  }
  float4* packed = gpu.memory().Scratch<float4>(weights.quads * depth);
  const ConstMatrix r = pass.direction.recurrent_weights;
  gpu.ForRows(weights.quads, 0, [=] __device__(int64_t quad, Warp warp) {
    for (int64_t k = warp.rank(); k < depth; k += kWarp) {
      const auto entry = [&](int64_t i) {
        const int64_t row = backward ? 4 * quad + i : k;
        return row < hidden ? r.Row(row)[(backward ? k : i * hidden + quad) * r.column_stride]
                            : 0.0F;
      };
      packed[quad * depth + k] = {entry(0), entry(1), entry(2), entry(3)};
    }
  });
  const int64_t bytes = CeilDiv(weights.quads, shape.blocks) * depth * sizeof(float4);
  weights.dense = packed;
  weights.on_chip = gpu.FitsOnChip(bytes);
  shape.shared_bytes = weights.on_chip ? bytes : 0;
  return weights;
}

// Masked frames become zeros: they may hold NaN, which no zero gradient would cancel.
void GatherInputs(const Pass& pass, int64_t begin, Matrix to) {
  const Cell cell = pass.cell;
  const float* input = pass.problem.input;
  pass.gpu.ForRows(to.rows, 0, [=] __device__(int64_t row, Warp warp) {
    const int64_t source = cell.Source(begin + row / cell.batch, row % cell.batch);
    const bool active = cell.mask[source] != 0;
    for (int64_t j = warp.rank(); j < to.columns; j += kWarp)
      to.Row(row)[j] = active ? input[source * to.columns + j] : 0;
  });
}

// The h that each frame started from is an earlier frame's output, the initial h, or zero.
void GatherPreviousH(const Pass& pass, int64_t begin, Matrix to) {
  const Cell cell = pass.cell;
  const Matrix output = pass.output;
  const float* initial_h = pass.direction.initial_h;
  pass.gpu.ForRows(to.rows, 0, [=] __device__(int64_t row, Warp warp) {
    const int64_t b = row % cell.batch;
    int64_t v = begin + row / cell.batch;
    const float* h = nullptr;
    if (cell.mask[cell.Source(v--, b)] != 0) {
      while (v >= 0 && !cell.clears_h && cell.mask[cell.Source(v, b)] == 0) --v;
      h = v >= 0      ? output.Row(cell.Source(v, b))
          : initial_h ? initial_h + b * cell.hidden
                      : nullptr;
    }
    for (int64_t j = warp.rank(); j < cell.hidden; j += kWarp) to.Row(row)[j] = h ? h[j] : 0;
  });
}

void AddToInputGradient(const Pass& pass, int64_t begin, ConstMatrix rows, float* grad_input) {
  const Cell cell = pass.cell;
  pass.gpu.ForRows(rows.rows, 0, [=] __device__(int64_t row, Warp warp) {
    float* to = grad_input + cell.Source(begin + row / cell.batch, row % cell.batch) * rows.columns;
    for (int64_t j = warp.rank(); j < rows.columns; j += kWarp) to[j] += rows.Row(row)[j];
  });
}

ConstMatrix RowOfOnes(Gpu& gpu, int64_t count) {
  float* ones = gpu.memory().Scratch<float>(count);
  gpu.ForRows(CeilDiv(count, kWarp), 0, [=] __device__(int64_t run, Warp warp) {
    if (run * kWarp + warp.rank() < count) ones[run * kWarp + warp.rank()] = 1;
  });
  return {ones, 1, count};
}

// Runs the frames of one span for all of its directions, with the kernels that suit them.
template <typename State>
class TimeLoop {
 public:
  static constexpr bool kBackward = std::is_same_v<State, BackwardState>;

  TimeLoop(std::span<const Pass> passes, std::optional<TilePlan> plan)
      : passes_(passes), has_tiles_(plan.has_value()) {
    if (!plan) {
      weights_ = PrepareSteps(passes[0], kBackward, shape_);
      return;
    }
    work_.plan = *plan;
    shape_ = plan->Shape(passes[0].problem.hidden);
    for (size_t i = 0; kBackward && i < passes.size(); ++i) {
      work_.directions[i].parts =
          passes[i].gpu.memory().Scratch<float>(2 * plan->blocks * passes[i].state_size);
    }
  }

  void Set(size_t i, const Visits& span, const State& state) {
    work_.directions[i] = {passes_[i].cell, passes_[i].direction.recurrent_weights, span, state,
                           work_.directions[i].parts};
  }

  void Run(void (*tiles)(TileWork<State>), void (*steps)(Cell, StepWeights, Visits, State)) const {
    if (has_tiles_) return passes_[0].gpu.Launch(tiles, shape_, work_);
    const auto& only = work_.directions[0];
    passes_[0].gpu.Launch(steps, shape_, only.cell, weights_, only.visits, only.state);
  }

 private:
  std::span<const Pass> passes_;
  bool has_tiles_;
  TileWork<State> work_{};
  StepWeights weights_{};
  LaunchShape shape_;
};

// Calls run(passes, plan) for the directions, two at a time where the card has room for that.
template <typename Run>
void ForDirections(Gpu& gpu, const LstmProblem& problem, const LstmResults& results, Run run) {
  std::vector<Pass> passes;
  for (int64_t d = 0; problem.batch > 0 && d < std::ssize(problem.directions); ++d)
    passes.emplace_back(gpu, problem, results, d);
  for (std::span<const Pass> rest = passes; !rest.empty();) {
    const bool is_pair =
        rest.size() > 1 && rest[0].visits == rest[1].visits && !rest[1].direction.sparse_weights;
    const std::optional<TilePlan> plan =
        rest[0].direction.sparse_weights
            ? std::nullopt
            : PlanTiles(gpu, problem.batch, problem.hidden, is_pair ? 2 : 1);
    const size_t count = plan ? plan->directions : 1;
    run(rest.first(count), plan);
    rest = rest.subspan(count);
  }
}

void Forward(std::span<const Pass> passes, std::optional<TilePlan> plan,
             const LstmResults& results) {
  const Pass& first = passes[0];
  Gpu& gpu = first.gpu;
  const LstmProblem& problem = first.problem;
  TimeLoop<ForwardState> loop(passes, plan);
  const Matrix inputs = first.NewSpanMatrix(problem.projects_input ? problem.input_size : 0);
  std::vector<ForwardState> states;
  std::vector<Matrix> gates;
  for (const Pass& pass : passes) {
    states.push_back({pass.NewState(pass.direction.initial_c),
                      pass.NewState(pass.direction.initial_h, 2), pass.output, pass.saved_cells});
    gates.push_back(pass.saved_gates ? Matrix{pass.saved_gates, inputs.rows, 4 * problem.hidden}
                                     : pass.NewSpanMatrix(4 * problem.hidden));
  }
  for (int64_t begin = 0; begin < first.visits; begin += first.span_visits) {
    for (size_t i = 0; i < passes.size(); ++i) {
      const Pass& pass = passes[i];
      const Visits span = pass.SpanAt(begin, gates[i].data);
      GatherInputs(pass, begin, pass.RowsOf(span, problem.projects_input ? inputs : gates[i]));
      if (problem.projects_input) {
        gpu.Multiply(pass.RowsOf(span, inputs), pass.direction.input_weights,
                     pass.RowsOf(span, gates[i]), false);
      }
      loop.Set(i, span, states[i]);
    }
    loop.Run(ForwardTiles, ForwardSteps);
  }
  const int64_t size = first.state_size;
  for (size_t i = 0; i < passes.size(); ++i) {
    gpu.CopyOrZero(states[i].c, size, Offset(results.final_c, passes[i].index * size));
    gpu.CopyOrZero(states[i].h + first.visits % 2 * size, size,
                   Offset(results.final_h, passes[i].index * size));
  }
}

// One direction's work before and after the time loop of each span.
class BackwardPass {
 public:
  BackwardPass(const Pass& pass, const LstmGradients& given)
      : pass_(pass),
        problem_(pass.problem),
        wanted_(given.directions[pass.index]),
        grad_input_(given.input),
        inputs_(pass.NewSpanMatrix(problem_.projects_input ? problem_.input_size : 0)),
        previous_h_(pass.NewSpanMatrix(problem_.hidden)),
        grad_gates_(pass.NewSpanMatrix(4 * problem_.hidden)),
        state_{pass.NewState(Offset(given.final_c, pass.index * pass.state_size)),
               pass.NewState(Offset(given.final_h, pass.index * pass.state_size)),
               {given.output + pass.index * problem_.hidden, pass.output.rows, problem_.hidden,
                pass.output.row_stride},
               pass.direction.initial_c,
               pass.saved_cells,
               !problem_.low_memory,
               grad_gates_.data} {}

  const BackwardState& state() const { return state_; }

  Visits BeginSpan(int64_t begin) {
    span_ = pass_.SpanAt(begin, problem_.low_memory ? grad_gates_.data : pass_.saved_gates);
    if (problem_.projects_input) GatherInputs(pass_, begin, Rows(inputs_));
    GatherPreviousH(pass_, begin, Rows(previous_h_));
    if (problem_.low_memory) {
      const LstmDirection& direction = pass_.direction;
      pass_.gpu.Multiply(Rows(inputs_), direction.input_weights, Rows(grad_gates_), false);
      pass_.gpu.Multiply(Rows(previous_h_), direction.recurrent_weights, Rows(grad_gates_), true);
    }
    return span_;
  }

  void EndSpan(ConstMatrix ones) const {
    Gpu& gpu = pass_.gpu;
    const Matrix inputs = Rows(inputs_), previous_h = Rows(previous_h_);
    const Matrix grad_gates = Rows(grad_gates_);
    const auto add_gradient = [&](ConstMatrix factor, Matrix sum) {
      if (sum.data) gpu.Multiply(factor, grad_gates, sum, true);
    };
    add_gradient(inputs.Transposed(), wanted_.input_weights);
    add_gradient(previous_h.Transposed(), wanted_.recurrent_weights);
    for (float* bias : {wanted_.bias, wanted_.second_bias})
      add_gradient(ones.Columns(0, inputs.rows), {bias, 1, 4 * problem_.hidden});
    if (wanted_.sparse_blocks) {
      AddBlockGradients(gpu, previous_h, grad_gates, *pass_.direction.sparse_weights,
                        wanted_.sparse_blocks);
    }
    if (!grad_input_) return;
    if (problem_.projects_input)
      gpu.Multiply(grad_gates, pass_.direction.input_weights.Transposed(), inputs, false);
    AddToInputGradient(pass_, span_.begin, problem_.projects_input ? inputs : grad_gates,
                       grad_input_);
  }

  void Finish() const {
    pass_.gpu.CopyOrZero(state_.grad_c, pass_.state_size, wanted_.initial_c);
    pass_.gpu.CopyOrZero(state_.grad_h, pass_.state_size, wanted_.initial_h);
  }

 private:
  Matrix Rows(Matrix scratch) const { return pass_.RowsOf(span_, scratch); }

  const Pass& pass_;
  const LstmProblem& problem_;
  const LstmDirectionGradients& wanted_;
  float* grad_input_;
  Matrix inputs_;
  Matrix previous_h_;
  Matrix grad_gates_;
  BackwardState state_;
  Visits span_{};
};

void Backward(std::span<const Pass> passes, std::optional<TilePlan> plan,
              const LstmGradients& given) {
  const Pass& first = passes[0];
  TimeLoop<BackwardState> loop(passes, plan);
  const ConstMatrix ones = RowOfOnes(first.gpu, first.span_visits * first.problem.batch);
  std::vector<BackwardPass> directions;
  for (const Pass& pass : passes) directions.emplace_back(pass, given);
  for (int64_t n = CeilDiv(first.visits, first.span_visits) - 1; n >= 0; --n) {
    for (size_t i = 0; i < directions.size(); ++i)
      loop.Set(i, directions[i].BeginSpan(n * first.span_visits), directions[i].state());
    loop.Run(BackwardTiles, BackwardSteps);
    for (const BackwardPass& direction : directions) direction.EndSpan(ones);
  }
  for (const BackwardPass& direction : directions) direction.Finish();
}

}  // namespace lstm

void LstmForward(Gpu& gpu, const LstmProblem& problem, const LstmResults& results) {
  gpu.CopyOrZero(nullptr, problem.frames * problem.batch * problem.output_size(), results.output);
  lstm::ForDirections(gpu, problem, results,
                      [&](auto passes, auto plan) { lstm::Forward(passes, plan, results); });
}

void LstmBackward(Gpu& gpu, const LstmProblem& problem, const LstmResults& results,
                  const LstmGradients& gradients) {
  const auto zero = [&](float* sum, int64_t count) { gpu.CopyOrZero(nullptr, count, sum); };
  zero(gradients.input, problem.frames * problem.batch * problem.input_size);
  for (int64_t d = 0; d < std::ssize(problem.directions); ++d) {
    const LstmDirectionGradients& wanted = gradients.directions[d];
    zero(wanted.input_weights.data, problem.input_size * 4 * problem.hidden);
    zero(wanted.recurrent_weights.data, problem.hidden * 4 * problem.hidden);
    zero(wanted.bias, 4 * problem.hidden);
    zero(wanted.second_bias, 4 * problem.hidden);
    if (const auto& sparse = problem.directions[d].sparse_weights) {
      zero(wanted.sparse_blocks, sparse->block_count * sparse->block_size * sparse->block_size);
    }
  }
  lstm::ForDirections(gpu, problem, results,
                      [&](auto passes, auto plan) { lstm::Backward(passes, plan, gradients); });
}

}  // namespace cairn::ops::cuda
