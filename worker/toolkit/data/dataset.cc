#include "worker/toolkit/data/dataset.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "base/text.h"
#include "storage/formats/datasets/feature_folder.h"
#include "storage/formats/datasets/hdf.h"
#include "worker/toolkit/data/prefetcher.h"

namespace cairn::data {
namespace {

class FeatureDataset : public Dataset {
 public:
  FeatureDataset(const fs::path& path, formats::FeatureReader reader)
      : Dataset(path, {.dim = reader.dim(), .settings = reader.settings()}),
        reader_(std::move(reader)) {}

  int64_t size() const override { return reader_.size(); }
  int64_t frames(int64_t index) const override { return reader_.frames(index); }
  absl::StatusOr<formats::Utterance> ReadUtterance(int64_t index) const override {
    return reader_.ReadUtterance(index);
  }
  absl::Status ReadFrames(int64_t index, int64_t start, std::span<float> out) const override {
    return reader_.ReadFrames(index, start, out);
  }

 private:
  formats::FeatureReader reader_;
};

class HdfDataset : public Dataset {
 public:
  HdfDataset(const fs::path& path, InputType type, std::unique_ptr<formats::HdfReader> reader)
      : Dataset(path, std::move(type)), reader_(std::move(reader)) {}

  int64_t size() const override { return reader_->size(); }
  int64_t frames(int64_t index) const override {
    return reader_->streams().at(formats::kHdfInputs).frames(index);
  }

  absl::StatusOr<formats::Utterance> ReadUtterance(int64_t index) const override {
    CAIRN_ASSIGN_OR_RETURN(std::string tag, reader_->ReadTag(index));
    return formats::Utterance{.id = std::move(tag)};
  }

  absl::Status ReadFrames(int64_t index, int64_t start, std::span<float> out) const override {
    return Read(formats::kHdfInputs, index, start, out);
  }

  absl::StatusOr<std::vector<std::string>> ClassNames(const std::string& stream) const override {
    std::vector<std::string> sparse;
    for (const auto& [name, layout] : reader_->streams()) {
      if (layout.sparse) sparse.push_back(name);
    }
    if (std::ranges::find(sparse, stream) == sparse.end()) {
      return Invalid(path().native(), " has no stream of classes named '", stream, "'",
                     sparse.empty() ? "" : "; " + Suggest(stream, sparse));
    }
    const formats::HdfStream& layout = reader_->streams().at(stream);
    // Indices pass through float.
    if (layout.dim < 1 || layout.dim > 1 << 24) {
      return Invalid(path().native(), ": '", stream, "' claims to have ", layout.dim, " classes");
    }
    if (std::ssize(layout.labels) == layout.dim) return layout.labels;
    std::vector<std::string> numbers(layout.dim);
    for (int64_t i = 0; i < layout.dim; ++i) numbers[i] = absl::StrCat(i);
    return numbers;
  }

  absl::StatusOr<std::vector<int32_t>> ReadClasses(const std::string& stream,
                                                   int64_t index) const override {
    std::vector<float> classes(reader_->streams().at(stream).frames(index));
    CAIRN_RETURN_IF_ERROR(Read(stream, index, 0, classes));
    return std::vector<int32_t>(classes.begin(), classes.end());
  }

 private:
  absl::Status Read(const std::string& stream, int64_t index, int64_t start,
                    std::span<float> out) const {
    CAIRN_RETURN_IF_ERROR(reader_->Read(stream, index, start, out));
    const formats::HdfStream& layout = reader_->streams().at(stream);
    if (!layout.sparse) return absl::OkStatus();
    for (const float value : out) {
      if (value >= 0 && value < layout.dim && value == std::floor(value)) continue;
      return Invalid(path().native(), ": '", reader_->ReadTag(index).value_or(""), "' has ", value,
                     " in the stream '", stream, "', whose classes are 0 to ", layout.dim - 1);
    }
    return absl::OkStatus();
  }

