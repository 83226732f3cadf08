#include "worker/toolkit/data/audio/audio.h"

#include <fcntl.h>
#include <soxr.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/status.h"

namespace cairn::data {
namespace {

using formats::RecordingShape;
using formats::Segment;
using formats::Utterance;

constexpr int64_t kBlockFrames = 8192;

// Appends the mean of `channels` for each frame of `block`.
absl::Status AddMeans(std::span<const float> block, int channel_count, std::vector<int> channels,
                      std::vector<float>& means) {
  const size_t before = means.size();
  if (channel_count == 1) {
    means.insert(means.end(), block.begin(), block.end());
  } else {
    if (channels.empty()) {
      channels.resize(channel_count);
      std::iota(channels.begin(), channels.end(), 0);
    }
    for (size_t frame = 0; frame < block.size(); frame += channel_count) {
      float sum = 0;
      for (const int channel : channels) sum += block[frame + channel];
      means.push_back(sum / static_cast<float>(channels.size()));
    }
  }
  const auto is_finite = [](float sample) { return std::isfinite(sample); };
  if (std::ranges::all_of(std::span(means).subspan(before), is_finite)) return absl::OkStatus();
  return Invalid("a sample is not a finite number");
}

absl::Status AddPart(const AudioBytes& file, const AudioPlace& place, const AudioPlace::Part& part,
                     std::vector<float>& samples) {
  if (part.offset + part.size > file.size()) return Invalid("it has become shorter");
  AudioBytes bytes = file.Slice(part.offset, part.offset + part.size);
  // Decoders read in small steps, each of which would be a call to the file system.
  constexpr int64_t kMostBytesPerSample = 16;
  if (part.size < kMostBytesPerSample * part.count) bytes = AudioBytes(bytes.Read(0, part.size));
  CAIRN_ASSIGN_OR_RETURN(const auto decoder,
                         AudioStream(bytes, part.is_mpeg).OpenNear(part.first, part.landmark));
  const int channels = decoder->shape().channels;
  const auto is_absent = [&](int channel) { return channel >= channels; };
  if (decoder->shape().sample_rate != place.sample_rate ||
      std::ranges::any_of(place.channels, is_absent)) {
    return Invalid("it has become another recording");
  }
  std::vector<float> block;
  for (const int64_t end = part.first + part.count; decoder->position() < end;) {
    const bool is_wanted = decoder->position() >= part.first;
    const int64_t left = (is_wanted ? end : part.first) - decoder->position();
    block.resize(std::min(kBlockFrames, left) * channels);
    CAIRN_RETURN_IF_ERROR(decoder->Read(block));
    if (is_wanted) CAIRN_RETURN_IF_ERROR(AddMeans(block, channels, place.channels, samples));
  }
  return absl::OkStatus();
}

// The first frame, and the one after the last.
std::pair<int64_t, int64_t> FramesOf(const Segment& segment, const RecordingShape& shape) {
  const int64_t end = segment.end ? std::llround(*segment.end * shape.sample_rate) : shape.frames;
  return {std::llround(segment.start * shape.sample_rate), std::min(end, shape.frames)};
}

}  // namespace

absl::Status Unreadable(const Utterance& utterance, const absl::Status& why) {
  return Invalid("cannot read the audio of '", utterance.id, "' from ", utterance.member,
                 utterance.member.empty() ? "" : " in ", utterance.audio.native(), ": ",
                 why.message());
}

int64_t AudioPlace::count() const {
  int64_t sum = 0;
  for (const Part& part : parts) sum += part.count;
  return sum;
}

void AudioPlace::MoveBy(int64_t offset) {
  for (Part& part : parts) part.offset += offset;
}

absl::StatusOr<std::vector<float>> ReadSamples(const AudioBytes& file, const AudioPlace& place) {
  std::vector<float> samples;
  samples.reserve(place.count());
  for (const AudioPlace::Part& part : place.parts)
    CAIRN_RETURN_IF_ERROR(AddPart(file, place, part, samples));
  return samples;
}

int64_t ResampledCount(int64_t count, double from_rate, double to_rate) {
  return std::llround(static_cast<double>(count) * to_rate / from_rate);
}

absl::Status Resample(std::span<const float> samples, double from_rate, double to_rate,
                      std::vector<float>& out) {
  out.assign(ResampledCount(std::ssize(samples), from_rate, to_rate), 0);
  if (out.empty()) return absl::OkStatus();
  const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);  // Its default is its lowest.
  if (const soxr_error_t error =
          soxr_oneshot(from_rate, to_rate, 1, samples.data(), samples.size(), nullptr, out.data(),
                       out.size(), nullptr, nullptr, &quality, nullptr)) {
    return absl::InternalError(absl::StrCat("cannot convert ", from_rate, " Hz audio: ", error));
  }
  return absl::OkStatus();
}

