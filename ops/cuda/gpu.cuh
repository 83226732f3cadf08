// What the operators' kernels need of a GPU: launches, products and scratch memory.
#pragma once

#include <cublas_v2.h>

#include "ops/cuda/launcher.cuh"
#include "ops/kernels/backend.h"
#include "ops/kernels/portable/transducer_paths.h"

namespace cairn::ops::cuda {

class Gpu : public Launcher {
 public:
  using Team = Warp;

  Gpu(cudaStream_t stream, cublasHandle_t blas, Backend& memory)
      : Launcher(stream), blas_(blas), memory_(memory) {}

  Backend& memory() const { return memory_; }

  static ConstMatrix Prepare(ConstMatrix b) { return b; }
  void Multiply(ConstMatrix a, ConstMatrix b, Matrix c, bool accumulate);
  void SumTransducerPaths(const transducer::Paths& paths);
  // Either may be null: nothing is written to null, and null is read as zeros.
  void CopyOrZero(const float* from, int64_t count, float* to);

 private:
  cublasHandle_t blas_;
  Backend& memory_;
};

// Backend's functions of the same names.
void LstmForward(Gpu& gpu, const LstmProblem& problem, const LstmResults& results);
void LstmBackward(Gpu& gpu, const LstmProblem& problem, const LstmResults& results,
                  const LstmGradients& gradients);
void MultiplySparse(Gpu& gpu, ConstMatrix a, const BlockSparseMatrix& b, Matrix c);
void AddBlockGradients(Gpu& gpu, ConstMatrix a, ConstMatrix grad_c, const BlockSparseMatrix& b,
                       float* grad_blocks);
void CtcForward(Gpu& gpu, const CtcProblem& problem, float* loss, float* saved);
void CtcBestPath(Gpu& gpu, const CtcProblem& problem, const ViterbiResults& path);
void CtcAlongPath(Gpu& gpu, const CtcProblem& problem, const ViterbiResults& path, float* loss,
                  float* saved);
void CtcBackward(Gpu& gpu, const CtcProblem& problem, const float* saved, const float* grad_loss,
                 float* grad_logits);
void BaumWelch(Gpu& gpu, const FrameScores& costs, const std::vector<Automaton>& automata,
               float* fwdbwd, float* obs_scores);
void Viterbi(Gpu& gpu, const FrameScores& scores, const std::vector<Automaton>& automata,
             const ViterbiResults& results);
void EditDistances(Gpu& gpu, const EditPairs& pairs, EditResult kind, int32_t* results);
void ReduceNextEditRows(Gpu& gpu, const EditStep& step, const EditCandidates& candidates,
                        int32_t* results);

}  // namespace cairn::ops::cuda
