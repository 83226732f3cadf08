#include "ops/kernels/lstm.h"

#include <algorithm>
#include <functional>

#include "ops/kernels/cpu/block_sparse.h"
#include "ops/kernels/cpu/lstm_gates.h"
#include "ops/kernels/cpu/lstm_schedule.h"
#include "ops/kernels/cpu/matrix.h"
#include "ops/kernels/parallel.h"

namespace cairn::ops {
namespace {

using Span = LstmSchedule::Span;

void CopyOrZero(const float* from, int64_t count, float* to) {
  from ? std::copy_n(from, count, to) : std::fill_n(to, count, 0.0F);
}

void Zero(float* data, int64_t count) {
  if (data) std::fill_n(data, count, 0.0F);
}

// Dense or block-sparse recurrent weights, ready for a product per step.
class RecurrentWeights {
 public:
  RecurrentWeights(const LstmDirection& direction, bool transposed) {
    if (const auto& sparse = direction.sparse_weights) {
      sparse_.emplace(transposed ? sparse->Transposed() : *sparse);
    } else {
      const ConstMatrix& dense = direction.recurrent_weights;
      dense_ = PackedMatrix(transposed ? dense.Transposed() : dense);
    }
  }

  void MultiplyInto(ConstMatrix a, Matrix c, bool accumulate) const {
    if (sparse_) return sparse_->MultiplyInto(a, c, accumulate);
    Multiply(a, dense_, c, accumulate ? c : Matrix());
  }

 private:
  PackedMatrix dense_;
  std::optional<PackedBlockSparse> sparse_;
};

// What the forward and backward passes of one direction share.
class Pass {
 protected:
  Pass(const LstmProblem& problem, const LstmResults& results, int64_t index)
      : problem_(problem),
        direction_(problem.directions[index]),
        schedule_(problem, direction_),
        hidden_(problem.hidden),
        state_offset_(index * problem.batch * hidden_),
        output_{results.output + index * hidden_, problem.frames * problem.batch, hidden_,
                problem.output_size()},
        inputs_(problem.projects_input ? schedule_.most_span_rows : 0, problem.input_size),
        bias_(4 * hidden_) {
    for (const float* bias : {direction_.bias, direction_.second_bias}) {
      if (bias) AddRows({bias, 1, 4 * hidden_}, bias_.data());
    }
    if (!results.saved) return;
    float* saved = results.saved + index * problem.saved_per_direction();
    const int64_t rows = std::ssize(schedule_.rows);
    saved_cells_ = {saved, rows, hidden_};
    if (!problem.low_memory) saved_gates_ = {saved + rows * hidden_, rows, 4 * hidden_};
  }

  int64_t CellOf(int64_t row) const { return schedule_.rows[row].cell; }

  // Calls task(i, cell) for the span's rows, i counting from its first.
  void ForRows(const Span& span, int64_t floats,
               const std::function<void(int64_t, int64_t)>& task) const {
    ParallelRanges(span.rows, floats / 2, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) task(i, CellOf(span.first_row + i));
    });
  }

  Matrix GatherInputs(const Span& span, Matrix to) const {
    ForRows(span, to.columns, [&](int64_t i, int64_t cell) {
      std::copy_n(problem_.input + cell * to.columns, to.columns, to.Row(i));
    });
    return to.Rows(0, span.rows);
  }

  // Writes the input's share of the pre-activations.
  void ProjectInputs(const Span& span, const PackedMatrix& weights, Matrix gates) const {
    if (problem_.projects_input) {
      Multiply(GatherInputs(span, *inputs_), weights, gates, {.data = bias_.data()});
    } else {
      GatherInputs(span, gates);
    }
  }

  // Each thread takes every n-th slot through all steps of the span, so threads get equal work
  // and need not meet between frames. With too few slots for that, the products use the threads.
  void ForSlotGroups(const Span& span, const std::function<void(int64_t, int64_t)>& task) const {
    constexpr int64_t kFewestSlots = 4;
    const int64_t groups = std::clamp<int64_t>(
        schedule_.ActiveSlots(span.first_step) / kFewestSlots, 1, AvailableThreads());
    ParallelFor(groups, span.rows * hidden_ * (10 + hidden_ / 4),
                [&](int64_t group) { task(group, groups); });
  }

