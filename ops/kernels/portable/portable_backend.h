// The part of a backend that is the same source on every device. See portable.h for `Device`.
#pragma once

#include "ops/kernels/backend.h"
#include "ops/kernels/portable/lstm_2d_grid.h"
#include "ops/kernels/portable/transducer_bands.h"
#include "ops/kernels/portable/transducer_loss.h"

namespace cairn::ops {

template <typename Device>
class PortableBackend : public Backend {
 public:
  void Narrow(const int64_t* wide, int64_t count, int32_t* narrow) override {
    ops::Narrow(device(), wide, count, narrow);
  }
  void CheckLengths(const int32_t* lengths, int64_t count, int64_t limit) override {
    ops::CheckLengths(device(), lengths, count, limit);
  }
  void CheckLabels(const PaddedLabels& labels) override { ops::CheckLabels(device(), labels); }
  void MaskFromLengths(const int32_t* lengths, int64_t frames, int64_t batch,
                       float* mask) override {
    ops::MaskFromLengths(device(), lengths, frames, batch, mask);
  }
  void LengthsFromMask(const float* mask, int64_t frames, int64_t batch,
                       int32_t* lengths) override {
    ops::LengthsFromMask(device(), mask, frames, batch, lengths);
  }
  void MarkShorter(const int32_t* lengths, int64_t batch, int64_t width,
                   int32_t* shorter) override {
    ops::MarkShorter(device(), lengths, batch, width, shorter);
  }
  void PlaceBlocks(const float* layout, int64_t count, int64_t blocks, int32_t* places) override {
    ops::PlaceBlocks(device(), layout, count, blocks, places);
  }
  void Lstm2dForward(const Lstm2dProblem& problem, const Lstm2dResults& results) override {
    lstm_2d::Forward(device(), problem, results);
  }
  void Lstm2dBackward(const Lstm2dProblem& problem, const Lstm2dResults& results,
                      const Lstm2dGradients& gradients) override {
    lstm_2d::Backward(device(), problem, results, gradients);
  }
  void SpreadToChunks(const Chunking& chunking, const Spreading& spreading) override {
    ops::SpreadToChunks(device(), chunking, spreading);
  }
  void CollectFromChunks(const Chunking& chunking, const Collecting& collecting) override {
    ops::CollectFromChunks(device(), chunking, collecting);
  }
  void WriteCtcAutomata(const CtcAutomata& automata, int32_t* edges, float* weights,
                        int32_t* start_end_states) override {
    ops::WriteCtcAutomata(device(), automata, edges, weights, start_end_states);
  }
  void TransducerForward(const TransducerProblem& problem, float* loss) override {
    transducer::Forward(device(), problem, loss);
  }
  void TransducerBackward(const TransducerProblem& problem, const float* grad_loss,
                          float* grad_logits) override {
    transducer::Backward(device(), problem, grad_loss, grad_logits);
  }
  void ChooseBands(const TransducerLattices& whole, const StepShares* shares, int64_t band,
                   int32_t* starts) override {
    transducer::ChooseBands(device(), whole, shares, band, starts);
  }
  void GatherBands(const Banding& banding, const float* by_position, float* by_cell) override {
    transducer::GatherBands(device(), banding, by_position, by_cell);
  }
  void SumBands(const Banding& banding, const float* by_cell, float* by_position) override {
    transducer::SumBands(device(), banding, by_cell, by_position);
  }
  void NextEditRows(const EditStep& step, int32_t* rows) override {
    ops::NextEditRows(device(), step, rows);
  }

 private:
  friend Device;
  explicit PortableBackend(LendMemory lend) : Backend(std::move(lend)) {}
  Device& device() { return static_cast<Device&>(*this); }
};

}  // namespace cairn::ops
