// Lists of labels as other toolkits save them.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "storage/files/file.h"

namespace cairn::data {

// The labels in the order of their outputs. The file has a label on each line, or a label and its
// number on each line, or is a JSON list, or a JSON map between labels and their numbers.
absl::StatusOr<std::vector<std::string>> ReadLabelFile(const fs::path& path);

}  // namespace cairn::data
