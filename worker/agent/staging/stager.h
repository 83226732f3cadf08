// Puts what one attempt reads onto its node's own disk, and tells the job's hooks where it is.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cairn/v1/worker.pb.h"
#include "worker/agent/common/mailbox.h"
#include "worker/agent/environment/entry.h"
#include "worker/agent/hooks/protocol.h"
#include "worker/agent/staging/copies.h"
#include "worker/agent/staging/scratch.h"

namespace cairn::worker {

bool StagesAnything(const v1::Assignment& job);

// The table of StagedFiles of one of the job's nodes.
fs::path StagedTable(const fs::path& store, const v1::Assignment& job, uint32_t node);

// The copies are safe from removal for as long as this lives.
class Stager {
 public:
  Stager(Scratch& scratch, Mailbox& mailbox, const fs::path& store, const v1::Assignment& job)
      : scratch_(scratch), mailbox_(mailbox), store_(store), job_(job) {}
  ~Stager();

  // What cannot be staged is noted in the job's log, and read where it is. Gives an ending if the
  // job must not start: it was stopped, or an original is not what it should be.
  std::optional<v1::Ending> Run(const CopyHolder::Pause& pause);

  const LocalCopies& local_copies() const { return local_copies_; }

  // The ending that the attempt must have, if a copy was altered while it ran.
  std::optional<v1::Ending> Check() const;

 private:
  std::optional<v1::Ending> StageAll(const CopyHolder::Pause& pause);
  absl::Status Stage(const std::string& key, const std::string& digest, const fs::path& path,
                     bool is_manifest);
  void NoteUnstaged(std::string_view what, const absl::Status& status);
  double SecondsSoFar() const;
  void ShowProgress();
  void Post(v1::Report report) const;
  absl::Status WriteTable();
  void WriteLog(double seconds) const;
  bool AwaitOtherNodes(const CopyHolder::Pause& pause) const;

  Scratch& scratch_;
  Mailbox& mailbox_;
  const fs::path& store_;
  const v1::Assignment& job_;
  std::optional<CopyHolder> holder_;
  std::vector<std::pair<fs::path, StagedCopy>> copies_;  // With their originals.
  std::vector<hooks::StagedFile> files_;
  std::string folders_;  // As the table has them.
  LocalCopies local_copies_;
  std::vector<std::string> notes_;
  const Clock::time_point start_ = Clock::now();
  fs::path staging_now_;
  fs::path shown_;
};

}  // namespace cairn::worker
