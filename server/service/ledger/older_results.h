// Results that lack an output, since their kind has gained it after they were made. Such a result
// stays as it is. Running its job again could change the other outputs, and so what was made from
// them, which is for the user to decide.
#pragma once

#include <string>
#include <string_view>

#include "cairn/v1/client.pb.h"
#include "server/service/ledger/addresses.h"

namespace cairn::server {

// `output` is one that the job's kind declares, named as it is stored.
bool PredatesOutput(const Ledger& ledger, core::JobIndex job, std::string_view output);

// The cause and the remedy, as in "score was run by an earlier version...". `target` is how a
// command addresses the job.
std::string ExplainOlderResult(std::string_view name, std::string_view target);

// Fails if a table asks by name for a value that one of its jobs predates.
absl::Status CheckNoneIsOlder(const Ledger& ledger, const Selection& selection,
                              const v1::GetTableRequest& request);

}  // namespace cairn::server
