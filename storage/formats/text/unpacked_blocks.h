// The bytes of a file that may be gzipped, for formats that state their own encoding.
#pragma once

#include <functional>
#include <string_view>

#include "storage/files/file.h"

namespace cairn::formats {

// The most that a gzipped file may hold if all of it is kept in memory.
inline constexpr size_t kMaxUnpackedBytes = size_t{4} << 30;

inline constexpr size_t kUnpackedBlockBytes = 1 << 16;

// Calls `visit` with the file's bytes, unpacked if it is gzipped, in blocks of at most that size.
absl::Status ForEachUnpackedBlock(const fs::path& path, size_t max_unpacked_bytes,
                                  const std::function<absl::Status(std::string_view)>& visit);

}  // namespace cairn::formats
