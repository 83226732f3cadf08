// Replays a batch's forward and backward pass as one graph of kernels, which spares the host the
// thousands of calls that would otherwise keep a fast GPU waiting.
#pragma once

#include <functional>
#include <map>

#include "worker/toolkit/train/input/feeder.h"

namespace cairn::train {

// A shape's first batch runs as usual, its second is recorded, and later ones are replayed. All
// three run the same kernels, so results do not depend on which it was.
class Replays {
 public:
  using Pass = std::function<at::Tensor(const BatchTensors&)>;

  // Notes a shape that is to come, so that recordings leave it the memory that it will need.
  void Expect(BatchShape shape);
  at::Tensor Run(const BatchTensors& batch, const Pass& pass);
  // For when passes are going to do other work, as after a frozen weight has thawed.
  void Forget();

 private:
  struct Recording {
    bool is_possible = false;
    BatchTensors inputs;
    at::Tensor result;
    std::function<void()> replay;
  };

  // The memory of a pass grows with the frames in some layers, and with their square in attention.
  struct Extent {
    void Include(BatchShape shape);

    double frames = 1;
    double frame_pairs = 1;
  };

  bool HasRoomForAnother();
  BatchTensors InputsLike(const BatchTensors& batch);
  void SayOnce(const char* reason);

  std::map<BatchShape, Recording> recordings_;
  std::function<void()> outdated_;
  int recorded_ = 0;
  Extent expected_;
  Extent seen_;
  at::Tensor frames_;  // The recordings' frames lie in this, or in one that it replaced.
  bool has_said_ = false;
};

}  // namespace cairn::train
