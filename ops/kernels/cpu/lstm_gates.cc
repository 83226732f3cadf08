#include "ops/kernels/cpu/lstm_gates.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/kernels/cpu/lstm_gates.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

#include "ops/kernels/cpu/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cairn::ops::HWY_NAMESPACE {

void Activate(const LstmProblem& problem, float* gates) {
  const int64_t size = problem.hidden;
  const GateOrder order = problem.gates;
  const Vector forget_bias = Splat(problem.forget_bias);
  for (int64_t j = 0; j < size; j += kLanes) {
    const int64_t n = size - j;
    float* input = gates + order.input * size + j;
    float* forget = gates + order.forget * size + j;
    float* candidate = gates + order.candidate * size + j;
    float* output = gates + order.output * size + j;
    const Vector i = Sigmoid(Load(input, n));
    const Vector f = Sigmoid(Load(forget, n) + forget_bias);
    const Vector g = Tanh(Load(candidate, n));
    const Vector o = Sigmoid(Load(output, n));
    Store(i, input, n);
    Store(f, forget, n);
    Store(g, candidate, n);
    Store(o, output, n);
  }
}

void Advance(const LstmProblem& problem, const float* gates, float* c, float* h, float* output,
             float* saved_c) {
  const int64_t size = problem.hidden;
  const GateOrder order = problem.gates;
  for (int64_t j = 0; j < size; j += kLanes) {
    const int64_t n = size - j;
    const Vector i = Load(gates + order.input * size + j, n);
    const Vector f = Load(gates + order.forget * size + j, n);
    const Vector g = Load(gates + order.candidate * size + j, n);
    const Vector o = Load(gates + order.output * size + j, n);
    const Vector cell = hn::MulAdd(f, Load(c + j, n), i * g);
    const Vector result = o * Tanh(cell);
    Store(cell, c + j, n);
    if (saved_c) Store(cell, saved_c + j, n);
    Store(result, h + j, n);
    Store(result, output + j, n);
  }
}

void Reverse(const LstmProblem& problem, const float* gates, const float* previous_c,
             const float* c, const float* grad_output, const float* grad_h, float* grad_c,
             float* grad_gates) {
  const int64_t size = problem.hidden;
  const GateOrder order = problem.gates;
  const Vector one = Splat(1);
  for (int64_t j = 0; j < size; j += kLanes) {
    const int64_t n = size - j;
    const Vector i = Load(gates + order.input * size + j, n);
    const Vector f = Load(gates + order.forget * size + j, n);
    const Vector g = Load(gates + order.candidate * size + j, n);
    const Vector o = Load(gates + order.output * size + j, n);
    const Vector squashed = Tanh(Load(c + j, n));
    const Vector dh = Load(grad_output + j, n) + Load(grad_h + j, n);
    const Vector dc =
        hn::MulAdd(dh * o, hn::NegMulAdd(squashed, squashed, one), Load(grad_c + j, n));
    Store(dc * f, grad_c + j, n);
    Store(dc * g * i * (one - i), grad_gates + order.input * size + j, n);
    Store(dc * Load(previous_c + j, n) * f * (one - f), grad_gates + order.forget * size + j, n);
    Store(dc * i * hn::NegMulAdd(g, g, one), grad_gates + order.candidate * size + j, n);
    Store(dh * squashed * o * (one - o), grad_gates + order.output * size + j, n);
  }
}

}  // namespace cairn::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cairn::ops {

HWY_EXPORT(Activate);
HWY_EXPORT(Advance);
HWY_EXPORT(Reverse);

void ActivateGates(const LstmProblem& problem, float* gates) {
  HWY_DYNAMIC_DISPATCH(Activate)(problem, gates);
}

void AdvanceCell(const LstmProblem& problem, const float* gates, float* c, float* h, float* output,
                 float* saved_c) {
  HWY_DYNAMIC_DISPATCH(Advance)(problem, gates, c, h, output, saved_c);
}

void ReverseCell(const LstmProblem& problem, const float* gates, const float* previous_c,
                 const float* c, const float* grad_output, const float* grad_h, float* grad_c,
                 float* grad_gates) {
  HWY_DYNAMIC_DISPATCH(Reverse)
  (problem, gates, previous_c, c, grad_output, grad_h, grad_c, grad_gates);
}

}  // namespace cairn::ops
#endif
