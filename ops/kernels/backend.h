// All kernels of one kind of device. The headers included here say what each computes. The CPU's
// kernels are in cpu/, those for CUDA in ops/cuda, and those that serve both in portable/.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "ops/kernels/arguments.h"
#include "ops/kernels/automata.h"
#include "ops/kernels/block_sparse.h"
#include "ops/kernels/chunk.h"
#include "ops/kernels/ctc.h"
#include "ops/kernels/ctc_automaton.h"
#include "ops/kernels/edit_batch.h"
#include "ops/kernels/lstm.h"
#include "ops/kernels/lstm_2d.h"
#include "ops/kernels/transducer.h"

namespace cairn::ops {

// Returns device memory that stays valid for as long as the backend's work needs it, filled from
// host memory unless `contents` is null. On a GPU that is all the memory a backend uses.
using LendMemory = std::function<void*(int64_t bytes, const void* contents)>;

// Pointers are to device memory, and their contents have been checked. Use it from one thread.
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

  virtual void Narrow(const int64_t* wide, int64_t count, int32_t* narrow) = 0;
  virtual void CheckLengths(const int32_t* lengths, int64_t count, int64_t limit) = 0;
  virtual void CheckLabels(const PaddedLabels& labels) = 0;
  virtual void MaskFromLengths(const int32_t* lengths, int64_t frames, int64_t batch,
                               float* mask) = 0;
  virtual void LengthsFromMask(const float* mask, int64_t frames, int64_t batch,
                               int32_t* lengths) = 0;
  virtual void MarkShorter(const int32_t* lengths, int64_t batch, int64_t width,
                           int32_t* shorter) = 0;
  virtual void PlaceBlocks(const float* layout, int64_t count, int64_t blocks, int32_t* places) = 0;

  virtual void LstmForward(const LstmProblem& problem, const LstmResults& results) = 0;
  virtual void LstmBackward(const LstmProblem& problem, const LstmResults& results,
                            const LstmGradients& gradients) = 0;
  virtual void Lstm2dForward(const Lstm2dProblem& problem, const Lstm2dResults& results) = 0;
  virtual void Lstm2dBackward(const Lstm2dProblem& problem, const Lstm2dResults& results,
                              const Lstm2dGradients& gradients) = 0;

  // c = a * b, and the gradient of b's blocks.
  virtual void MultiplySparse(ConstMatrix a, const BlockSparseMatrix& b, Matrix c) = 0;
  virtual void BlockGradients(ConstMatrix a, ConstMatrix grad_c, const BlockSparseMatrix& b,
                              float* grad_blocks) = 0;

  virtual void SpreadToChunks(const Chunking& chunking, const Spreading& spreading) = 0;
  virtual void CollectFromChunks(const Chunking& chunking, const Collecting& collecting) = 0;

  virtual void CtcForward(const CtcProblem& problem, float* loss, float* saved) = 0;
  virtual void CtcBestPath(const CtcProblem& problem, const ViterbiResults& path) = 0;
  virtual void CtcAlongPath(const CtcProblem& problem, const ViterbiResults& path, float* loss,
                            float* saved) = 0;
  virtual void CtcBackward(const CtcProblem& problem, const float* saved, const float* grad_loss,
                           float* grad_logits) = 0;
  virtual void WriteCtcAutomata(const CtcAutomata& automata, int32_t* edges, float* weights,
                                int32_t* start_end_states) = 0;
  virtual void BaumWelch(const FrameScores& costs, const std::vector<Automaton>& automata,
                         float* fwdbwd, float* obs_scores) = 0;
  virtual void Viterbi(const FrameScores& scores, const std::vector<Automaton>& automata,
                       const ViterbiResults& results) = 0;

  virtual void TransducerForward(const TransducerProblem& problem, float* loss) = 0;
  virtual void TransducerBackward(const TransducerProblem& problem, const float* grad_loss,
                                  float* grad_logits) = 0;
  virtual void SimpleTransducerForward(const SimpleTransducerProblem& problem, float* loss) = 0;
  virtual void SimpleTransducerBackward(const SimpleTransducerProblem& problem,
                                        const float* grad_loss, float* grad_encoder,
                                        float* grad_predictor) = 0;
  // Writes starts (batch, frames), from the shares of the simple loss.
  virtual void ChooseBands(const TransducerLattices& whole, const StepShares* shares, int64_t band,
                           int32_t* starts) = 0;
  virtual void GatherBands(const Banding& banding, const float* by_position, float* by_cell) = 0;
  virtual void SumBands(const Banding& banding, const float* by_cell, float* by_position) = 0;

  virtual void EditDistances(const EditPairs& pairs, EditResult kind, int32_t* results) = 0;
  virtual void NextEditRows(const EditStep& step, int32_t* rows) = 0;
  virtual void ReduceNextEditRows(const EditStep& step, const EditCandidates& candidates,
                                  int32_t* results) = 0;

 private:
  LendMemory lend_;
};

// Its scratch memory is freed with it.
std::unique_ptr<Backend> NewCpuBackend();

}  // namespace cairn::ops
