// The LSTM around its time loop (lstm_steps.cuh): cuBLAS does the products over many frames.
#include "ops/cuda/gpu.cuh"
#include "ops/cuda/lstm_steps.cuh"

namespace cairn::ops::cuda {
namespace lstm {

// One direction, and how its visits are split into spans that share scratch memory.
struct Pass {
  Pass(Gpu& gpu, const LstmProblem& problem, const LstmResults& results, int64_t index)
      : gpu(gpu),
        problem(problem),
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

void Forward(const Pass& pass, float* final_c, float* final_h) {
  Gpu& gpu = pass.gpu;
  const LstmProblem& problem = pass.problem;
  LaunchShape shape;
  const StepWeights weights = PrepareSteps(pass, /*backward=*/false, shape);
  const ForwardState state{pass.NewState(pass.direction.initial_c),
                           pass.NewState(pass.direction.initial_h, 2), pass.output,
                           pass.saved_cells};
  const Matrix inputs = pass.NewSpanMatrix(problem.projects_input ? problem.input_size : 0);
  const Matrix gates = pass.saved_gates ? Matrix{pass.saved_gates, inputs.rows, 4 * problem.hidden}
                                        : pass.NewSpanMatrix(4 * problem.hidden);
  for (int64_t begin = 0; begin < pass.visits; begin += pass.span_visits) {
    const Visits span = pass.SpanAt(begin, gates.data);
    GatherInputs(pass, begin, pass.RowsOf(span, problem.projects_input ? inputs : gates));
    if (problem.projects_input) {
      gpu.Multiply(pass.RowsOf(span, inputs), pass.direction.input_weights,
                   pass.RowsOf(span, gates), false);
    }
    gpu.Launch(ForwardSteps, shape, pass.cell, weights, span, state);
  }
  gpu.CopyOrZero(state.c, pass.state_size, final_c);
  gpu.CopyOrZero(state.h + pass.visits % 2 * pass.state_size, pass.state_size, final_h);
}

void Backward(const Pass& pass, const LstmGradients& given, int64_t index) {
  Gpu& gpu = pass.gpu;
  const LstmProblem& problem = pass.problem;
  const LstmDirection& direction = pass.direction;
  const LstmDirectionGradients& wanted = given.directions[index];
  const int64_t hidden = problem.hidden;
  LaunchShape shape;
  const StepWeights weights = PrepareSteps(pass, /*backward=*/true, shape);
  const Matrix all_inputs = pass.NewSpanMatrix(problem.projects_input ? problem.input_size : 0);
  const Matrix all_previous_h = pass.NewSpanMatrix(hidden);
  const Matrix all_grad_gates = pass.NewSpanMatrix(4 * hidden);
  const ConstMatrix ones = RowOfOnes(gpu, all_inputs.rows);
  const BackwardState state{
      pass.NewState(Offset(given.final_c, index * pass.state_size)),
      pass.NewState(Offset(given.final_h, index * pass.state_size)),
      {given.output + index * hidden, pass.output.rows, hidden, pass.output.row_stride},
      direction.initial_c,
      pass.saved_cells,
      !problem.low_memory,
      all_grad_gates.data};

  for (int64_t n = CeilDiv(pass.visits, pass.span_visits) - 1; n >= 0; --n) {
    const Visits span = pass.SpanAt(n * pass.span_visits,
                                    problem.low_memory ? all_grad_gates.data : pass.saved_gates);
    const Matrix inputs = pass.RowsOf(span, all_inputs);
    const Matrix previous_h = pass.RowsOf(span, all_previous_h);
    const Matrix grad_gates = pass.RowsOf(span, all_grad_gates);
    if (problem.projects_input) GatherInputs(pass, span.begin, inputs);
    GatherPreviousH(pass, span.begin, previous_h);
    if (problem.low_memory) {
      gpu.Multiply(inputs, direction.input_weights, grad_gates, false);
      gpu.Multiply(previous_h, direction.recurrent_weights, grad_gates, true);
    }
    gpu.Launch(BackwardSteps, shape, pass.cell, weights, span, state);

    const auto add_gradient = [&](ConstMatrix factor, Matrix sum) {
      if (sum.data) gpu.Multiply(factor, grad_gates, sum, true);
    };
    add_gradient(inputs.Transposed(), wanted.input_weights);
    add_gradient(previous_h.Transposed(), wanted.recurrent_weights);
    add_gradient(ones.Columns(0, inputs.rows), {wanted.bias, 1, 4 * hidden});
    add_gradient(ones.Columns(0, inputs.rows), {wanted.second_bias, 1, 4 * hidden});
    if (wanted.sparse_blocks)
      AddBlockGradients(gpu, previous_h, grad_gates, *direction.sparse_weights,
                        wanted.sparse_blocks);
    if (!given.input) continue;
    if (problem.projects_input)
      gpu.Multiply(grad_gates, direction.input_weights.Transposed(), inputs, false);
    AddToInputGradient(pass, span.begin, problem.projects_input ? inputs : grad_gates, given.input);
  }
  gpu.CopyOrZero(state.grad_c, pass.state_size, wanted.initial_c);
  gpu.CopyOrZero(state.grad_h, pass.state_size, wanted.initial_h);
}

}  // namespace lstm

void LstmForward(Gpu& gpu, const LstmProblem& problem, const LstmResults& results) {
  gpu.CopyOrZero(nullptr, problem.frames * problem.batch * problem.output_size(), results.output);
  for (int64_t d = 0; problem.batch > 0 && d < std::ssize(problem.directions); ++d) {
    const lstm::Pass pass(gpu, problem, results, d);
    lstm::Forward(pass, lstm::Offset(results.final_c, d * pass.state_size),
                  lstm::Offset(results.final_h, d * pass.state_size));
  }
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
    if (problem.batch > 0) lstm::Backward(lstm::Pass(gpu, problem, results, d), gradients, d);
  }
}

}  // namespace cairn::ops::cuda
