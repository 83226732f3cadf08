#include "storage/formats/zip.h"

#include <fcntl.h>
#include <zip.h>
#include <zlib.h>

#include <algorithm>

#include "base/status.h"
#include "storage/formats/bytes.h"

namespace cairn::formats {
namespace {

constexpr uint64_t kMax16 = 0xffff;
constexpr uint64_t kMax32 = 0xffffffff;  // In a 32-bit field: see the Zip64 record.
constexpr uint16_t kZip64Version = 45;
constexpr uint64_t kAlignment = 64;

template <typename... Numbers>
std::string Pack(Numbers... numbers) {
  std::string bytes;
  (AppendNumber(numbers, bytes), ...);
  return bytes;
}

uint16_t U16(uint64_t value) { return std::min(value, kMax16); }
uint32_t U32(uint64_t value) { return std::min(value, kMax32); }

std::string ExtraField(uint16_t id, const std::string& bytes) {
  return Pack(id, U16(bytes.size())) + bytes;
}

}  // namespace

ZipReader::ZipReader(fs::path path, ::zip* archive)
    : path_(std::move(path)), archive_(archive, zip_discard) {}

absl::StatusOr<ZipReader> ZipReader::Open(const fs::path& path) {
  CAIRN_RETURN_IF_ERROR(OpenFile(path, O_RDONLY).status());
  ::zip* archive = zip_open(path.c_str(), ZIP_RDONLY, nullptr);
  if (archive == nullptr) return Invalid(path.native(), " is cut short, or is not a zip archive");
  return ZipReader(path, archive);
}

std::vector<std::string> ZipReader::Names() const {
  std::vector<std::string> names;
  for (int64_t i = 0, count = zip_get_num_entries(archive_.get(), 0); i < count; ++i) {
    if (const char* name = zip_get_name(archive_.get(), i, 0)) names.emplace_back(name);
  }
  return names;
}

absl::StatusOr<std::string> ZipReader::Read(const std::string& name) const {
  const auto failure = [&](const char* reason) {
    return Invalid("cannot read ", name, " in ", path_.native(), ": ", reason);
  };
  zip_stat_t stat;
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
      zip_fopen(archive_.get(), name.c_str(), 0), zip_fclose);
  if (file == nullptr || zip_stat(archive_.get(), name.c_str(), 0, &stat) != 0) {
    return failure(zip_strerror(archive_.get()));
  }
  // The stated size is not trusted with more memory than the bytes read so far justify. The
  // checksum is verified by the read that finds the end.
  std::string bytes(std::min<uint64_t>(stat.size, 1 << 26) + 1, '\0');
  for (size_t filled = 0;;) {
    const int64_t count = zip_fread(file.get(), &bytes[filled], bytes.size() - filled);
    if (count < 0) return failure(zip_file_strerror(file.get()));
    if (count == 0) {
      bytes.resize(filled);
      return bytes;
    }
    filled += count;
    if (filled > stat.size) return failure("it is longer than the archive says");
    if (filled == bytes.size()) bytes.resize(std::min<uint64_t>(4 * filled, stat.size) + 1);
  }
}

absl::StatusOr<ZipWriter> ZipWriter::Create(const fs::path& path) {
  CAIRN_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(path));
  return ZipWriter(std::move(file));
}

absl::Status ZipWriter::Add(std::string_view name, std::string_view bytes) {
  const uint64_t size = bytes.size();
  const uint32_t checksum = crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), size);
  constexpr uint16_t kUtf8Names = 0x800;
  constexpr uint32_t kFirstOf1980 = 0x210000;
  const std::string common = Pack(kZip64Version, kUtf8Names, uint16_t{0}, kFirstOf1980, checksum,
                                  U32(size), U32(size), U16(name.size()));
  const std::string sizes = size >= kMax32 ? Pack(size, size) : "";

  std::string extra = sizes.empty() ? "" : ExtraField(1, sizes);
  const uint64_t unpadded = size_ + 30 + name.size() + extra.size() + 4;
  extra += ExtraField(0x4246, std::string(-unpadded % kAlignment, '\0'));  // As torch pads.
  const std::string header = absl::StrCat("PK\3\4", common, Pack(U16(extra.size())), name, extra);
  CAIRN_RETURN_IF_ERROR(file_.Append(header));
  CAIRN_RETURN_IF_ERROR(file_.Append(bytes));

  const std::string large = sizes + (size_ >= kMax32 ? Pack(size_) : "");
  extra = large.empty() ? "" : ExtraField(1, large);
  absl::StrAppend(&directory_, "PK\1\2", Pack(kZip64Version), common, Pack(U16(extra.size())),
                  std::string(10, '\0'), Pack(U32(size_)), name, extra);
  size_ += header.size() + size;
  ++entries_;
  return absl::OkStatus();
}

absl::Status ZipWriter::Commit() {
  const uint64_t directory_size = directory_.size();
  if (entries_ >= kMax16 || size_ + directory_size >= kMax32) {
    absl::StrAppend(&directory_, "PK\6\6",
                    Pack(uint64_t{44}, kZip64Version, kZip64Version, uint64_t{0}, entries_,
                         entries_, directory_size, size_),
                    "PK\6\7", Pack(uint32_t{0}, size_ + directory_size, uint32_t{1}));
  }
  absl::StrAppend(&directory_, "PK\5\6",
                  Pack(uint32_t{0}, U16(entries_), U16(entries_), U32(directory_size), U32(size_),
                       uint16_t{0}));
  CAIRN_RETURN_IF_ERROR(file_.Append(directory_));
  return file_.Commit();
}

}  // namespace cairn::formats
