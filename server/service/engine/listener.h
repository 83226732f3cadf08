// How the engine lets others add to its commits without depending on them.
#pragma once

#include "absl/status/status.h"
#include "server/service/ledger/ledger.h"

namespace cairn::server {

// Called on the engine's thread. What it writes to the database is committed with the changes that
// it has seen, so a crash keeps both or neither.
class Listener {
 public:
  virtual ~Listener() = default;

  virtual void AttemptEnded(const db::Attempt& attempt) = 0;
  // Workers or the clock may have changed jobs' states. This is also called before each change by a
  // client, so whatever differs at the following ClientHasWritten is that client's doing.
  virtual void StatesMayHaveChanged(Ledger& ledger) = 0;
  virtual void ClientHasWritten(Ledger& ledger) = 0;
  // All that it has written since the last commit is undone.
  virtual void CommitFailed(const absl::Status& failure) = 0;
};

}  // namespace cairn::server
