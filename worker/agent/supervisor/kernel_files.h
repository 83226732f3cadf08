// Reading and writing /proc and /sys.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cairn::supervisor {

// A small file of the kernel's; empty if it cannot be read.
std::string ReadKernelFile(const std::string& path);

// Returns whether the kernel took it.
bool WriteKernelFile(const std::string& path, const std::string& value);

// The number after `key` at the start of a line of `text`, or 0.
int64_t NumberAfter(const std::string& text, std::string_view key);

}  // namespace cairn::supervisor
