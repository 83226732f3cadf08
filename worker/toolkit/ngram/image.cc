#include "worker/toolkit/ngram/image.h"

#include <array>

#include "absl/crc/crc32c.h"
#include "base/status.h"
#include "worker/toolkit/ngram/pages.h"

namespace cairn::ngram {
namespace {

enum Section { kWordStarts, kWordSlots, kWordText, kInnerRecords, kLeafRecords, kSections };

// The sections follow it. Those of wider numbers come first, which aligns them all.
struct FileStart {
  uint64_t checksum = 0;  // Of all that follows.
  std::array<uint64_t, kSections> section_bytes{};
  Image::Header header;
};
static_assert(std::has_unique_object_representations_v<FileStart>);

template <typename T>
std::string_view BytesOfArray(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

template <typename T>
std::span<const T> ArrayOfBytes(std::string_view bytes) {
  return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
}

}  // namespace

absl::Status Image::Save(const fs::path& path) const {
  const std::array<std::string_view, kSections> sections = {
      BytesOfArray(words.starts), BytesOfArray(words.slots), words.text,
      std::string_view(trie.inner,
                       (header.inner_count + 1) * trie.layout.inner_bytes + Field::kPadding),
      std::string_view(trie.leaves, header.leaf_count * trie.layout.leaf_bytes + Field::kPadding)};
  FileStart start{.header = header};
  for (size_t i = 0; i < kSections; ++i) start.section_bytes[i] = sections[i].size();
  const std::string_view start_bytes = BytesOfArray<FileStart>({&start, 1});
  absl::crc32c_t checksum = absl::ComputeCrc32c(start_bytes.substr(sizeof start.checksum));
  for (const std::string_view section : sections) checksum = absl::ExtendCrc32c(checksum, section);
  start.checksum = static_cast<uint32_t>(checksum);

  CAIRN_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(path, 0400));
  CAIRN_RETURN_IF_ERROR(file.Append(start_bytes));
  for (const std::string_view section : sections) CAIRN_RETURN_IF_ERROR(file.Append(section));
  return file.Commit();
}

absl::StatusOr<Image> Image::Map(const fs::path& path) {
  CAIRN_ASSIGN_OR_RETURN(Pages pages, Pages::OfFile(path));
  std::string_view rest(pages.data(), pages.size());
  FileStart start;
  if (rest.size() >= sizeof start) std::memcpy(&start, rest.data(), sizeof start);
  // The checksum takes a fraction of a second for each gigabyte. It also brings the file into
  // memory in order, which a network file system does far faster than in a search's order.
  if (rest.size() < sizeof start || start.checksum != static_cast<uint32_t>(absl::ComputeCrc32c(
                                                          rest.substr(sizeof start.checksum)))) {
    return absl::DataLossError(path.native() + " is damaged");
  }
  rest.remove_prefix(sizeof start);
  std::array<std::string_view, kSections> sections;
  for (size_t i = 0; i < kSections; ++i) {
    sections[i] = rest.substr(0, start.section_bytes[i]);
    rest.remove_prefix(sections[i].size());
  }
  return Image{
      start.header,
      {sections[kWordText], ArrayOfBytes<uint64_t>(sections[kWordStarts]),
       ArrayOfBytes<int32_t>(sections[kWordSlots])},
      {RecordLayout(start.header.widths), ArrayOfBytes<char>(sections[kInnerRecords]).data(),
       ArrayOfBytes<char>(sections[kLeafRecords]).data(), start.header.inner_count},
      std::make_shared<Pages>(std::move(pages))};
}

}  // namespace cairn::ngram
