#include "storage/formats/text/unpacked_blocks.h"

#define ZLIB_CONST
#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"

namespace cairn::formats {
namespace {

// Fills the block, unless the file ends.
absl::Status ReadFileBlock(const Descriptor& file, const fs::path& path, std::string& block) {
  block.resize(kUnpackedBlockBytes);
  size_t size = 0;
  while (size < block.size()) {
    const ssize_t count = read(file.get(), block.data() + size, block.size() - size);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return FileError(errno, "read", path);
    size += std::max<ssize_t>(count, 0);
  }
  block.resize(size);
  return absl::OkStatus();
}

}  // namespace

// gzread would be shorter, but can take a file that is cut short for one that has ended.
absl::Status ForEachUnpackedBlock(const fs::path& path, size_t max_unpacked_bytes,
                                  const std::function<absl::Status(std::string_view)>& visit) {
  CAIRN_ASSIGN_OR_RETURN(const Descriptor file, OpenFile(path, O_RDONLY));
  std::string block;
  CAIRN_RETURN_IF_ERROR(ReadFileBlock(file, path, block));
  if (!block.starts_with("\x1f\x8b")) {
    while (!block.empty()) {
      CAIRN_RETURN_IF_ERROR(visit(block));
      CAIRN_RETURN_IF_ERROR(ReadFileBlock(file, path, block));
    }
    return absl::OkStatus();
  }
  constexpr int kGzipFormat = MAX_WBITS + 16;
  z_stream stream{};
  if (inflateInit2(&stream, kGzipFormat) != Z_OK) return absl::InternalError("zlib does not start");
  const absl::Cleanup free_stream = [&] { inflateEnd(&stream); };
  std::string unpacked(kUnpackedBlockBytes, '\0');
  std::string_view packed = block;
  bool has_ended = false;
  for (size_t total = 0; total <= max_unpacked_bytes;) {
    // Zeros may pad a file.
    if (has_ended) packed.remove_prefix(std::min(packed.find_first_not_of('\0'), packed.size()));
    if (packed.empty() && !block.empty()) {
      CAIRN_RETURN_IF_ERROR(ReadFileBlock(file, path, block));
      packed = block;
      continue;
    }
    if (has_ended && packed.empty()) return absl::OkStatus();
    stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
    stream.avail_in = packed.size();
    stream.next_out = reinterpret_cast<Bytef*>(unpacked.data());
    stream.avail_out = unpacked.size();
    const int result = inflate(&stream, Z_NO_FLUSH);
    has_ended = result == Z_STREAM_END;
    if (result != Z_OK && !has_ended)
      return Invalid(path.native(), ": this gzip file is cut short or damaged");
    packed.remove_prefix(packed.size() - stream.avail_in);
    const size_t size = unpacked.size() - stream.avail_out;
    total += size;
    CAIRN_RETURN_IF_ERROR(visit({unpacked.data(), size}));
    if (has_ended) inflateReset(&stream);  // Files that were joined with cat are one file.
  }
  return Invalid(path.native(), ": this gzip file holds more than ", max_unpacked_bytes >> 30,
                 " GiB; unpack it");
}

}  // namespace cairn::formats
