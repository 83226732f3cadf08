#include "storage/formats/binary/zip.h"

#include <fcntl.h>
#include <zip.h>
#include <zlib.h>

#include <algorithm>

#include "base/status.h"
#include "storage/formats/binary/bytes.h"

namespace cairn::formats {
namespace {

constexpr uint64_t kMax16 = 0xffff;
// In a 32-bit field it means that the Zip64 record has the number.
constexpr uint64_t kMax32 = 0xffffffff;
constexpr uint16_t kZip64Version = 45;
constexpr uint64_t kAlignment = 64;

template <typename... Numbers>
std::string Pack(Numbers... numbers) {
  std::string bytes;
  (AppendNumber(numbers, bytes), ...);
  return bytes;
}

// The number at `offset`, or zero if that is past the end.
template <typename Number>
Number NumberAt(std::string_view bytes, size_t offset) {
  return ByteReader(bytes.substr(std::min(offset, bytes.size()))).Fixed<Number>();
}

uint16_t U16(uint64_t value) { return std::min(value, kMax16); }
uint32_t U32(uint64_t value) { return std::min(value, kMax32); }

std::string ExtraField(uint16_t id, const std::string& bytes) {
  return Pack(id, U16(bytes.size())) + bytes;
}

absl::StatusOr<std::string> ReadCentralDirectory(const fs::path& archive) {
  constexpr int64_t kLongestEnd = kMax16 + 22 + 20;  // With a comment, and Zip64's locator.
  std::error_code ignored;
  const auto file_size = static_cast<int64_t>(fs::file_size(archive, ignored));
  CAIRN_ASSIGN_OR_RETURN(
      const std::string tail,
      ReadRange(archive, std::max<int64_t>(file_size - kLongestEnd, 0), kLongestEnd));
  const size_t end = tail.rfind("PK\5\6");
  if (end == std::string::npos) return "";
  uint64_t size = NumberAt<uint32_t>(tail, end + 12), offset = NumberAt<uint32_t>(tail, end + 16);
  if (end >= 20 && tail.compare(end - 20, 4, "PK\6\7") == 0) {
    CAIRN_ASSIGN_OR_RETURN(const std::string large,
                           ReadRange(archive, NumberAt<int64_t>(tail, end - 12), 56));
    size = NumberAt<uint64_t>(large, 40);
    offset = NumberAt<uint64_t>(large, 48);
  }
  return ReadRange(archive, static_cast<int64_t>(offset), std::min<uint64_t>(size, file_size));
}

// Zip64's field holds those of the two sizes and the offset that did not fit into 32 bits.
int64_t HeaderOffset(std::string_view entry, std::string_view extra_fields) {
  const uint32_t offset = NumberAt<uint32_t>(entry, 42);
  for (ByteReader fields(extra_fields); offset == kMax32 && !fields.done();) {
    const auto id = fields.Fixed<uint16_t>();
    const std::string_view field = fields.Take(fields.Fixed<uint16_t>());
    const size_t sizes =
        (NumberAt<uint32_t>(entry, 20) == kMax32) + (NumberAt<uint32_t>(entry, 24) == kMax32);
    if (id == 1) return NumberAt<int64_t>(field, 8 * sizes);
  }
  return offset;
}

}  // namespace

absl::StatusOr<std::map<std::string, int64_t>> FindStoredEntries(const fs::path& archive) {
  constexpr size_t kEntryBytes = 46, kHeaderBytes = 30;
  CAIRN_ASSIGN_OR_RETURN(const std::string directory, ReadCentralDirectory(archive));
  std::map<std::string, int64_t> offsets;
  for (ByteReader rest(directory); !rest.done();) {
    const std::string_view entry = rest.Take(kEntryBytes);
    if (!entry.starts_with("PK\1\2")) break;
    const std::string_view name = rest.Take(NumberAt<uint16_t>(entry, 28));
    const int64_t start = HeaderOffset(entry, rest.Take(NumberAt<uint16_t>(entry, 30)));
    rest.Take(NumberAt<uint16_t>(entry, 32));
    const bool is_encrypted = (NumberAt<uint16_t>(entry, 8) & 1) != 0;
    if (is_encrypted || NumberAt<uint16_t>(entry, 10) != ZIP_CM_STORE) continue;
    CAIRN_ASSIGN_OR_RETURN(const std::string header, ReadRange(archive, start, kHeaderBytes));
    if (!header.starts_with("PK\3\4")) continue;
    offsets.emplace(name, start + kHeaderBytes + NumberAt<uint16_t>(header, 26) +
                              NumberAt<uint16_t>(header, 28));
  }
  return offsets;
}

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
