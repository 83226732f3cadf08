// The server's side of its talk with workers. It turns their messages into events for the
// scheduler, and the scheduler's commands into messages for them.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "cairn/v1/worker.pb.h"
#include "server/service/ledger/ledger.h"

namespace cairn::server {

// One connection. Neither method blocks, and both do nothing once it has ended.
class WorkerLink {
 public:
  virtual ~WorkerLink() = default;
  virtual void Send(v1::WorkResponse message) = 0;
  virtual void Close(const absl::Status& reason) = 0;
};

// Only the engine's thread uses it.
class WorkerDesk {
 public:
  void Receive(Ledger& ledger, const std::shared_ptr<WorkerLink>& link, v1::WorkRequest& message);
  void Closed(Ledger& ledger, const WorkerLink& link);

  // Sends the commands, which must have been committed. Returns whether that gave the scheduler new
  // events, as it does when an assignment cannot be built.
  bool CarryOut(Ledger& ledger, const std::vector<core::Command>& commands);

  // Forgets every connection, for a new scheduler.
  void HangUp(const absl::Status& reason);

  // Whether workers or progress have changed since the last call.
  bool TakeHasNews() { return std::exchange(has_news_, false); }

 private:
  absl::Status Greet(Ledger& ledger, const std::shared_ptr<WorkerLink>& link,
                     const v1::Hello& hello);
  void TakeReport(Ledger& ledger, core::WorkerId worker, v1::Report& message);
  void Drop(core::WorkerId worker, const absl::Status& reason);

  std::map<core::WorkerId, std::shared_ptr<WorkerLink>> links_;
  std::map<const WorkerLink*, core::WorkerId> workers_;
  std::map<core::WorkerId, v1::WorkResponse> outgoing_;
  bool has_news_ = false;
};

}  // namespace cairn::server
