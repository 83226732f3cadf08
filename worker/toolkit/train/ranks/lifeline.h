// Lets the ranks of a gang notice at once that one of them has died. NCCL would wait for it until a
// timeout, with every GPU of the gang idle.
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "storage/files/file.h"
#include "worker/toolkit/train/ranks/rendezvous.h"

namespace cairn::train {

// The leader has a connection to each other rank. Nothing is sent on it until an orderly end, so
// one that closes without a word means a death.
class Lifeline {
 public:
  // Gives the leader's text to all ranks. The others pass an empty one.
  using Share = std::function<std::string(const std::string&)>;
  // Called on another thread, if this rank has not ended by itself within a second of the loss.
  using OnLoss = std::function<void(const std::string& message)>;

  static absl::StatusOr<std::unique_ptr<Lifeline>> Connect(const Rendezvous& rendezvous,
                                                           const Share& share, OnLoss on_loss);
  // Unless SayGoodbye came first, the other ranks take this for a death.
  ~Lifeline();

  void SayGoodbye();

 private:
  struct Peer {
    int32_t rank;
    Descriptor socket;
  };

  Lifeline(int rank, std::vector<Peer> peers, OnLoss on_loss);
  void Watch();
  void HangUp();

  const int rank_;
  const std::vector<Peer> peers_;
  const OnLoss on_loss_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool ending_ = false;  // Guarded by mutex_.
  std::thread watcher_;
};

}  // namespace cairn::train
