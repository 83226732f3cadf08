#include <utility>

#include "ops/cuda/backend.h"
#include "ops/cuda/gpu.cuh"
#include "ops/kernels/portable/portable_backend.h"
#include "ops/kernels/portable/transducer_simple_gradients.h"

namespace cairn::ops {
namespace cuda {

void Gpu::Multiply(ConstMatrix a, ConstMatrix b, Matrix c, bool accumulate) {
  if (c.rows == 0 || c.columns == 0) return;
  if (c.column_stride != 1)
    return Multiply(b.Transposed(), a.Transposed(), c.Transposed(), accumulate);
  // cuBLAS is column-major, so it is asked for c' = b' * a'.
  const auto operation = [](ConstMatrix m) {
    return m.column_stride == 1 ? CUBLAS_OP_N : CUBLAS_OP_T;
  };
  const auto leading = [](ConstMatrix m) {
    if (m.column_stride != 1) m = m.Transposed();
    return std::max<int64_t>({m.row_stride, m.columns, 1});
  };
  const float alpha = 1;
  const float beta = accumulate ? 1 : 0;
  const cublasStatus_t status =
      cublasSgemm_64(blas_, operation(b), operation(a), c.columns, c.rows, a.columns, &alpha,
                     b.data, leading(b), a.data, leading(a), &beta, c.data, leading(c));
  if (status != CUBLAS_STATUS_SUCCESS)
    throw std::runtime_error(std::string("cuBLAS: ") + cublasGetStatusString(status));
}

void Gpu::CopyOrZero(const float* from, int64_t count, float* to) {
  if (!to || count == 0) return;
  const size_t bytes = count * sizeof(float);
  Check(from ? cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream())
             : cudaMemsetAsync(to, 0, bytes, stream()));
}

class CudaBackend final : public PortableBackend<CudaBackend>, public Gpu {
 public:
  CudaBackend(cudaStream_t stream, cublasHandle_t blas, LendMemory lend)
      : PortableBackend(std::move(lend)), Gpu(stream, blas, *this) {}

  void LstmForward(const LstmProblem& problem, const LstmResults& results) override {
    cuda::LstmForward(*this, problem, results);
  }
  void LstmBackward(const LstmProblem& problem, const LstmResults& results,
                    const LstmGradients& gradients) override {
    cuda::LstmBackward(*this, problem, results, gradients);
  }
  void MultiplySparse(ConstMatrix a, const BlockSparseMatrix& b, Matrix c) override {
    cuda::MultiplySparse(*this, a, b, c);
  }
  void BlockGradients(ConstMatrix a, ConstMatrix grad_c, const BlockSparseMatrix& b,
                      float* grad_blocks) override {
    CopyOrZero(nullptr, b.block_count * b.block_size * b.block_size, grad_blocks);
    cuda::AddBlockGradients(*this, a, grad_c, b, grad_blocks);
  }
  void CtcForward(const CtcProblem& problem, float* loss, float* saved) override {
    cuda::CtcForward(*this, problem, loss, saved);
  }
  void CtcBestPath(const CtcProblem& problem, const ViterbiResults& path) override {
    cuda::CtcBestPath(*this, problem, path);
  }
  void CtcAlongPath(const CtcProblem& problem, const ViterbiResults& path, float* loss,
                    float* saved) override {
    cuda::CtcAlongPath(*this, problem, path, loss, saved);
  }
  void CtcBackward(const CtcProblem& problem, const float* saved, const float* grad_loss,
                   float* grad_logits) override {
    cuda::CtcBackward(*this, problem, saved, grad_loss, grad_logits);
  }
  void BaumWelch(const FrameScores& costs, const std::vector<Automaton>& automata, float* fwdbwd,
                 float* obs_scores) override {
    cuda::BaumWelch(*this, costs, automata, fwdbwd, obs_scores);
  }
  void Viterbi(const FrameScores& scores, const std::vector<Automaton>& automata,
               const ViterbiResults& results) override {
    cuda::Viterbi(*this, scores, automata, results);
  }
  void SimpleTransducerForward(const SimpleTransducerProblem& problem, float* loss) override {
    transducer::SimpleForward(*this, problem, loss);
  }
  void SimpleTransducerBackward(const SimpleTransducerProblem& problem, const float* grad_loss,
                                float* grad_encoder, float* grad_predictor) override {
    transducer::SimpleBackward(*this, problem, grad_loss, grad_encoder, grad_predictor);
  }
  void EditDistances(const EditPairs& pairs, EditResult kind, int32_t* results) override {
    cuda::EditDistances(*this, pairs, kind, results);
  }
  void ReduceNextEditRows(const EditStep& step, const EditCandidates& candidates,
                          int32_t* results) override {
    cuda::ReduceNextEditRows(*this, step, candidates, results);
  }
};

}  // namespace cuda

std::unique_ptr<Backend> NewCudaBackend(cudaStream_t stream, cublasHandle_t blas, LendMemory lend) {
  return std::make_unique<cuda::CudaBackend>(stream, blas, std::move(lend));
}

}  // namespace cairn::ops
