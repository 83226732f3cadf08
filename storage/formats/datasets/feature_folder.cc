#include "storage/formats/datasets/feature_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <fstream>

#include "base/status.h"
#include "storage/formats/binary/bytes.h"
#include "storage/formats/utterances/origin.h"

namespace cairn::formats {
namespace {

using Json = nlohmann::json;

constexpr int kFormat = 1;
constexpr std::string_view kDescriptionName = "features.json";
constexpr std::string_view kFramesName = "frames.npy";
constexpr size_t kHeaderSize = 128;

// The header has the same size for any shape, so that it can be written again once the shape is
// known.
std::string NpyHeader(int64_t frames, int64_t dim) {
  std::string header("\x93NUMPY\1\0", 8);
  AppendNumber<uint16_t>(kHeaderSize - 10, header);
  absl::StrAppend(&header, "{'descr': '<f4', 'fortran_order': False, 'shape': (", frames, ", ", dim,
                  "), }");
  header.resize(kHeaderSize - 1, ' ');
  return header + "\n";
}

absl::Status ReadExactly(const Descriptor& file, int64_t offset, std::span<std::byte> out,
                         const fs::path& folder, std::string_view name) {
  while (!out.empty()) {
    const ssize_t count = pread(file.get(), out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return FileError(count == 0 ? ENODATA : errno, "read", folder / name);
    out = out.subspan(count);
    offset += count;
  }
  return absl::OkStatus();
}

}  // namespace

FeatureWriter::FeatureWriter(fs::path folder, int64_t dim, Json settings, AtomicFile frames,
                             AtomicFile manifest)
    : folder_(std::move(folder)),
      dim_(dim),
      settings_(std::move(settings)),
      frames_(std::move(frames)),
      manifest_(std::move(manifest)) {}

absl::StatusOr<FeatureWriter> FeatureWriter::Create(const fs::path& folder, int64_t dim,
                                                    Json settings) {
  CAIRN_RETURN_IF_ERROR(MakeFolders(folder));
  CAIRN_ASSIGN_OR_RETURN(AtomicFile frames, AtomicFile::Create(folder / kFramesName));
  CAIRN_ASSIGN_OR_RETURN(AtomicFile manifest, AtomicFile::Create(folder / kManifestName));
  CAIRN_RETURN_IF_ERROR(frames.Append(NpyHeader(0, dim)));
  return FeatureWriter(folder, dim, std::move(settings), std::move(frames), std::move(manifest));
}

absl::Status FeatureWriter::Add(const Utterance& utterance, std::span<const float> frames) {
  Json line = {{"id", utterance.id}, {"frames", std::ssize(frames) / dim_}};
  if (utterance.text) line["text"] = *utterance.text;
  if (!utterance.speaker.empty()) line["speaker"] = utterance.speaker;
  AddOrigin(utterance.origin, line);
  ++utterance_count_;
  frame_count_ += std::ssize(frames) / dim_;
  CAIRN_RETURN_IF_ERROR(manifest_.Append(line.dump() + "\n"));
  return frames_.Append({reinterpret_cast<const char*>(frames.data()), frames.size_bytes()});
}

absl::Status FeatureWriter::Commit() {
  if (lseek(frames_.descriptor().get(), 0, SEEK_SET) != 0) {
    return FileError(errno, "write", folder_ / kFramesName);
  }
  CAIRN_RETURN_IF_ERROR(frames_.Append(NpyHeader(frame_count_, dim_)));
  CAIRN_RETURN_IF_ERROR(frames_.Commit());
  CAIRN_RETURN_IF_ERROR(manifest_.Commit());
  const Json description = {{"format", kFormat},
                            {"dim", dim_},
                            {"utterances", utterance_count_},
                            {"frames", frame_count_},
                            {"settings", settings_}};
  return WriteFileAtomically(folder_ / kDescriptionName, description.dump(2) + "\n");
}

absl::StatusOr<FeatureReader> FeatureReader::Open(const fs::path& folder) {
  const absl::StatusOr<std::string> text = ReadFile(folder / kDescriptionName);
  if (absl::IsNotFound(text.status())) {
    return Invalid(folder.native(), " has no ", kDescriptionName,
                   "; give the output `features` of a features job, or a RETURNN HDF file");
  }
  CAIRN_RETURN_IF_ERROR(text.status());
  FeatureReader reader;
  reader.folder_ = folder;
  CAIRN_ASSIGN_OR_RETURN(reader.frames_, OpenFile(folder / kFramesName, O_RDONLY));
  CAIRN_ASSIGN_OR_RETURN(reader.manifest_, OpenFile(folder / kManifestName, O_RDONLY));
  const auto damaged = [&](std::string_view why) {
    return Invalid("the features in ", folder.native(), " are damaged: ", why);
  };
  try {
    const Json description = Json::parse(*text);
    if (description.at("format") != kFormat) {
      return Invalid(folder.native(), " has format ", description["format"].dump(),
                     "; read it with the version of cairn that wrote it, or a later one");
    }
    reader.dim_ = description.at("dim");
    reader.settings_ = description.at("settings");
    std::ifstream lines(folder / kManifestName);
    for (std::string line; std::getline(lines, line);) {
      const int frames = Json::parse(line).at("frames");
      if (frames < 1) return damaged("an utterance has no frames");
      reader.first_frames_.push_back(reader.first_frames_.back() + frames);
      reader.line_offsets_.push_back(reader.line_offsets_.back() + std::ssize(line) + 1);
    }
  } catch (const Json::exception& error) {
    return damaged(error.what());
  }
  const int64_t frames = reader.first_frames_.back();
  std::error_code ignored;
  if (ReadRange(folder / kFramesName, 0, kHeaderSize).value_or("") !=
          NpyHeader(frames, reader.dim_) ||
      fs::file_size(folder / kFramesName, ignored) !=
          kHeaderSize + sizeof(float) * frames * reader.dim_) {
    return damaged("frames.npy does not hold the frames that manifest.jsonl lists");
  }
  return reader;
}

absl::StatusOr<Utterance> FeatureReader::ReadUtterance(int64_t index) const {
  std::string line(line_offsets_[index + 1] - line_offsets_[index] - 1, '\0');
  CAIRN_RETURN_IF_ERROR(ReadExactly(manifest_, line_offsets_[index],
                                    std::as_writable_bytes(std::span(line)), folder_,
                                    kManifestName));
  const Json fields = Json::parse(line);
  Utterance utterance{.id = fields.at("id")};
  if (fields.contains("text")) utterance.text = fields["text"].get<std::string>();
  utterance.speaker = fields.value("speaker", "");
  utterance.origin = FindOrigin(fields).value_or(Origin());
  return utterance;
}

absl::Status FeatureReader::ReadFrames(int64_t index, int64_t start, std::span<float> out) const {
  return ReadExactly(frames_, kHeaderSize + sizeof(float) * dim_ * (first_frames_[index] + start),
                     std::as_writable_bytes(out), folder_, kFramesName);
}

}  // namespace cairn::formats