  // States are (batch, hidden) outside, and in slot order here.
  void LoadState(const float* from, Matrix state) const {
    for (int64_t slot = 0; slot < problem_.batch; ++slot) {
      CopyOrZero(from ? from + schedule_.sequences[slot] * hidden_ : nullptr, hidden_,
                 state.Row(slot));
    }
  }
  void StoreState(ConstMatrix state, float* to) const {
    for (int64_t slot = 0; to && slot < problem_.batch; ++slot) {
      std::copy_n(state.Row(slot), hidden_, to + schedule_.sequences[slot] * hidden_);
    }
  }
  template <typename T>
  T* OwnState(T* all_directions) const {
    return all_directions ? all_directions + state_offset_ : nullptr;
  }

  const LstmProblem& problem_;
  const LstmDirection& direction_;
  const LstmSchedule schedule_;
  const int64_t hidden_;
  const int64_t state_offset_;
  const Matrix output_;
  const ScratchMatrix inputs_;
  std::vector<float> bias_;
  Matrix saved_cells_;  // By row of the schedule.
  Matrix saved_gates_;
};

class ForwardPass : Pass {
 public:
  ForwardPass(const LstmProblem& problem, const LstmResults& results, int64_t index)
      : Pass(problem, results, index),
        results_(results),
        input_weights_(direction_.input_weights),
        recurrent_weights_(direction_, /*transposed=*/false),
        c_(problem.batch, hidden_),
        h_(problem.batch, hidden_) {}

  void Run() {
    LoadState(direction_.initial_c, *c_);
    LoadState(direction_.initial_h, *h_);
    const ScratchMatrix scratch(saved_gates_.data ? 0 : schedule_.most_span_rows, 4 * hidden_);
    for (const Span& span : schedule_.spans) {
      const Matrix gates = saved_gates_.data ? saved_gates_.Rows(span.first_row, span.rows)
                                             : scratch->Rows(0, span.rows);
      ProjectInputs(span, input_weights_, gates);
      ForSlotGroups(span, [&](int64_t group, int64_t groups) {
        for (int64_t step = span.first_step; step < span.end_step; ++step) {
          const int64_t first = schedule_.first_rows[step] - span.first_row;
          Step(step, group, groups, gates.Rows(first, schedule_.ActiveSlots(step)));
        }
      });
    }
    for (const int64_t cell : schedule_.skipped_cells) Zero(output_.Row(cell), hidden_);
    StoreState(*c_, OwnState(results_.final_c));
    StoreState(*h_, OwnState(results_.final_h));
  }

 private:
  void Step(int64_t step, int64_t group, int64_t groups, Matrix gates) {
    const int64_t first_row = schedule_.first_rows[step];
    const int64_t count = CeilDiv(gates.rows - group, groups);
    for (int64_t slot = group; slot < gates.rows; slot += groups) {
      if (schedule_.rows[first_row + slot].clears_h) Zero(h_->Row(slot), hidden_);
    }
    if (step > 0 || direction_.initial_h) {
      recurrent_weights_.MultiplyInto(h_->Rows(group, count, groups),
                                      gates.Rows(group, count, groups), /*accumulate=*/true);
    }
    for (int64_t slot = group; slot < gates.rows; slot += groups) {
      const int64_t row = first_row + slot;
      ActivateGates(problem_, gates.Row(slot));
      AdvanceCell(problem_, gates.Row(slot), c_->Row(slot), h_->Row(slot), output_.Row(CellOf(row)),
                  saved_cells_.data ? saved_cells_.Row(row) : nullptr);
    }
  }

  const LstmResults& results_;
  const PackedMatrix input_weights_;
  const RecurrentWeights recurrent_weights_;
  const ScratchMatrix c_;
  const ScratchMatrix h_;
};