  std::unique_ptr<formats::HdfReader> reader_;
};

absl::StatusOr<std::unique_ptr<Dataset>> OpenHdf(const fs::path& path, bool allow_empty_sequences) {
  CAIRN_ASSIGN_OR_RETURN(auto reader, formats::HdfReader::Open(path));
  const auto inputs = reader->streams().find(formats::kHdfInputs);
  if (inputs == reader->streams().end() || inputs->second.dim < 1) {
    return Invalid(path.native(), " has no `inputs` with a vector or a class for each frame");
  }
  const formats::HdfStream& stream = inputs->second;
  for (int64_t i = 0; i < reader->size(); ++i) {
    if (stream.frames(i) > 0 || allow_empty_sequences) continue;
    return Invalid(path.native(), ": '", reader->ReadTag(i).value_or(""),
                   "' has no frames; write the file again without empty sequences");
  }
  InputType type{.dim = stream.sparse ? 1 : stream.dim, .classes = stream.sparse ? stream.dim : 0};
  return std::make_unique<HdfDataset>(path, std::move(type), std::move(reader));
}

std::string Describe(const InputType& type) {
  if (type.is_waveform()) return "a waveform";
  return type.classes > 0 ? absl::StrCat("one of ", type.classes, " classes a frame")
                          : absl::StrCat(type.dim, " values a frame");
}

bool IsHdfFile(const fs::path& path) { return ReadRange(path, 0, 4).value_or("") == "\x89HDF"; }

}  // namespace

std::optional<double> InputType::frame_seconds() const {
  if (is_waveform()) return 1 / settings.at("sample_rate").get<double>();
  return settings.contains("hop") ? std::optional<double>(settings["hop"]) : std::nullopt;
}

absl::Status InputType::CheckSame(const InputType& other) const {
  if (dim != other.dim || classes != other.classes || is_waveform() != other.is_waveform()) {
    return Invalid("it has ", Describe(other), ", but the model takes ", Describe(*this));
  }
  if (!settings.is_object() || !other.settings.is_object()) return absl::OkStatus();
  // Log-mel features name their convention only if it is not the plain one.
  Json own = settings, others = other.settings;
  for (Json* it : {&own, &others}) {
    if (it->contains("num_mels")) it->emplace("convention", "plain");
  }
  for (const auto& [name, value] : own.items()) {
    if (others.value(name, value) == value) continue;
    return Invalid("it was computed with ", name, " ", others[name].dump(),
                   ", but the model's features with ", value.dump());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int32_t>> Dataset::ReadClasses(const std::string& stream,
                                                          int64_t) const {
  return ClassNames(stream).status();
}

absl::StatusOr<std::vector<std::string>> Dataset::ClassNames(const std::string&) const {
  return Invalid(path().native(), " has transcripts but no classes; an `align` job makes them");
}

bool HoldsFrames(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path / "features.json", ignored) || IsHdfFile(path);
}

absl::StatusOr<std::unique_ptr<Dataset>> Dataset::Open(const fs::path& path,
                                                       bool allow_empty_sequences) {
  std::unique_ptr<Dataset> dataset;
  if (std::error_code ignored; fs::is_directory(path, ignored)) {
    CAIRN_ASSIGN_OR_RETURN(auto reader, formats::FeatureReader::Open(path));
    dataset = std::make_unique<FeatureDataset>(path, std::move(reader));
  } else {
    CAIRN_RETURN_IF_ERROR(ReadRange(path, 0, 1).status());
    if (!IsHdfFile(path)) {
      return Invalid(path.native(),
                     " is neither features nor an HDF file; pass a manifest or an "
                     "OggZip archive through a `features` job first");
    }
    CAIRN_ASSIGN_OR_RETURN(dataset, OpenHdf(path, allow_empty_sequences));
  }
  if (dataset->size() == 0) return Invalid(path.native(), " has no sequences");
  return dataset;
}

absl::StatusOr<FeatureStatistics> MeasureFeatures(const Dataset& dataset) {
  const int64_t dim = dataset.type().dim;
  const int64_t sampled = std::min<int64_t>(dataset.size(), 10'000);
  std::vector<double> sums(dim), squares(dim);
  constexpr int64_t kGroup = 8;  // Sequences that are worth starting a thread for.
  const auto read_group = [&](int64_t group) -> absl::StatusOr<std::vector<float>> {
    std::vector<float> frames, own;
    for (int64_t i = group * kGroup; i < std::min((group + 1) * kGroup, sampled); ++i) {
      const int64_t index = i * dataset.size() / sampled;
      own.resize(dataset.frames(index) * dim);
      CAIRN_RETURN_IF_ERROR(dataset.ReadFrames(index, 0, own));
      // Such a sequence is named when training reaches it; here it would spoil all the others.
      if (!std::ranges::all_of(own, [](float value) { return std::isfinite(value); })) continue;
      frames.insert(frames.end(), own.begin(), own.end());
    }
    return frames;
  };
  Prefetcher<absl::StatusOr<std::vector<float>>> groups((sampled + kGroup - 1) / kGroup,
                                                        dataset.reading_threads(), read_group);
  int64_t count = 0;
  while (!groups.done()) {
    CAIRN_ASSIGN_OR_RETURN(const std::vector<float> frames, groups.Next());
    for (size_t frame = 0; frame < frames.size(); frame += dim, ++count) {
      for (int64_t column = 0; column < dim; ++column) {
        const double value = frames[frame + column];
        sums[column] += value;
        squares[column] += value * value;
      }
    }
  }
  FeatureStatistics statistics;
  for (int64_t column = 0; column < dim; ++column) {
    const double mean = sums[column] / count;
    const double deviation = std::sqrt(std::max(squares[column] / count - mean * mean, 0.0));
    statistics.mean.push_back(mean);
    statistics.inverse_deviation.push_back(deviation > 1e-5 ? 1 / deviation : 1);
  }
  return statistics;
}

}  // namespace cairn::data
