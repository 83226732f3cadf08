// Connects a verb to the workspace: through its server if one is up, and otherwise through a server
// in this process.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "client/lib/client.h"
#include "proto/workspace/endpoint.h"
#include "worker/agent/agent.h"

namespace cairn::server {
class Server;
}

namespace cairn::cli {

// Whether anything was ever submitted to it.
bool IsInUse(const Workspace& workspace);
absl::Status NoWorkspace(const Workspace& workspace);

// For the verbs that follow jobs while no server is up. It leaves the database alone, and fails
// once `patience` seconds have passed.
absl::Status AwaitServer(const Workspace& workspace, double patience);

// Ends the process. A server that is starting may wait long for the database and cannot be stopped
// otherwise, but it has nothing to lose yet.
[[noreturn]] void AbandonStart();

class Session {
 public:
  enum class Use {
    kLook,    // Where there is no workspace, it sees an empty one and leaves none behind.
    kSubmit,  // It creates the workspace.
    kRun,     // Its own server comes with a worker.
  };

  // Nothing is opened before the client's first call, and a call whose server goes away opens
  // again.
  explicit Session(Use use = Use::kLook, worker::Options worker_options = {});
  ~Session();

  client::Client& client() { return client_; }
  const Workspace& workspace() const { return workspace_; }
  const std::string& worker_name() const { return worker_options_.name; }

  // Whether calls go to a server in this process.
  bool owns_server() const { return owns_server_; }
  // Whether they go to the one in another process's `cairn run`.
  bool shares_a_run() const { return saw_embedded_server_ && !owns_server_; }
  // Whether this process's server stands in for a workspace that does not exist.
  bool is_scratch() const { return !scratch_.empty(); }

  // From now on, a call whose server goes away fails with kAborted instead of opening the database.
  void ForbidOwnServer() { may_own_server_ = false; }

  // From any thread: cancels calls and stops this process's jobs. A second time kills them.
  void Interrupt();

  // In place of a first call: starts this process's server if none is up, and says how another
  // process of this machine reaches it. The address is empty if one was up.
  absl::StatusOr<Endpoint> Lend();

  // If this process's worker has jobs, drains it. Returns how many.
  absl::StatusOr<int> DrainIfBusy();

  // Returns once this process's worker has ended, as it does after it is drained.
  void AwaitWorker();

  // Stops what runs in this process, and releases the database.
  void Close();

 private:
  absl::StatusOr<Connection> Dial();
  absl::StatusOr<Connection> FindServer();
  absl::StatusOr<Connection> StartServer();
  absl::Status StartWorker();

  const Use use_;
  const Workspace workspace_;
  worker::Options worker_options_;
  client::Client client_;
  fs::path scratch_;
  std::unique_ptr<server::Server> server_;
  std::atomic<bool> owns_server_ = false;
  std::atomic<bool> starting_ = false;
  bool may_own_server_ = true;
  bool lends_ = false;
  bool saw_embedded_server_ = false;
  bool saw_standing_server_ = false;
  std::optional<std::chrono::steady_clock::time_point> waiting_since_;
  bool told_of_waiting_ = false;

  std::thread worker_thread_;
  std::mutex mutex_;  // Guards the rest.
  std::unique_ptr<worker::Agent> agent_;
  std::optional<absl::Status> worker_result_;
  server::Server* sending_server_ = nullptr;  // Set while Close waits for its last messages.
  bool interrupted_ = false;
};

}  // namespace cairn::cli
