// The verbs of the `cairn` program. kInvalidArgument and kNotFound give exit status 2, and any
// other error 1.
#pragma once

#include "absl/status/status.h"
#include "client/cli/session/arguments.h"

namespace cairn::cli {

absl::Status Run(const Arguments& arguments);
absl::Status Submit(const Arguments& arguments);
absl::Status Wait(const Arguments& arguments);
absl::Status Embed(const Arguments& arguments);

absl::Status Plan(const Arguments& arguments);
absl::Status Status(const Arguments& arguments);

absl::Status Info(const Arguments& arguments);
absl::Status Why(const Arguments& arguments);
absl::Status Diff(const Arguments& arguments);

absl::Status Logs(const Arguments& arguments);

absl::Status Get(const Arguments& arguments);
absl::Status Path(const Arguments& arguments);

absl::Status Plot(const Arguments& arguments);
absl::Status Tabulate(const Arguments& arguments);
absl::Status ShowUsage(const Arguments& arguments);

absl::Status Ui(const Arguments& arguments);
absl::Status Debug(const Arguments& arguments);
absl::Status Init(const Arguments& arguments);
absl::Status Completion(const Arguments& arguments);

absl::Status Kinds(const Arguments& arguments);

// retry, rerun, accept, cancel, hold, release and forget.
absl::Status Steer(const Arguments& arguments);

absl::Status CollectGarbage(const Arguments& arguments);
absl::Status Verify(const Arguments& arguments);
absl::Status Backup(const Arguments& arguments);
absl::Status Share(const Arguments& arguments);
absl::Status Doctor(const Arguments& arguments);
absl::Status TestNotifications(const Arguments& arguments);

absl::Status Serve(const Arguments& arguments);
absl::Status Work(const Arguments& arguments);
absl::Status ListWorkers(const Arguments& arguments);
absl::Status DrainWorker(const Arguments& arguments);
absl::Status ScaleSlurm(const Arguments& arguments);

}  // namespace cairn::cli
