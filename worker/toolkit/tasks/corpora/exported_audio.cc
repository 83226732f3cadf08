#include "worker/toolkit/tasks/corpora/exported_audio.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "storage/formats/utterances/origin.h"
#include "worker/toolkit/data/audio/audio.h"
#include "worker/toolkit/data/audio/wav.h"
#include "worker/toolkit/job/progress_meter.h"

namespace cairn::tasks {
namespace {

using formats::Utterance;

// A WAV file of the whole recording, with the mean of each of `mixes` as a channel. It has 16 bits
// if those are exact, and else 24, which hold the mean of two 16-bit samples.
absl::StatusOr<std::string> DecodedWav(const Utterance& utterance, data::AudioReader& reader,
                                       const formats::RecordingShape& shape,
                                       const std::vector<std::vector<int>>& mixes) {
  constexpr float kScale = 1 << 23;
  std::vector<int32_t> numbers(mixes.size() * shape.frames);
  for (size_t channel = 0; channel < mixes.size(); ++channel) {
    Utterance whole = utterance;
    whole.excerpt = {.channels = mixes[channel]};
    CAIRN_ASSIGN_OR_RETURN(const auto samples, reader.Samples(whole, shape.sample_rate));
    for (size_t i = 0; i < samples.size(); ++i) {
      numbers[i * mixes.size() + channel] =
          static_cast<int32_t>(std::lround(std::clamp(samples[i] * kScale, -kScale, kScale - 1)));
    }
  }
  const size_t width = std::ranges::all_of(numbers, [](int32_t n) { return n % 256 == 0; }) ? 2 : 3;
  const size_t size = width * numbers.size();
  if (size > INT32_MAX)
    return Invalid("the recording of '", utterance.id, "' is too long for a WAV file");
  std::string wav =
      data::WavHeader({shape.sample_rate, static_cast<int>(mixes.size()), shape.frames}, width);
  for (const int32_t number : numbers) {
    for (size_t byte = 3 - width; byte < 3; ++byte) wav += static_cast<char>(number >> 8 * byte);
  }
  wav.append(size % 2, '\0');
  return wav;
}

class AudioExporter {
 public:
  AudioExporter(fs::path folder, bool mix) : folder_(std::move(folder)), mix_(mix) {}

  std::vector<ExportedAudio::Recording> TakeRecordings() { return std::move(recordings_); }

  // A recording's utterances must come one after the other.
  absl::StatusOr<ExportedAudio::Span> Add(const Utterance& utterance) {
    CAIRN_ASSIGN_OR_RETURN(const auto measured, reader_.Measure(utterance));
    if (source_ == nullptr || !data::ShareRecording(*source_, utterance))
      CAIRN_RETURN_IF_ERROR(Load(utterance));
    const double rate = shape_.sample_rate, first = std::round(measured.segment.start * rate);
    const auto count = static_cast<double>(measured.place.count());
    ExportedAudio::Span span{.start = first / rate,
                             .end = (first + count) / rate,
                             .duration = count / rate,
                             .channels = measured.segment.channels};
    if (span.channels.empty()) {
      span.channels.resize(shape_.channels);
      std::iota(span.channels.begin(), span.channels.end(), 0);
    }
    std::vector<int> mixed;
    if (mix_ && span.channels.size() > 1) mixed = std::exchange(span.channels, {0});
    const auto [known, is_new] = recording_by_mix_.try_emplace(mixed, recordings_.size());
    if (is_new) CAIRN_RETURN_IF_ERROR(Write(utterance, mixed));
    span.recording = known->second;
    return span;
  }

 private:
  absl::Status Load(const Utterance& utterance) {
    source_ = &utterance;
    recording_by_mix_.clear();
    CAIRN_ASSIGN_OR_RETURN(bytes_, reader_.EncodedBytes(utterance));
    std::unique_ptr<data::Decoder> decoder;
    CAIRN_ASSIGN_OR_RETURN(const auto streams,
                           data::FindStreams(data::AudioBytes(bytes_), decoder));
    const fs::path name = utterance.member.empty() ? utterance.audio : fs::path(utterance.member);
    ending_ = absl::AsciiStrToLower(name.extension().native());
    // Other programs read only the first of a file's streams, and need helpers for SPHERE.
    is_portable_ =
        streams.size() == 1 &&
        std::set<std::string>{".wav", ".flac", ".ogg", ".opus", ".mp3"}.contains(ending_);
    Utterance whole = utterance;
    whole.excerpt = {};
    CAIRN_ASSIGN_OR_RETURN(const auto measured, reader_.Measure(whole));
    shape_ = decoder->shape();
    shape_.frames = measured.place.count();
    return absl::OkStatus();
  }

  std::string UniqueName(const Utterance& utterance) {
    const formats::Origin origin = formats::NistOrigin(utterance);
    std::string name = origin.recording;
    std::ranges::replace(name, '/', '_');
    // The sides of a call may lie in two files.
    if (names_.contains(name)) absl::StrAppend(&name, "-", origin.channel);
    while (!names_.insert(name).second) absl::StrAppend(&name, "-", recordings_.size() + 1);
    return name;
  }

  absl::Status Write(const Utterance& utterance, const std::vector<int>& mixed) {
    std::vector<std::vector<int>> mixes;
    if (!mixed.empty()) mixes = {mixed};
    for (int i = 0; mixed.empty() && !is_portable_ && i < shape_.channels; ++i)
      mixes.push_back({i});
    const size_t number = recordings_.size() + 1;
    ExportedAudio::Recording& recording = recordings_.emplace_back(
        ExportedAudio::Recording{UniqueName(utterance),
                                 absl::StrFormat("audio/%03d/%06d%s", number / 1000, number,
                                                 mixes.empty() ? ending_ : ".wav"),
                                 shape_});
    const fs::path path = folder_ / recording.file;
    CAIRN_RETURN_IF_ERROR(MakeFolders(path.parent_path()));
    if (mixes.empty()) return WriteFile(path, bytes_);
    recording.shape.channels = static_cast<int>(mixes.size());
    CAIRN_ASSIGN_OR_RETURN(const std::string wav, DecodedWav(utterance, reader_, shape_, mixes));
    return WriteFile(path, wav);
  }

  fs::path folder_;
  bool mix_;
  data::AudioReader reader_;
  std::vector<ExportedAudio::Recording> recordings_;
  std::set<std::string> names_;
  // Of the last utterance's recording.
  const Utterance* source_ = nullptr;
  std::string bytes_;
  formats::RecordingShape shape_;
  std::string ending_;
  bool is_portable_ = true;
  std::map<std::vector<int>, size_t> recording_by_mix_;
};

}  // namespace

absl::StatusOr<ExportedAudio> ExportAudio(job::Job& job, const std::vector<Utterance>& utterances,
                                          bool mix, const fs::path& folder) {
  job::ProgressMeter meter(job, "utterance", 0, utterances.size(), "utterances/s");
  AudioExporter exporter(folder, mix);
  std::vector<ExportedAudio::Span> spans(utterances.size());
  int64_t done = 0;
  for (const size_t place : data::ReadingOrder(utterances)) {
    CAIRN_ASSIGN_OR_RETURN(spans[place], exporter.Add(utterances[place]));
    CAIRN_RETURN_IF_ERROR(meter.Advance(++done, 1));
  }
  return ExportedAudio{exporter.TakeRecordings(), std::move(spans)};
}

}  // namespace cairn::tasks
