// What the LSTM's two time loops, lstm_tiles.cuh and lstm_steps.cuh, share.
#pragma once

#include "ops/cuda/gpu.cuh"

namespace cairn::ops::cuda {

// One direction of an LstmProblem, in a form that kernels can take by value. Frames are numbered by
// visit, and arrays by frame are (visits, batch, ...).
struct Cell {
  int64_t batch;
  int64_t hidden;
  int64_t first_frame;
  int64_t step;
  const float* mask;
  GateOrder order;
  float forget_bias;
  const float* bias;
  const float* second_bias;
  bool clears_h;

  // A row of the problem's own (frames, batch, ...) arrays.
  constexpr int64_t Source(int64_t visit, int64_t b) const {
    return (first_frame + visit * step) * batch + b;
  }

  // Which quarter of the pre-activation is the input, forget, candidate or output gate, for 0 to 3.
  constexpr int Gate(int i) const {
    return i == 0 ? order.input : i == 1 ? order.forget : i == 2 ? order.candidate : order.output;
  }

  __device__ float Activate(int gate, int64_t unit, float x) const {
    if (bias) x += bias[gate * hidden + unit];
    if (second_bias) x += second_bias[gate * hidden + unit];
    if (gate == order.forget) x += forget_bias;
    return gate == order.candidate ? tanhf(x) : Logistic(x);
  }
};

// Some consecutive visits. Their `gates` and `grad_gates` begin with the first of them.
struct Visits {
  int64_t begin;
  int64_t end;
  float* gates;
};

struct ForwardState {
  float* c;  // (batch, hidden)
  float* h;  // (2, batch, hidden): visit v reads half v % 2 and writes the other.
  Matrix output;
  float* saved_cells;  // Or null.
};

struct BackwardState {
  float* grad_c;  // (batch, hidden)
  float* grad_h;
  ConstMatrix grad_output;
  const float* initial_c;  // Or null.
  const float* saved_cells;
  bool gates_are_activated;
  float* grad_gates;  // May be the gates themselves. Zero for masked frames.
};

// One unit of one sequence at one visit, going backward. All that it needs is read when it is made,
// so that the wait for memory can pass while the later frame's share of the gradient arrives.
class UnitBackward {
 public:
  __device__ UnitBackward(const Cell& cell, const Visits& visits, const BackwardState& state,
                          int64_t v, int64_t b, int64_t unit)
      : cell_(cell),
        state_(state),
        unit_(unit),
        place_(b * cell.hidden + unit),
        first_gate_(((v - visits.begin) * cell.batch + b) * 4 * cell.hidden + unit) {
    const int64_t size = cell.batch * cell.hidden;
    mask_ = cell.mask[cell.Source(v, b)];
#pragma unroll
    for (int i = 0; i < 4; ++i) gates_[i] = visits.gates[first_gate_ + Gate(i) * cell.hidden];
    c_ = state.saved_cells[v * size + place_];
    previous_c_ = v > 0             ? state.saved_cells[(v - 1) * size + place_]
                  : state.initial_c ? state.initial_c[place_]
                                    : 0;
    grad_c_ = state.grad_c[place_];
    grad_h_ = state.grad_h[place_];
    grad_output_ = state.grad_output.Row(cell.Source(v, b))[unit];
  }

  __device__ bool is_active() const { return mask_ != 0; }

  // Moves the state's gradients one frame back, but for the product with the recurrent weights.
  // Stores and returns those of the input, forget, candidate and output gate.
  __device__ float4 Finish(float from_later_frame) const {
    float gradients[4] = {};
    if (is_active()) {
      const auto activation = [&](int i) {
        return state_.gates_are_activated ? gates_[i] : cell_.Activate(Gate(i), unit_, gates_[i]);
      };
      const float input = activation(0), forget = activation(1);
      const float candidate = activation(2), output = activation(3), squashed = tanhf(c_);
      const float dh = grad_h_ + from_later_frame + grad_output_;
      const float dc = grad_c_ + dh * output * (1 - squashed * squashed);
      gradients[0] = dc * candidate * input * (1 - input);
      gradients[1] = dc * previous_c_ * forget * (1 - forget);
      gradients[2] = dc * input * (1 - candidate * candidate);
      gradients[3] = dh * squashed * output * (1 - output);
      state_.grad_c[place_] = dc * forget;
    }
    state_.grad_h[place_] = is_active() || cell_.clears_h ? 0 : grad_h_ + from_later_frame;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      state_.grad_gates[first_gate_ + Gate(i) * cell_.hidden] = gradients[i];
    return {gradients[0], gradients[1], gradients[2], gradients[3]};
  }

 private:
  __device__ int Gate(int i) const { return cell_.Gate(i); }

  const Cell& cell_;
  const BackwardState& state_;
  int64_t unit_;
  int64_t place_;
  int64_t first_gate_;
  float mask_;
  float gates_[4];
  float c_;
  float previous_c_;
  float grad_c_;
  float grad_h_;
  float grad_output_;
};

}  // namespace cairn::ops::cuda
