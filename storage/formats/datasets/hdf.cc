#include "storage/formats/datasets/hdf.h"

#include <fcntl.h>

#include <highfive/highfive.hpp>
#include <mutex>
#include <optional>
#include <set>

#include "base/status.h"
#include "base/text.h"

namespace cairn::formats {
namespace {

namespace h5 = HighFive;

constexpr char kFormatAttribute[] = "cairn_format";  // RETURNN's own files have none.
constexpr int kFormat = 1;
constexpr char kModelDataSet[] = "cairn_model";
constexpr char kUtterancesDataSet[] = "cairn_utterances";

// Runs HDF5 calls under one lock, since the library is not thread-safe. It also silences their
// printing, and turns their exceptions into a status.
template <typename Calls>
absl::Status Guarded(std::string_view action, const fs::path& path, Calls calls) {
  static std::mutex library;
  const std::scoped_lock lock(library);
  try {
    const h5::SilenceHDF5 silence;
    calls();
    return absl::OkStatus();
  } catch (const std::exception& error) {
    return Invalid("cannot ", action, " ", path.native(),
                   " as a RETURNN HDF dataset: ", error.what());
  }
}

std::string CleanText(const std::string& text) {
  return ToValidUtf8(text.substr(0, text.find('\0')));
}

std::vector<std::string> ReadLabels(const h5::File& file, const std::string& name) {
  if (!file.exist(name) || file.getDataSet(name).getElementCount() == 0) return {};
  auto labels = file.getDataSet(name).read<std::vector<std::string>>();
  for (std::string& label : labels) label = CleanText(label);
  return labels;
}

int64_t FirstNumber(const h5::Attribute& attribute) {
  std::vector<int64_t> numbers(attribute.getSpace().getElementCount() + 1);
  attribute.read_raw(numbers.data());
  return numbers[0];
}

fs::path PartialName(const fs::path& path) { return path.native() + ".partial"; }

// Without times, so that equal data gives equal bytes.
struct NoTimes {
  static void apply(hid_t properties) { H5Pset_obj_track_times(properties, false); }
};

// Locks fail on many network file systems, and nobody writes what we read.
struct NoLocks {
  static void apply(hid_t properties) { H5Pset_file_locking(properties, false, true); }
};

template <typename List, typename Property>
List With(const Property& property) {
  List list;
  list.add(property);
  return list;
}

}  // namespace

struct HdfReader::Handles {
  h5::File file;
  std::optional<h5::DataSet> tags;
  std::map<std::string, h5::DataSet> streams;
};

HdfReader::HdfReader() = default;
HdfReader::~HdfReader() {
  Guarded("close", path_, [&] { handles_.reset(); }).IgnoreError();
}

absl::StatusOr<std::unique_ptr<HdfReader>> HdfReader::Open(const fs::path& path) {
  CAIRN_RETURN_IF_ERROR(OpenFile(path, O_RDONLY).status());
  std::unique_ptr<HdfReader> reader(new HdfReader);
  reader->path_ = path;
  CAIRN_RETURN_IF_ERROR(Guarded("read", path, [&] { reader->ReadLayout(); }));
  return reader;
}

void HdfReader::ReadLayout() {
  handles_ = std::make_unique<Handles>(
      h5::File(path_, h5::File::ReadOnly, With<h5::FileAccessProps>(NoLocks{})));
  const h5::File& file = handles_->file;
  if (file.hasAttribute(kFormatAttribute) &&
      file.getAttribute(kFormatAttribute).read<int>() != kFormat) {
    throw std::runtime_error("it is from a later version of cairn, which you need to read it");
  }
  if (file.exist(kModelDataSet)) file.getDataSet(kModelDataSet).read(model_description_);
  if (file.exist(kUtterancesDataSet)) file.getDataSet(kUtterancesDataSet).read(utterances_);
  handles_->tags = file.getDataSet("seqTags");
  size_ = handles_->tags->getElementCount();

  std::vector<std::string> columns;  // Of seqLengths.
  if (file.exist("inputs")) columns.emplace_back(kHdfInputs);
  std::set<std::string> targets;
  if (file.exist("targets")) {
    for (const std::string& name : file.getGroup("targets/data").listObjectNames())
      targets.insert(name);
    for (const std::string& name : file.getGroup("targets/size").listAttributeNames()) {
      targets.insert(name);
    }
  }
  if (targets.contains(kHdfInputs)) throw std::runtime_error("a target is named 'data'");
  columns.insert(columns.end(), targets.begin(), targets.end());
  const h5::DataSet length_table = file.getDataSet("seqLengths");
  const std::vector<size_t> table_shape = length_table.getDimensions();
  if (table_shape.size() != 2 || std::cmp_not_equal(table_shape[0], size_) ||
      table_shape[1] < columns.size()) {
    throw std::runtime_error(
        "seqLengths does not have a row for each tag and a column for each stream");
  }
  std::vector<int32_t> lengths(length_table.getElementCount());
  length_table.read_raw(lengths.data());

  for (size_t column = 0; column < columns.size(); ++column) {
    const std::string& name = columns[column];
    const bool is_input = name == kHdfInputs;
    const std::string location = is_input ? "inputs" : "targets/data/" + name;
    if (!file.exist(location)) continue;
    const h5::DataSet frames = file.getDataSet(location);
    const std::vector<size_t> shape = frames.getDimensions();
    if (shape.empty() || shape.size() > 2) continue;  // Not a sequence of vectors or classes.
    HdfStream stream{.sparse = shape.size() == 1,
                     .labels = ReadLabels(file, is_input ? "labels" : "targets/labels/" + name)};
    stream.dim = !stream.sparse ? static_cast<int64_t>(shape[1])
                 : is_input     ? FirstNumber(file.getAttribute("inputPattSize"))
                                : FirstNumber(file.getGroup("targets/size").getAttribute(name));
    for (int64_t sequence = 0; sequence < size_; ++sequence) {
      const int32_t length = lengths[sequence * table_shape[1] + column];
      stream.offsets.push_back(stream.offsets.back() + length);
      if (length < 0 || std::cmp_greater(stream.offsets.back(), shape[0])) {
        throw std::runtime_error("seqLengths lists frames that " + location + " does not have");
      }
    }
    streams_[name] = std::move(stream);
    handles_->streams.emplace(name, frames);
  }
}

absl::StatusOr<std::string> HdfReader::ReadTag(int64_t sequence) const {
  std::vector<std::string> tag;
  CAIRN_RETURN_IF_ERROR(Guarded("read", path_, [&] {
    handles_->tags->select(std::vector<size_t>{static_cast<size_t>(sequence)}, {1}).read(tag);
  }));
  return CleanText(tag.at(0));
}

absl::Status HdfReader::Read(const std::string& stream, int64_t sequence, int64_t start,
                             std::span<float> out) const {
  if (out.empty()) return absl::OkStatus();
  const HdfStream& layout = streams_.at(stream);
  std::vector<size_t> offset = {static_cast<size_t>(layout.offsets[sequence] + start)};
  std::vector<size_t> count = {out.size()};
  if (!layout.sparse) {
    offset.push_back(0);
    count = {out.size() / layout.dim, static_cast<size_t>(layout.dim)};
  }
  return Guarded("read", path_,
                 [&] { handles_->streams.at(stream).select(offset, count).read_raw(out.data()); });
}

struct HdfWriter::Handles {
  h5::File file;
  std::optional<h5::DataSet> inputs;
};

HdfWriter::HdfWriter() = default;
HdfWriter::~HdfWriter() {
  Guarded("close", path_, [&] { handles_.reset(); }).IgnoreError();
  RemoveAll(PartialName(path_)).IgnoreError();
}

absl::StatusOr<std::unique_ptr<HdfWriter>> HdfWriter::Create(const fs::path& path,
                                                             const HdfLayout& layout) {
  std::unique_ptr<HdfWriter> writer(new HdfWriter);
  writer->path_ = path;
  CAIRN_RETURN_IF_ERROR(Guarded("write", path, [&] {
    writer->handles_ = std::make_unique<Handles>(h5::File(PartialName(path), h5::File::Truncate,
                                                          With<h5::FileCreateProps>(NoTimes{}),
                                                          With<h5::FileAccessProps>(NoLocks{})));
    h5::File& file = writer->handles_->file;
    auto properties = With<h5::DataSetCreateProps>(NoTimes{});
    if (!layout.labels.empty()) file.createDataSet("labels", layout.labels, properties);
    if (!layout.model_description.empty())
      file.createDataSet(kModelDataSet, layout.model_description, properties);
    if (!layout.utterances.empty())
      file.createDataSet(kUtterancesDataSet, layout.utterances, properties);
    file.createAttribute("inputPattSize", layout.dim);
    file.createAttribute("numLabels", layout.dim);
    file.createAttribute(kFormatAttribute, kFormat);
    constexpr size_t kAny = h5::DataSpace::UNLIMITED;
    const size_t dim = layout.dim;
    if (layout.sparse) {
      properties.add(h5::Chunking(std::vector<hsize_t>{4096}));
      writer->handles_->inputs =
          file.createDataSet<int32_t>("inputs", h5::DataSpace({0}, {kAny}), properties);
    } else {
      properties.add(h5::Chunking(std::vector<hsize_t>{std::max<size_t>(65536 / dim, 1), dim}));
      writer->handles_->inputs =
          file.createDataSet<float>("inputs", h5::DataSpace({0, dim}, {kAny, dim}), properties);
    }
  }));
  return writer;
}

template <typename Number>
absl::Status HdfWriter::Append(const std::string& tag, std::span<const Number> values) {
  tags_.push_back(tag);
  return Guarded("write", path_, [&] {
    h5::DataSet& all = *handles_->inputs;
    std::vector<size_t> shape = all.getDimensions(), added = shape, start(shape.size());
    added[0] = shape.size() == 1 ? values.size() : values.size() / shape[1];
    lengths_.insert(lengths_.end(), {static_cast<int32_t>(added[0]), 0});
    if (values.empty()) return;
    start[0] = std::exchange(shape[0], shape[0] + added[0]);
    all.resize(shape);
    all.select(start, added).write_raw(values.data());
  });
}

absl::Status HdfWriter::Add(const std::string& tag, std::span<const int32_t> classes) {
  return Append(tag, classes);
}

absl::Status HdfWriter::Add(const std::string& tag, std::span<const float> frames) {
  return Append(tag, frames);
}

absl::Status HdfWriter::Commit() {
  CAIRN_RETURN_IF_ERROR(Guarded("write", path_, [&] {
    const auto properties = With<h5::DataSetCreateProps>(NoTimes{});
    handles_->file.createDataSet("seqTags", tags_, properties);
    handles_->file
        .createDataSet<int32_t>("seqLengths", h5::DataSpace({tags_.size(), 2}), properties)
        .write_raw(lengths_.data());
    handles_->file.flush();  // Closing cannot report a full disk.
    handles_.reset();
  }));
  CAIRN_RETURN_IF_ERROR(Sync(PartialName(path_)));
  std::error_code error;
  fs::rename(PartialName(path_), path_, error);
  return error ? FileError(error.value(), "write", path_) : absl::OkStatus();
}

}  // namespace cairn::formats