class BackwardPass : Pass {
 public:
  BackwardPass(const LstmProblem& problem, const LstmResults& results,
               const LstmGradients& gradients, int64_t index, float* grad_input)
      : Pass(problem, results, index),
        given_(gradients),
        wanted_(gradients.directions[index]),
        grad_output_{gradients.output + index * hidden_, output_.rows, hidden_, output_.row_stride},
        grad_input_{grad_input, output_.rows, problem.input_size},
        recurrent_transposed_(direction_, /*transposed=*/true),
        initial_c_(problem.batch, hidden_),
        initial_h_(problem.batch, hidden_),
        grad_c_(problem.batch, hidden_),
        grad_h_(problem.batch, hidden_),
        previous_h_(schedule_.most_span_rows, hidden_),
        grad_gates_(schedule_.most_span_rows, 4 * hidden_),
        grad_bias_(4 * hidden_) {
    if (grad_input) input_transposed_ = PackedMatrix(direction_.input_weights.Transposed());
    if (problem.low_memory) {
      input_weights_ = PackedMatrix(direction_.input_weights);
      recurrent_weights_.emplace(direction_, /*transposed=*/false);
    }
  }

  void Run() {
    LoadState(direction_.initial_c, *initial_c_);
    LoadState(direction_.initial_h, *initial_h_);
    LoadState(OwnState(given_.final_c), *grad_c_);
    LoadState(OwnState(given_.final_h), *grad_h_);
    ZeroSums();
    for (auto span = schedule_.spans.rbegin(); span != schedule_.spans.rend(); ++span) {
      GatherPreviousH(*span);
      if (problem_.low_memory) RecomputeGates(*span);
      ForSlotGroups(*span, [&](int64_t group, int64_t groups) {
        for (int64_t step = span->end_step - 1; step >= span->first_step; --step) {
          Step(*span, step, group, groups);
        }
      });
      AddWeightGradients(*span);
      if (grad_input_.data) WriteInputGradient(*span);
    }
    if (grad_input_.data) {
      for (const int64_t cell : schedule_.skipped_cells) {
        Zero(grad_input_.Row(cell), grad_input_.columns);
      }
    }
    for (float* bias : {wanted_.bias, wanted_.second_bias}) {
      if (bias) std::ranges::copy(grad_bias_, bias);
    }
    StoreState(*grad_c_, wanted_.initial_c);
    StoreState(*grad_h_, wanted_.initial_h);
  }

 private:
  void ZeroSums() const {
    Zero(wanted_.input_weights.data, problem_.input_size * 4 * hidden_);
    Zero(wanted_.recurrent_weights.data, hidden_ * 4 * hidden_);
    if (const auto& sparse = direction_.sparse_weights) {
      Zero(wanted_.sparse_blocks, sparse->block_count * sparse->block_size * sparse->block_size);
    }
  }

  void GatherPreviousH(const Span& span) const {
    ParallelFor(span.end_step - span.first_step, span.rows * hidden_ / 2, [&](int64_t i) {
      const int64_t step = span.first_step + i;
      for (int64_t slot = 0; slot < schedule_.ActiveSlots(step); ++slot) {
        const int64_t row = schedule_.first_rows[step] + slot;
        const float* h = step == 0 ? initial_h_->Row(slot)
                                   : output_.Row(CellOf(schedule_.first_rows[step - 1] + slot));
        CopyOrZero(schedule_.rows[row].clears_h ? nullptr : h, hidden_,
                   previous_h_->Row(row - span.first_row));
      }
    });
  }

  // Every h is known by now, so this is one large product and no recurrence.
  void RecomputeGates(const Span& span) const {
    const Matrix gates = grad_gates_->Rows(0, span.rows);
    ProjectInputs(span, input_weights_, gates);
    recurrent_weights_->MultiplyInto(previous_h_->Rows(0, span.rows), gates, /*accumulate=*/true);
    ForRows(span, 12 * hidden_, [&](int64_t i, int64_t) { ActivateGates(problem_, gates.Row(i)); });
  }

  void Step(const Span& span, int64_t step, int64_t group, int64_t groups) const {
    const int64_t first_row = schedule_.first_rows[step];
    const int64_t active = schedule_.ActiveSlots(step);
    const Matrix grad_gates = grad_gates_->Rows(first_row - span.first_row, active);
    for (int64_t slot = group; slot < active; slot += groups) {
      const int64_t row = first_row + slot;
      const float* gates = problem_.low_memory ? grad_gates.Row(slot) : saved_gates_.Row(row);
      const float* previous_c = step == 0 ? initial_c_->Row(slot)
                                          : saved_cells_.Row(schedule_.first_rows[step - 1] + slot);
      ReverseCell(problem_, gates, previous_c, saved_cells_.Row(row), grad_output_.Row(CellOf(row)),
                  grad_h_->Row(slot), grad_c_->Row(slot), grad_gates.Row(slot));
    }
    if (step == 0 && !wanted_.initial_h) return;
    const int64_t count = CeilDiv(active - group, groups);
    recurrent_transposed_.MultiplyInto(grad_gates.Rows(group, count, groups),
                                       grad_h_->Rows(group, count, groups), /*accumulate=*/false);
    for (int64_t slot = group; slot < active; slot += groups) {
      if (schedule_.rows[first_row + slot].clears_h) Zero(grad_h_->Row(slot), hidden_);
    }
  }