// A file's streams as one run of samples.
class AudioReader::Recording {
 public:
  absl::Status Open(const AudioBytes& bytes) {
    CAIRN_ASSIGN_OR_RETURN(streams_, FindStreams(bytes, decoder_));
    shape_ = decoder_->shape();
    first_frames_ = {0, shape_.frames};
    for (size_t i = 1; i < streams_.size(); ++i) {
      CAIRN_ASSIGN_OR_RETURN(const auto decoder, streams_[i].Open());
      const RecordingShape& next = decoder->shape();
      if (next.sample_rate != shape_.sample_rate || next.channels != shape_.channels) {
        return Invalid("its sample rate or its channels change after ", shape_.seconds(),
                       " s; convert it with an audio tool");
      }
      first_frames_.push_back(shape_.frames += next.frames);
    }
    return shape_.frames > 0 ? absl::OkStatus() : Invalid("it has no samples");
  }

  const RecordingShape& shape() const { return shape_; }

  absl::StatusOr<AudioPlace> PlaceOf(const Segment& segment) {
    const auto [begin, end] = FramesOf(segment, shape_);
    AudioPlace place{shape_.sample_rate, segment.channels};
    for (size_t i = 0; i < streams_.size(); ++i) {
      const int64_t first = std::max(begin, first_frames_[i]) - first_frames_[i];
      const int64_t count = std::min(end, first_frames_[i + 1]) - first_frames_[i] - first;
      if (count <= 0) continue;
      if (i != stream_) CAIRN_RETURN_IF_ERROR(MoveTo(first_frames_[i]));
      const auto& [bytes, is_mpeg] = streams_[i];
      place.parts.push_back(
          {bytes.offset(), bytes.size(), is_mpeg, first, count, decoder_->LandmarkFor(first)});
    }
    return place;
  }

  // What the last segment has in common with this one is not decoded again.
  absl::StatusOr<std::span<const float>> Read(const Segment& segment) {
    const auto [begin, end] = FramesOf(segment, shape_);
    if (segment.channels != held_channels_ || begin < held_from_ || begin > held_to()) {
      held_.clear();
      held_from_ = begin;
      held_channels_ = segment.channels;
    }
    if (held_to() < end) {
      held_.erase(held_.begin(), held_.begin() + (begin - held_from_));
      held_from_ = begin;
    }
    while (held_to() < end) CAIRN_RETURN_IF_ERROR(HoldMore(end));
    return std::span<const float>(held_).subspan(begin - held_from_, end - begin);
  }

 private:
  int64_t held_to() const { return held_from_ + std::ssize(held_); }

  // Decodes a block from the current stream that ends at its frame `limit` or before.
  absl::Status DecodeBlock(int64_t limit) {
    block_.resize(std::min(kBlockFrames, limit - decoder_->position()) * shape_.channels);
    return decoder_->Read(block_);
  }

  absl::Status MoveTo(int64_t frame) {
    const size_t stream =
        std::ranges::upper_bound(first_frames_, frame) - first_frames_.begin() - 1;
    frame -= first_frames_[stream];
    if (stream == stream_ && (decoder_->position() == frame || decoder_->Jump(frame)))
      return absl::OkStatus();
    if (stream != stream_ || decoder_->position() > frame) {
      CAIRN_ASSIGN_OR_RETURN(decoder_, streams_[stream].Open());
      stream_ = stream;
      if (decoder_->position() != frame) decoder_->Jump(frame);
      if (decoder_->position() > frame)
        return Invalid("it is damaged near its sample ", frame, "; copy it again");
    }
    while (decoder_->position() < frame) CAIRN_RETURN_IF_ERROR(DecodeBlock(frame));
    return absl::OkStatus();
  }

