// The server's side of its talk with workers: messages in, scheduler events; commands, messages
// out.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "cairn/v1/worker.pb.h"
#include "server/service/ledger.h"

namespace cairn::server {

// One connection. Neither method blocks, and both do nothing once it has ended.
class WorkerLink {
 public:
  virtual ~WorkerLink() = default;
  virtual void Send(v1::WorkResponse message) = 0;
  virtual void Close(const absl::Status& reason) = 0;
};

// For the engine's thread.
class WorkerDesk {
 public:
  void Receive(Ledger& ledger, const std::shared_ptr<WorkerLink>& link, v1::WorkRequest& message);
  void Closed(Ledger& ledger, const WorkerLink& link);

  // After the commit. Returns whether that gave the scheduler new events.
  bool CarryOut(Ledger& ledger, const std::vector<core::Command>& commands);

  // Forgets every connection, for a new scheduler.
  void HangUp(const absl::Status& reason);

  // Whether workers or progress have changed since the last call.
  bool TakeStirred() { return std::exchange(stirred_, false); }

 private:
  absl::Status Greet(Ledger& ledger, const std::shared_ptr<WorkerLink>& link,
                     const v1::Hello& hello);
  void TakeReport(Ledger& ledger, core::WorkerId worker, v1::Report& message);
  void Drop(core::WorkerId worker, const absl::Status& reason);

  std::map<core::WorkerId, std::shared_ptr<WorkerLink>> links_;
  std::map<const WorkerLink*, core::WorkerId> workers_;
  std::map<core::WorkerId, v1::WorkResponse> outgoing_;
  bool stirred_ = false;
};

// Everything that one node needs to run its share of an open attempt. kAborted: an output that it
// uses was withdrawn meanwhile. Other errors are the job's own.
absl::Status BuildAssignment(const Ledger& ledger, const core::Attempt& attempt, uint32_t node,
                             v1::Assignment& assignment);

}  // namespace cairn::server
