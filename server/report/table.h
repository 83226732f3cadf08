// Tables of results: the labels of sweeps beside the values that their jobs reported.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cairn/v1/client.pb.h"

namespace cairn::report {

struct TableJob {
  v1::JobSummary summary;  // With its values, and the latest point of every curve.
  bool will_have_values = false;
  bool chosen = false;  // A target named it or its sweep, not just its experiment.
};

// kInvalidArgument: the request names a value that no job has. kFailedPrecondition: no job reports
// anything.
absl::StatusOr<v1::GetTableResponse> MakeTable(const v1::GetTableRequest& request,
                                               const std::vector<TableJob>& jobs);

// The two ends as JSON, if this is a value NAME_interval that is a list of two numbers.
std::optional<std::array<std::string, 2>> IntervalOf(std::string_view name, std::string_view json);

std::string WriteTable(const v1::GetTableResponse& table, v1::TableFormat format,
                       std::optional<int> decimals);

}  // namespace cairn::report
