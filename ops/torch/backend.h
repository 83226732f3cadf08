// The kernels of one kind of device, behind one interface so that each binding is written once.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "ops/kernels/ctc.h"
#include "ops/kernels/lstm.h"

namespace cairn::ops {

// Device memory until the call ends, filled from host memory unless `contents` is null.
using LendMemory = std::function<void*(int64_t bytes, const void* contents)>;

// Pointers are to device memory. See ops/kernels for what each function does.
class Backend {
 public:
  explicit Backend(LendMemory lend) : lend_(std::move(lend)) {}
  virtual ~Backend() = default;

  template <typename T>
  T* Scratch(int64_t count) {
    return static_cast<T*>(lend_(count * sizeof(T), nullptr));
  }
  template <typename T>
  const T* Upload(const std::vector<T>& values) {
    return static_cast<const T*>(lend_(values.size() * sizeof(T), values.data()));
  }

  virtual void CtcForward(const CtcProblem& problem, float* loss, float* saved) = 0;
  virtual void CtcBackward(const CtcProblem& problem, const float* saved, const float* grad_loss,
                           float* grad_logits) = 0;
  virtual void LstmForward(const LstmProblem& problem, const LstmResults& results) = 0;
  virtual void LstmBackward(const LstmProblem& problem, const LstmResults& results,
                            const LstmGradients& gradients) = 0;

 private:
  LendMemory lend_;
};

// `device` is "cpu" or "cuda". Throws std::invalid_argument if this build has no kernels for it.
std::unique_ptr<Backend> NewBackend(const std::string& device, LendMemory lend);

}  // namespace cairn::ops
