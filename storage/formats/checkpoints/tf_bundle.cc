// The index is a table in LevelDB's format whose values are protobuf messages.
#include "storage/formats/checkpoints/tf_bundle.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/binary/bytes.h"
#include "storage/formats/checkpoints/tf_checksum.h"

namespace cairn::formats {
namespace {

constexpr uint64_t kMagic = 0xdb4775248b80fb57;
constexpr size_t kFooterSize = 48;
constexpr size_t kMaxNameSize = 4096;
constexpr uint64_t kMaxShards = 99999;

enum HeaderField { kShardCount = 1, kEndianness, kVersion };
enum EntryField { kDType = 1, kShape, kShard, kOffset, kSize, kChecksum, kSlices };
enum WireType { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

std::string ShardSuffix(uint64_t shard, uint64_t shards) {
  return absl::StrFormat(".data-%05d-of-%05d", shard, shards);
}

absl::Status Damaged() { return Invalid("it is cut short or damaged"); }

struct Field {
  uint64_t id;
  uint64_t number = 0;
  std::string_view bytes;
};

absl::StatusOr<std::vector<Field>> ParseMessage(std::string_view bytes) {
  ByteReader in(bytes);
  std::vector<Field> fields;
  while (!in.done()) {
    const uint64_t tag = in.Varint();
    Field& field = fields.emplace_back(Field{tag >> 3});
    switch (tag & 7) {
      case kVarint:
        field.number = in.Varint();
        break;
      case kFixed64:
        field.number = in.Fixed<uint64_t>();
        break;
      case kBytes:
        field.bytes = in.Take(in.Varint());
        break;
      case kFixed32:
        field.number = in.Fixed<uint32_t>();
        break;
      default:
        in.Fail();
    }
  }
  if (in.failed()) return Damaged();
  return fields;
}

Field FieldOf(const std::vector<Field>& fields, uint64_t id) {
  const auto found = std::ranges::find(fields, id, &Field::id);
  return found == fields.end() ? Field{0} : *found;
}

using Rows = std::vector<std::pair<std::string, std::string_view>>;

// The block that the next handle in `handles` points at.
absl::StatusOr<Rows> ParseBlock(std::string_view file, ByteReader& handles) {
  ByteReader at(file);
  at.Take(handles.Varint());
  const uint64_t size = handles.Varint();
  const std::string_view block = at.Take(std::min<uint64_t>(size, file.size()) + 1);
  [[maybe_unused]] const auto checksum = at.Fixed<uint32_t>();
  if (handles.failed() || at.failed() || size < 4) return Damaged();
#ifndef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION  // A fuzzer would never get past it.
  if (checksum != TfChecksum(block)) return Damaged();
#endif
  if (block.back() != 0) return Invalid("it is compressed; save it again with TensorFlow's Saver");
  const uint64_t restarts = ByteReader(block.substr(size - 4)).Fixed<uint32_t>();
  if (4 * restarts + 4 > size) return Damaged();
  ByteReader in(block.substr(0, size - 4 * restarts - 4));
  Rows rows;
  for (std::string key; !in.done();) {
    const uint64_t shared = in.Varint();
    const uint64_t fresh = in.Varint();
    const uint64_t value_size = in.Varint();
    if (shared > key.size() || fresh > kMaxNameSize - shared) return Damaged();
    key.resize(shared);
    key += in.Take(fresh);
    rows.emplace_back(key, in.Take(value_size));
  }
  if (in.failed()) return Damaged();
  return rows;
}

absl::StatusOr<BundleEntry> ParseEntry(const std::string& name, std::string_view bytes) {
  CAIRN_ASSIGN_OR_RETURN(const auto fields, ParseMessage(bytes));
  if (FieldOf(fields, kSlices).id != 0 || name[0] == '\0') {
    return Invalid("it has a partitioned variable, which cairn does not read");
  }
  const uint64_t code = FieldOf(fields, kDType).number;
  const auto dtype = std::ranges::find_if(AllDTypes(), [&](const DTypeInfo& info) {
    return std::cmp_equal(info.tensorflow_code, code);
  });
  if (dtype == AllDTypes().end()) {
    return Invalid("'", ToValidUtf8(name), "' does not hold numbers (its dtype is ",
                   code == 7 ? "string" : absl::StrCat(code), ")");
  }
  BundleEntry entry{.name = name,
                    .type = {dtype->dtype},
                    .shard = FieldOf(fields, kShard).number,
                    .offset = FieldOf(fields, kOffset).number,
                    .checksum = static_cast<uint32_t>(FieldOf(fields, kChecksum).number)};
  CAIRN_ASSIGN_OR_RETURN(const auto axes, ParseMessage(FieldOf(fields, kShape).bytes));
  for (const Field& axis : axes) {
    CAIRN_ASSIGN_OR_RETURN(const auto axis_fields, ParseMessage(axis.bytes));
    if (axis.id == 2) entry.type.shape.push_back(FieldOf(axis_fields, 1).number);
  }
  if (entry.type.ByteSize() != static_cast<int64_t>(FieldOf(fields, kSize).number))
    return Damaged();
  return entry;
}

std::string Varint(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

std::string NumberField(uint64_t id, uint64_t number) {
  return number == 0 ? "" : Varint(id << 3 | kVarint) + Varint(number);
}

std::string BytesField(uint64_t id, const std::string& bytes) {
  return Varint(id << 3 | kBytes) + Varint(bytes.size()) + bytes;
}

// Appends a block whose every row is a restart point, and returns its handle.
std::string AppendBlock(const std::map<std::string, std::string>& rows, std::string& file) {
  std::string block;
  std::string restarts;
  for (const auto& [key, value] : rows) {
    AppendNumber<uint32_t>(block.size(), restarts);
    absl::StrAppend(&block, Varint(0), Varint(key.size()), Varint(value.size()), key, value);
  }
  if (rows.empty()) AppendNumber<uint32_t>(0, restarts);
  AppendNumber<uint32_t>(restarts.size() / 4, restarts);
  block += restarts;
  std::string handle = Varint(file.size()) + Varint(block.size());
  block += '\0';  // Not compressed.
  AppendNumber(TfChecksum(block), block);
  file += block;
  return handle;
}

}  // namespace

absl::StatusOr<BundleIndex> ParseBundleIndex(std::string_view bytes) {
  if (bytes.size() < kFooterSize ||
      ByteReader(bytes.substr(bytes.size() - 8)).Fixed<uint64_t>() != kMagic) {
    return Invalid("it is cut short, or is another kind of file");
  }
  ByteReader footer(bytes.substr(bytes.size() - kFooterSize));
  CAIRN_RETURN_IF_ERROR(ParseBlock(bytes, footer).status());  // The meta-index, which is empty.
  CAIRN_ASSIGN_OR_RETURN(const Rows blocks, ParseBlock(bytes, footer));
  BundleIndex index;
  for (const auto& block : blocks) {
    ByteReader handle(block.second);
    CAIRN_ASSIGN_OR_RETURN(const Rows rows, ParseBlock(bytes, handle));
    if (rows.empty()) return Damaged();
    for (const auto& [name, value] : rows) {
      // The header comes first, and names rise from there.
      if (name.empty() != (index.shards == 0)) return Damaged();
      if (name.empty()) {
        CAIRN_ASSIGN_OR_RETURN(const auto header, ParseMessage(value));
        if (FieldOf(header, kEndianness).number != 0) return Invalid("it is big-endian");
        index.shards = FieldOf(header, kShardCount).number;
        if (index.shards == 0 || index.shards > kMaxShards) return Damaged();
        continue;
      }
      if (!index.entries.empty() && name <= index.entries.back().name) return Damaged();
      CAIRN_ASSIGN_OR_RETURN(index.entries.emplace_back(), ParseEntry(name, value));
      if (index.entries.back().shard >= index.shards) return Damaged();
    }
  }
  if (index.shards == 0) return Damaged();
  return index;
}

std::string FormatBundleIndex(const BundleIndex& index) {
  std::map<std::string, std::string> rows = {
      {"", NumberField(kShardCount, index.shards) + BytesField(kVersion, NumberField(1, 1))}};
  for (const BundleEntry& entry : index.entries) {
    std::string shape;
    for (const int64_t size : entry.type.shape) shape += BytesField(2, NumberField(1, size));
    std::string& message = rows[entry.name];
    message = absl::StrCat(
        NumberField(kDType, InfoOf(entry.type.dtype).tensorflow_code), BytesField(kShape, shape),
        NumberField(kShard, entry.shard), NumberField(kOffset, entry.offset),
        NumberField(kSize, *entry.type.ByteSize()), Varint(kChecksum << 3 | kFixed32));
    AppendNumber(entry.checksum, message);
  }
  std::string file;
  const std::string data = AppendBlock(rows, file);
  std::string footer = AppendBlock({}, file);
  footer += AppendBlock({{rows.rbegin()->first, data}}, file);
  footer.resize(kFooterSize - sizeof(kMagic));
  AppendNumber(kMagic, footer);
  return file + footer;
}

absl::StatusOr<std::unique_ptr<TfBundle>> TfBundle::Open(const fs::path& index_file) {
  CAIRN_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(index_file));
  absl::StatusOr<BundleIndex> index = ParseBundleIndex(bytes);
  if (!index.ok()) {
    return WithContext(index.status(),
                       index_file.native() + " is not a TensorFlow checkpoint that cairn can read");
  }
  std::unique_ptr<TfBundle> bundle(new TfBundle);
  bundle->prefix_ = fs::path(index_file).replace_extension();
  bundle->index_ = *std::move(index);
  for (const BundleEntry& entry : bundle->index_.entries) {
    bundle->weights_.emplace(entry.name, bundle->weights_.size());
    const fs::path shard = bundle->prefix_ + ShardSuffix(entry.shard, bundle->index_.shards);
    std::error_code error;
    const uint64_t size = fs::file_size(shard, error);
    if (error) return FileError(error.value(), "read", shard);
    if (entry.offset > size || std::cmp_greater(*entry.type.ByteSize(), size - entry.offset)) {
      return Invalid(shard.native(), " is cut short: '", ToValidUtf8(entry.name), "' is not in it");
    }
  }
  return bundle;
}

std::vector<std::string> TfBundle::Suffixes() const {
  std::vector<std::string> suffixes = {".index"};
  for (uint64_t i = 0; i < index_.shards; ++i) suffixes.push_back(ShardSuffix(i, index_.shards));
  if (std::error_code ignored; fs::exists(prefix_ + ".meta", ignored))
    suffixes.emplace_back(".meta");
  return suffixes;
}

absl::StatusOr<std::string> TfBundle::Read(size_t index) const {
  const BundleEntry& entry = index_.entries[index];
  const std::string shard = prefix_ + ShardSuffix(entry.shard, index_.shards);
  CAIRN_ASSIGN_OR_RETURN(std::string bytes, ReadRange(shard, entry.offset, *entry.type.ByteSize()));
  if (TfChecksum(bytes) != entry.checksum) {
    return Invalid(shard, " is damaged: '", ToValidUtf8(entry.name), "' has the wrong checksum");
  }
  return bytes;
}

absl::Status WriteTfBundle(const fs::path& index_file,
                           const std::map<std::string, TensorType>& tensors,
                           const TensorSource& source) {
  CAIRN_ASSIGN_OR_RETURN(
      AtomicFile data,
      AtomicFile::Create(fs::path(index_file).replace_extension(ShardSuffix(0, 1))));
  BundleIndex index{.shards = 1};
  uint64_t offset = 0;
  for (const auto& [name, type] : tensors) {
    CAIRN_ASSIGN_OR_RETURN(const std::string bytes, source(index.entries.size()));
    CAIRN_RETURN_IF_ERROR(data.Append(bytes));
    index.entries.push_back({name, type, 0, offset, TfChecksum(bytes)});
    offset += bytes.size();
  }
  CAIRN_RETURN_IF_ERROR(data.Commit());
  return WriteFileAtomically(index_file, FormatBundleIndex(index));
}

}  // namespace cairn::formats
