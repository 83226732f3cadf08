// What the messages say. Those that take a ledger run on the engine's thread, and take little time
// however large the experiment is. Logs and parameters may hold secrets, and stay out.
#pragma once

#include <string>
#include <vector>

#include "server/service/ledger/ledger.h"
#include "server/service/notify/message.h"

namespace cairn::notify {

using server::Ledger;

// Nothing more can happen to the experiment, `seconds` after it was given work.
Message EndMessage(const Ledger& ledger, core::ExperimentIndex experiment, double seconds);
// Jobs have failed, while others go on.
Message FailingMessage(const Ledger& ledger, core::ExperimentIndex experiment);

// These ready jobs have found no worker for at least `seconds`. The first is of `experiment`.
Message WaitingMessage(const Ledger& ledger, core::ExperimentIndex experiment,
                       const std::vector<core::Placer::Backlog>& backlogs, double seconds);
Message IdleGpuMessage(const Ledger& ledger, core::ExperimentIndex experiment,
                       const std::vector<core::JobIndex>& jobs);
Message StalledGangMessage(const Ledger& ledger, const db::Attempt& attempt);
Message AlarmMessage(const Workspace& workspace, const std::string& alarm);

Message TestMessage(const Workspace& workspace);

// A sentence for each channel that has failed to send a message.
std::vector<std::string> DescribeUnsent(db::Database& database);

}  // namespace cairn::notify