  absl::Status HoldMore(int64_t end) {
    CAIRN_RETURN_IF_ERROR(MoveTo(held_to()));
    CAIRN_RETURN_IF_ERROR(
        DecodeBlock(std::min(end, first_frames_[stream_ + 1]) - first_frames_[stream_]));
    return AddMeans(block_, shape_.channels, held_channels_, held_);
  }

  std::vector<AudioStream> streams_;
  std::vector<int64_t> first_frames_;  // Of each stream, and then the end of the last.
  RecordingShape shape_;
  size_t stream_ = 0;  // The one that decoder_ reads.
  std::unique_ptr<Decoder> decoder_;
  std::vector<float> block_;
  std::vector<float> held_;  // The mean of held_channels_, from the frame held_from_ on.
  std::vector<int> held_channels_;
  int64_t held_from_ = 0;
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

absl::StatusOr<Segment> AudioReader::Open(const Utterance& utterance) {
  if (utterance.audio.empty()) return Invalid("the utterance '", utterance.id, "' has no `audio`");
  if (!recording_ || recording_name_ != std::pair(utterance.audio, utterance.member)) {
    recording_.reset();
    std::optional<AudioBytes> bytes;
    if (utterance.member.empty()) {
      CAIRN_ASSIGN_OR_RETURN(Descriptor file, OpenFile(utterance.audio, O_RDONLY));
      bytes.emplace(std::move(file));
    } else {
      CAIRN_ASSIGN_OR_RETURN(std::string member, EncodedBytes(utterance));
      bytes.emplace(std::move(member));
    }
    auto next = std::make_unique<Recording>();
    if (const absl::Status opened = next->Open(*bytes); !opened.ok())
      return Unreadable(utterance, opened);
    recording_ = std::move(next);
    recording_name_ = {utterance.audio, utterance.member};
  }
  absl::StatusOr<Segment> segment = utterance.excerpt.In(recording_->shape());
  if (!segment.ok()) return Unreadable(utterance, segment.status());
  return segment;
}

absl::StatusOr<AudioReader::Measured> AudioReader::Measure(const Utterance& utterance) {
  CAIRN_ASSIGN_OR_RETURN(Segment segment, Open(utterance));
  absl::StatusOr<AudioPlace> place = recording_->PlaceOf(segment);
  if (!place.ok()) return Unreadable(utterance, place.status());
  const double seconds = static_cast<double>(place->count()) / place->sample_rate;
  return Measured{std::move(segment), seconds, *std::move(place)};
}

absl::StatusOr<std::span<const float>> AudioReader::Samples(const Utterance& utterance,
                                                            int sample_rate) {
  CAIRN_ASSIGN_OR_RETURN(const Segment segment, Open(utterance));
  absl::StatusOr<std::span<const float>> samples = recording_->Read(segment);
  if (!samples.ok()) {
    recording_.reset();
    return Unreadable(utterance, samples.status());
  }
  const int own_rate = recording_->shape().sample_rate;
  if (own_rate == sample_rate) return samples;
  CAIRN_RETURN_IF_ERROR(Resample(*samples, own_rate, sample_rate, converted_));
  return std::span<const float>(converted_);
}

bool ShareRecording(const Utterance& a, const Utterance& b) {
  return a.member == b.member && a.audio.native() == b.audio.native();
}

std::vector<size_t> ReadingOrder(std::span<const Utterance> utterances) {
  std::map<std::pair<std::string_view, std::string_view>, size_t> first_places;
  std::vector<size_t> recordings;
  for (const Utterance& utterance : utterances) {
    recordings.push_back(
        first_places.try_emplace({utterance.audio.native(), utterance.member}, recordings.size())
            .first->second);
  }
  std::vector<size_t> order(utterances.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t place) {
    const formats::Excerpt& excerpt = utterances[place].excerpt;
    return std::tuple<size_t, const std::vector<int>&, double>(
        recordings[place], excerpt.channels,
        excerpt.start.value_or(formats::Excerpt::Time()).InSeconds(1));
  });
  return order;
}

}  // namespace cairn::data
