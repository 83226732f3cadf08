#include "worker/data/audio.h"

#include <fcntl.h>
#include <sndfile.h>
#include <soxr.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <mutex>

#include "base/status.h"

namespace cairn::data {
namespace {

using formats::Utterance;

// Segment times are rounded and often overshoot; Kaldi allows as much.
constexpr double kMaxOvershootSeconds = 0.5;

template <typename... Parts>
absl::Status Unreadable(const Utterance& utterance, const Parts&... why) {
  return Invalid("cannot read the audio of '", utterance.id, "' from ", utterance.member,
                 utterance.member.empty() ? "" : " in ", utterance.audio.native(), ": ", why...);
}

absl::StatusOr<std::vector<float>> Resample(const std::vector<float>& samples, int from, int to) {
  std::vector<float> converted(std::llround(static_cast<double>(samples.size()) * to / from));
  if (converted.empty()) return converted;
  if (const soxr_error_t error =
          soxr_oneshot(from, to, 1, samples.data(), samples.size(), nullptr, converted.data(),
                       converted.size(), nullptr, nullptr, nullptr, nullptr)) {
    return absl::InternalError(absl::StrCat("cannot convert ", from, " Hz audio: ", error));
  }
  return converted;
}

}  // namespace

struct AudioInMemory {
  std::string bytes;
  sf_count_t position = 0;

  static AudioInMemory& Of(void* self) { return *static_cast<AudioInMemory*>(self); }
  static sf_count_t Size(void* self) { return std::ssize(Of(self).bytes); }
  static sf_count_t Tell(void* self) { return Of(self).position; }
  static sf_count_t Seek(sf_count_t offset, int whence, void* self) {
    const sf_count_t base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? Tell(self) : Size(self);
    return Of(self).position = std::clamp<sf_count_t>(base + offset, 0, Size(self));
  }
  static sf_count_t Read(void* out, sf_count_t size, void* self) {
    const sf_count_t count = Of(self).bytes.copy(static_cast<char*>(out), size, Tell(self));
    Of(self).position += count;
    return count;
  }
};

struct AudioReader::Recording {
  fs::path path;
  std::string member;
  Descriptor descriptor;
  AudioInMemory memory;
  SF_INFO info{};
  std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> file{nullptr, sf_close};
  sf_count_t position = 0;
};

AudioReader::AudioReader() = default;
AudioReader::~AudioReader() = default;

absl::StatusOr<std::string> AudioReader::EncodedBytes(const Utterance& utterance) {
  if (utterance.member.empty()) return ReadFile(utterance.audio);
  if (archive_path_ != utterance.audio) {
    CAIRN_ASSIGN_OR_RETURN(archive_, formats::ZipReader::Open(utterance.audio));
    archive_path_ = utterance.audio;
  }
  return archive_->Read(utterance.member);
}

absl::StatusOr<AudioReader::Span> AudioReader::Open(const Utterance& utterance) {
  if (utterance.audio.empty()) return Invalid("the utterance '", utterance.id, "' has no `audio`");
  if (!recording_ || recording_->path != utterance.audio ||
      recording_->member != utterance.member) {
    auto next = std::make_unique<Recording>(utterance.audio, utterance.member);
    if (utterance.member.empty()) {
      CAIRN_ASSIGN_OR_RETURN(next->descriptor, OpenFile(utterance.audio, O_RDONLY));
    } else {
      CAIRN_ASSIGN_OR_RETURN(next->memory.bytes, EncodedBytes(utterance));
    }
    SF_VIRTUAL_IO io{AudioInMemory::Size, AudioInMemory::Seek, AudioInMemory::Read, nullptr,
                     AudioInMemory::Tell};
    static std::mutex opening;  // libsndfile keeps the reason for a failed open in a global.
    const std::scoped_lock lock(opening);
    next->file.reset(next->descriptor.is_open()
                         ? sf_open_fd(next->descriptor.get(), SFM_READ, &next->info, SF_FALSE)
                         : sf_open_virtual(&io, SFM_READ, &next->info, &next->memory));
    if (next->file == nullptr) return Unreadable(utterance, sf_strerror(nullptr));
    if (next->info.frames == SF_COUNT_MAX) {
      return Unreadable(utterance,
                        "its length is unknown; it is cut short, or needs encoding again");
    }
    recording_ = std::move(next);
  }
  const SF_INFO& info = recording_->info;
  const double seconds = static_cast<double>(info.frames) / info.samplerate;
  const double end = utterance.end.value_or(seconds);
  if (info.frames == 0) return Unreadable(utterance, "it has no samples");
  if (utterance.start >= seconds || end > seconds + kMaxOvershootSeconds) {
    return Unreadable(utterance, "the utterance lasts from ", utterance.start, " s to ", end,
                      " s, but the recording ends at ", seconds, " s");
  }
  return Span{std::llround(utterance.start * info.samplerate),
              std::min<int64_t>(std::llround(end * info.samplerate), info.frames)};
}

absl::StatusOr<double> AudioReader::Seconds(const Utterance& utterance) {
  CAIRN_ASSIGN_OR_RETURN(const Span span, Open(utterance));
  return static_cast<double>(span.end - span.begin) / recording_->info.samplerate;
}

absl::StatusOr<std::vector<float>> AudioReader::Samples(const Utterance& utterance,
                                                        int sample_rate) {
  CAIRN_ASSIGN_OR_RETURN(const Span span, Open(utterance));
  SNDFILE* file = recording_->file.get();
  sf_count_t& position = recording_->position;
  if (position != span.begin) position = sf_seek(file, span.begin, SEEK_SET);
  if (position < 0) return Unreadable(utterance, sf_strerror(file));
  const int channels = recording_->info.channels;
  constexpr int64_t kBlockFrames = 8192;
  std::vector<float> block(kBlockFrames * channels);
  std::vector<float> samples;
  while (position < span.end) {
    const sf_count_t count =
        sf_readf_float(file, block.data(), std::min<int64_t>(kBlockFrames, span.end - position));
    if (count <= 0) {
      // An MP3 file's length is only an estimate.
      if ((recording_->info.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_MPEG && !samples.empty())
        break;
      return Unreadable(utterance, "it is cut short or damaged after ", position, " samples");
    }
    position += count;
    for (sf_count_t frame = 0; frame < count; ++frame) {
      float sum = 0;
      for (int channel = 0; channel < channels; ++channel) sum += block[frame * channels + channel];
      if (!std::isfinite(sum)) return Unreadable(utterance, "a sample is not a finite number");
      samples.push_back(sum / channels);
    }
  }
  if (recording_->info.samplerate == sample_rate) return samples;
  return Resample(samples, recording_->info.samplerate, sample_rate);
}

}  // namespace cairn::data
