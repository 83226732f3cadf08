// Takes finished jobs from colleagues' stores (docs/running/clusters.md). Those are only read, and
// what is taken is copied, so that nothing here depends on them afterwards.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "proto/spec/compiler/compiler.h"
#include "server/core/events.h"
#include "storage/files/file.h"

namespace cairn::server {

class Engine;

// The results that were taken, or would be, and what to tell the user of that.
struct Loans {
  struct Loan {
    size_t job;  // Indexes the experiment's jobs.
    fs::path lender;
    core::StoredResult stored;
  };

  std::vector<Loan> loans;
  std::vector<std::string> notes;
};

// `stored_results` has what our own store knows of each job beyond the database, or null. Unless
// `copy`, it only says what it would take. A colleague's store that is unreadable or damaged gets a
// note.
absl::StatusOr<Loans> Borrow(Engine& engine, const std::vector<fs::path>& colleagues,
                             const std::deque<spec::CompiledJob>& jobs,
                             const std::vector<const core::StoredResult*>& stored_results,
                             bool copy);

}  // namespace cairn::server
