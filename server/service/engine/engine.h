// The commit loop: the one thread that owns the scheduler and the database. It takes whatever has
// arrived as a batch, commits once, and only then lets replies and commands out.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <future>
#include <list>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "proto/workspace/lock.h"
#include "server/service/engine/derived_files.h"
#include "server/service/engine/listener.h"
#include "server/service/engine/tally.h"
#include "server/service/engine/worker_desk.h"
#include "server/service/ledger/ledger.h"

namespace cairn::server {

// All methods may be called from any thread but the engine's own.
class Engine {
 public:
  using Task = absl::FunctionRef<absl::Status(Ledger&)>;

  // Learns which names have started, ended or become blocked.
  class Subscription {
   public:
    explicit Subscription(Engine& engine);
    ~Subscription();

    // Waits for a change, but for at least `least`, so that changes are reported in batches, and
    // for at most `most`. It returns at once when an experiment has nothing left that is ready or
    // running.
    void Wait(std::chrono::milliseconds least, std::chrono::milliseconds most);
    std::vector<core::NameRef> TakeChanged();

   private:
    friend class Engine;

    Engine& engine_;
    std::condition_variable wake_;
    // Guarded by the engine's mutex_.
    std::vector<core::NameRef> changed_;
    bool has_news_ = false;
    bool urgent_ = false;
  };

  // `lock` is that of the database, and must outlive the engine. So must `listener`.
  static absl::StatusOr<std::unique_ptr<Engine>> Start(const Store& store, WorkspaceLock& lock,
                                                       core::Policy policy,
                                                       Listener* listener = nullptr);
  ~Engine();

  const Store& store() const { return store_; }
  const Workspace& workspace() const { return store_.workspace(); }
  DerivedFiles& derived_files() { return derived_files_; }
  // Submissions hold it shared, and `cairn gc` holds it alone. So no submission can come to need a
  // file while that is being removed.
  std::shared_mutex& store_mutex() { return store_mutex_; }
  const Tally& tally() const { return tally_; }  // Only inside a task.

  // Gives the workspaces to take finished jobs from. It is set before the first call arrives.
  using Colleagues = absl::StatusOr<std::vector<fs::path>> (*)(const Workspace&);
  void set_colleagues(Colleagues colleagues) { colleagues_ = colleagues; }
  absl::StatusOr<std::vector<fs::path>> colleagues() const {
    return colleagues_ == nullptr ? std::vector<fs::path>() : colleagues_(workspace());
  }

  // Runs `task` on committed state, which it must not change.
  absl::Status Read(Task task);
  // Runs `task`, and returns once its changes are on disk. If it fails it must have changed
  // nothing.
  absl::Status Write(Task task);
  // Runs `task` on committed state, and commits what it writes to the database. It must leave the
  // scheduler alone, so a failure needs no reload and raises no alarm.
  absl::Status WriteAside(Task task);
  // Passes on a worker's message. A null message means that its connection has ended.
  void Deliver(std::shared_ptr<WorkerLink> link, std::unique_ptr<v1::WorkRequest> message);

  // Makes calls that take long, such as a watch, end soon.
  void BeginShutdown();
  bool shutting_down() const { return shutting_down_; }

 private:
  struct Call {
    Task task;
    std::promise<absl::Status> done;
    absl::Status status;
  };
  struct Batch {
    std::vector<Call> writes;
    std::vector<Call> reads;
    std::vector<std::pair<std::shared_ptr<WorkerLink>, std::unique_ptr<v1::WorkRequest>>> messages;
    std::chrono::steady_clock::time_point since;  // When its first item came.

    bool empty() const { return writes.empty() && reads.empty() && messages.empty(); }
  };

  Engine(const Store& store, WorkspaceLock& lock, core::Policy policy,
         std::unique_ptr<db::Database> db);

  absl::Status Enqueue(std::vector<Call> Batch::* list, Task task);
  absl::Status Load();
  void Loop();
  bool AwaitBatch(Batch& batch);
  absl::Status Advance(Batch& batch);
  bool MayEndAlarm(const Batch& batch) const;
  absl::Status Commit();
  void Flush();
  void Recover(const absl::Status& failure);
  void Announce();
  void NoteDerivedSerial();
  Ledger MakeLedger();

  const Store store_;
  WorkspaceLock& database_lock_;
  const core::Policy policy_;
  DerivedFiles derived_files_;
  Colleagues colleagues_ = nullptr;
  Listener* listener_ = nullptr;
  std::atomic<bool> shutting_down_ = false;
  std::shared_mutex store_mutex_;

  // The engine's thread alone uses these.
  std::unique_ptr<db::Database> db_;
  std::unique_ptr<core::Scheduler> scheduler_;
  WorkerDesk desk_;
  Tally tally_;
  std::map<core::JobIndex, Ledger::Live> live_;
  std::vector<core::Command> commands_;
  std::vector<core::JobIndex> outdated_jobs_;  // Their derived files are behind the database.
  core::Time next_update_at_{};
  uint64_t noted_serial_ = 0;    // The last DerivedFiles::done_serial that went into the database.
  std::string alarm_;            // Why a commit last failed, until commits work again.
  absl::Status fatal_;           // The database cannot even be read.
  core::Time retry_at_{};        // After a failed commit, workers are turned away until then.
  bool go_round_again_ = false;  // The next turn must not wait for anything to arrive.
  std::chrono::steady_clock::time_point last_tick_ = std::chrono::steady_clock::now();
  std::chrono::steady_clock::duration running_time_{};

  std::mutex mutex_;
  std::condition_variable wake_;
  Batch inbox_;                             // Guarded by mutex_.
  std::list<Subscription*> subscriptions_;  // Guarded by mutex_.
  bool stopping_ = false;                   // Guarded by mutex_.
  std::thread thread_;
};

}  // namespace cairn::server
