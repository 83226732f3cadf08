// The gRPC service for workers. It passes the messages of each stream to the engine and back.
#include <deque>
#include <mutex>
#include <optional>

#include "cairn/v1/worker.grpc.pb.h"
#include "server/service/engine/engine.h"
#include "server/service/services.h"

namespace cairn::server {
namespace {

// One worker's connection, driven by callbacks so that a thousand workers need no thousand threads.
// It owns itself until gRPC is done with it; the engine may hold it for longer.
class Stream final : public grpc::ServerBidiReactor<v1::WorkRequest, v1::WorkResponse>,
                     public WorkerLink {
 public:
  static Stream* Open(Engine& engine, const absl::Status& allowed) {
    const auto stream = std::make_shared<Stream>(engine);
    stream->self_ = stream;
    if (allowed.ok()) {
      stream->ReadNext();
    } else {
      stream->Close(allowed);
    }
    return stream.get();
  }

  explicit Stream(Engine& engine) : engine_(engine) {}

  void Send(v1::WorkResponse message) override {
    const std::lock_guard lock(mutex_);
    if (closing_) return;
    outgoing_.push_back(std::move(message));
    if (outgoing_.size() == 1) StartWrite(&outgoing_.front());
  }

  void Close(const absl::Status& reason) override {
    const std::lock_guard lock(mutex_);
    if (closing_) return;
    closing_ = ToGrpc(reason);
    if (outgoing_.empty()) Finish(*closing_);
  }

 private:
  void ReadNext() {
    const std::lock_guard lock(mutex_);
    if (closing_) return;
    incoming_ = std::make_unique<v1::WorkRequest>();
    StartRead(incoming_.get());
  }

  void OnReadDone(bool ok) override {
    if (!ok) return Close(absl::OkStatus());
    std::unique_lock lock(mutex_);
    std::unique_ptr<v1::WorkRequest> message = std::move(incoming_);
    lock.unlock();
    engine_.Deliver(self_, std::move(message));
    ReadNext();
  }

  void OnWriteDone(bool ok) override {
    const std::lock_guard lock(mutex_);
    outgoing_.pop_front();
    if (!ok && !closing_) closing_ = grpc::Status(grpc::StatusCode::UNAVAILABLE, "");
    if (closing_) {
      Finish(*closing_);
    } else if (!outgoing_.empty()) {
      StartWrite(&outgoing_.front());
    }
  }

  void OnDone() override {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Stream> last_use = std::move(self_);
    lock.unlock();
    engine_.Deliver(last_use, nullptr);
  }

  Engine& engine_;
  std::shared_ptr<Stream> self_;
  // gRPC orders its callbacks itself, but only this lock shows that to the thread sanitizer.
  std::mutex mutex_;
  std::unique_ptr<v1::WorkRequest> incoming_;  // Guarded by mutex_.
  std::deque<v1::WorkResponse> outgoing_;      // The first is being written. Guarded by mutex_.
  std::optional<grpc::Status> closing_;        // Guarded by mutex_.
};

class WorkerService final : public v1::WorkerService::CallbackService {
 public:
  WorkerService(Engine& engine, std::string token) : engine_(engine), token_(std::move(token)) {}

  grpc::ServerBidiReactor<v1::WorkRequest, v1::WorkResponse>* Work(
      grpc::CallbackServerContext* context) override {
    return Stream::Open(engine_, Authenticate(*context, token_));
  }

 private:
  Engine& engine_;
  const std::string token_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeWorkerService(Engine& engine, std::string token) {
  return std::make_unique<WorkerService>(engine, std::move(token));
}

}  // namespace cairn::server
