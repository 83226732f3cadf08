#include <algorithm>
#include <cstring>
#include <functional>

#include "ops/kernels/cpu/block_sparse.h"
#include "ops/kernels/cpu/buffer.h"
#include "ops/kernels/cpu/cpu_loops.h"
#include "ops/kernels/cpu/matrix.h"
#include "ops/kernels/portable/portable_backend.h"
#include "ops/kernels/portable/transducer_simple_gradients.h"

namespace cairn::ops {
namespace {

SimpleTransducerProblem OnlySequence(SimpleTransducerProblem p, int64_t b) {
  TransducerLattices& lattices = p.lattices;
  lattices.batch = 1;
  lattices.logit_lengths += b;
  lattices.targets += b * lattices.max_labels;
  lattices.target_lengths += b;
  p.encoder_logits += b * lattices.frames * lattices.classes;
  p.predictor_logits += b * lattices.band * lattices.classes;
  p.shares += b * lattices.CellCount();
  return p;
}

// A sequence that is worked on alone has its scratch arrays in the cache, and leaves them to the
// next. If there are fewer sequences than threads, the threads share each one instead.
void ForSequences(const TransducerLattices& all, const std::function<void(int64_t)>& task) {
  ParallelFor(all.batch, all.batch < AvailableThreads() ? 0 : 200 * all.CellCount(), task);
}

class CpuBackend final : public PortableBackend<CpuBackend>, public CpuLoops {
 public:
  CpuBackend()
      : PortableBackend([this](int64_t bytes, const void* contents) {
          char* memory = scratch_.emplace_back(bytes).data();
          if (contents) std::memcpy(memory, contents, bytes);
          return memory;
        }) {}

  static PackedMatrix Prepare(ConstMatrix b) { return PackedMatrix(b); }
  static void Multiply(ConstMatrix a, const PackedMatrix& b, Matrix c, bool accumulate) {
    ops::Multiply(a, b, c, accumulate ? c : Matrix());
  }
  static void Multiply(ConstMatrix a, ConstMatrix b, Matrix c, bool accumulate) {
    ops::Multiply(a, b, c, accumulate);
  }
  static void SumTransducerPaths(const transducer::Paths& paths) {
    const TransducerLattices& all = paths.lattices;
    ParallelFor(paths.Directions() * all.batch, 100 * all.CellCount(), [&](int64_t task) {
      const int64_t b = task % all.batch;
      if (task >= all.batch) {
        for (int64_t t = 0; t < all.logit_lengths[b]; ++t) {
          for (int64_t i = 0; i < all.band; ++i) paths.SumFromStart(b, t, all.BandStart(b, t) + i);
        }
        return;
      }
      for (int64_t t = all.logit_lengths[b] - 1; t >= 0; --t) {
        for (int64_t i = all.band - 1; i >= 0; --i) paths.SumToEnd(b, t, all.BandStart(b, t) + i);
      }
    });
  }

  void LstmForward(const LstmProblem& problem, const LstmResults& results) override {
    ops::LstmForward(problem, results);
  }
  void LstmBackward(const LstmProblem& problem, const LstmResults& results,
                    const LstmGradients& gradients) override {
    ops::LstmBackward(problem, results, gradients);
  }
  void MultiplySparse(ConstMatrix a, const BlockSparseMatrix& b, Matrix c) override {
    PackedBlockSparse(b).MultiplyInto(a, c, /*accumulate=*/false);
  }
  void BlockGradients(ConstMatrix a, ConstMatrix grad_c, const BlockSparseMatrix& b,
                      float* grad_blocks) override {
    std::fill_n(grad_blocks, b.block_count * b.block_size * b.block_size, 0.0F);
    AddBlockGradients(a, grad_c, b, grad_blocks);
  }
  void CtcForward(const CtcProblem& problem, float* loss, float* saved) override {
    ops::CtcForward(problem, loss, saved);
  }
  void CtcBestPath(const CtcProblem& p, const ViterbiResults& path) override {
    const CtcAutomata automata{p.batch, p.max_labels, p.targets, p.target_lengths, p.blank};
    const int64_t count = automata.EdgeCount();
    int32_t* edges = Scratch<int32_t>(4 * count);
    float* weights = Scratch<float>(count);
    int32_t* ends = Scratch<int32_t>(2 * p.batch);
    WriteCtcAutomata(automata, edges, weights, ends);
    Viterbi({p.frames, p.batch, p.classes, p.logits, p.time_major, p.logit_lengths},
            SplitAutomata({p.batch, count, edges, weights, ends}, p.classes,
                          WeightSign::kLogProbabilities),
            path);
  }
  void CtcAlongPath(const CtcProblem& problem, const ViterbiResults& path, float* loss,
                    float* saved) override {
    ops::CtcAlongPath(problem, path, loss, saved);
  }
  void CtcBackward(const CtcProblem& problem, const float* saved, const float* grad_loss,
                   float* grad_logits) override {
    ops::CtcBackward(problem, saved, grad_loss, grad_logits);
  }
  void BaumWelch(const FrameScores& costs, const std::vector<Automaton>& automata, float* fwdbwd,
                 float* obs_scores) override {
    ops::BaumWelch(costs, automata, fwdbwd, obs_scores);
  }
  void Viterbi(const FrameScores& scores, const std::vector<Automaton>& automata,
               const ViterbiResults& results) override {
    ops::Viterbi(scores, automata, results);
  }
  void SimpleTransducerForward(const SimpleTransducerProblem& p, float* loss) override {
    ForSequences(p.lattices, [&](int64_t b) {
      CpuBackend own;
      transducer::SimpleForward(own, OnlySequence(p, b), loss + b);
    });
  }
  void SimpleTransducerBackward(const SimpleTransducerProblem& p, const float* grad_loss,
                                float* grad_encoder, float* grad_predictor) override {
    ForSequences(p.lattices, [&](int64_t b) {
      const auto part = [&](float* gradient, int64_t rows) {
        return gradient ? gradient + b * rows * p.lattices.classes : nullptr;
      };
      CpuBackend own;
      transducer::SimpleBackward(own, OnlySequence(p, b), grad_loss + b,
                                 part(grad_encoder, p.lattices.frames),
                                 part(grad_predictor, p.lattices.band));
    });
  }
  void EditDistances(const EditPairs& pairs, EditResult kind, int32_t* results) override {
    ops::EditDistances(pairs, kind, results);
  }
  void ReduceNextEditRows(const EditStep& step, const EditCandidates& candidates,
                          int32_t* results) override {
    ops::ReduceNextEditRows(step, candidates, results);
  }

 private:
  std::vector<Buffer<char>> scratch_;
};

}  // namespace

std::unique_ptr<Backend> NewCpuBackend() { return std::make_unique<CpuBackend>(); }

}  // namespace cairn::ops
