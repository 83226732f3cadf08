// Sizes and durations as people write and read them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace cairn {

// "512M", "1.5G", "2GiB", "2 GB": K, M, G and T are powers of 1024. A bare number is refused,
// since Slurm would read it as MiB and Sisyphus as GiB.
absl::StatusOr<int64_t> ParseBytes(std::string_view text);

// "90s", "30m", "1.5h", "2d", "1h30m" or "H:MM:SS". A bare number is refused likewise.
absl::StatusOr<double> ParseSeconds(std::string_view text);

std::string FormatBytes(int64_t bytes);     // "1.5G"
std::string FormatSeconds(double seconds);  // "0.4s", "12s", "3m05s", "2h10m", "3d04h"

}  // namespace cairn