  void AddWeightGradients(const Span& span) {
    const ConstMatrix grad_gates = grad_gates_->Rows(0, span.rows);
    if (wanted_.bias || wanted_.second_bias) AddRows(grad_gates, grad_bias_.data());
    if (wanted_.input_weights.data) {
      const Matrix inputs =
          problem_.low_memory ? inputs_->Rows(0, span.rows) : GatherInputs(span, *inputs_);
      Multiply(inputs.Transposed(), grad_gates, wanted_.input_weights, /*accumulate=*/true);
    }
    const int64_t zero_rows =
        span.first_step == 0 && !direction_.initial_h ? schedule_.ActiveSlots(0) : 0;
    const ConstMatrix h = previous_h_->Rows(zero_rows, span.rows - zero_rows);
    const ConstMatrix after_h = grad_gates.Rows(zero_rows, h.rows);
    if (wanted_.sparse_blocks) {
      AddBlockGradients(h, after_h, *direction_.sparse_weights, wanted_.sparse_blocks);
    } else if (wanted_.recurrent_weights.data) {
      Multiply(h.Transposed(), after_h, wanted_.recurrent_weights, /*accumulate=*/true);
    }
  }

  void WriteInputGradient(const Span& span) const {
    Matrix rows = grad_gates_->Rows(0, span.rows);
    if (problem_.projects_input) {
      Multiply(rows, input_transposed_, inputs_->Rows(0, span.rows));
      rows = *inputs_;
    }
    ForRows(span, rows.columns, [&](int64_t i, int64_t cell) {
      std::copy_n(rows.Row(i), rows.columns, grad_input_.Row(cell));
    });
  }

  const LstmGradients& given_;
  const LstmDirectionGradients& wanted_;
  const ConstMatrix grad_output_;
  const Matrix grad_input_;
  const RecurrentWeights recurrent_transposed_;
  PackedMatrix input_transposed_;
  PackedMatrix input_weights_;  // These two only to compute the gates again.
  std::optional<RecurrentWeights> recurrent_weights_;
  const ScratchMatrix initial_c_;
  const ScratchMatrix initial_h_;
  const ScratchMatrix grad_c_;
  const ScratchMatrix grad_h_;
  const ScratchMatrix previous_h_;
  const ScratchMatrix grad_gates_;
  std::vector<float> grad_bias_;
};

// With no more threads than directions, each thread takes a direction, and they share nothing. With
// more threads the directions take turns, and all threads work within each.
void ForDirections(const LstmProblem& problem, const std::function<void(int64_t)>& task) {
  const int64_t count = std::ssize(problem.directions);
  const int64_t cycles = problem.frames * problem.batch * problem.hidden * problem.hidden;
  ParallelFor(count, AvailableThreads() <= count ? cycles : 0, task);
}

}  // namespace

void LstmForward(const LstmProblem& problem, const LstmResults& results) {
  ForDirections(problem, [&](int64_t index) { ForwardPass(problem, results, index).Run(); });
}

void LstmBackward(const LstmProblem& problem, const LstmResults& results,
                  const LstmGradients& gradients) {
  const int64_t size = gradients.input ? problem.frames * problem.batch * problem.input_size : 0;
  const int64_t others = std::ssize(problem.directions) - 1;
  const Buffer<float> other_shares(others * size);
  ForDirections(problem, [&](int64_t index) {
    float* share = index == 0 || size == 0 ? gradients.input : &other_shares[(index - 1) * size];
    BackwardPass(problem, results, gradients, index, share).Run();
  });
  ParallelRanges(others > 0 ? size : 0, 1, [&](int64_t begin, int64_t end) {
    AddRows({&other_shares[begin], others, end - begin, size}, gradients.input + begin);
  });
}

}  // namespace cairn::ops
