#include "worker/toolkit/data/audio/audio_decoders.h"

#include <mpg123.h>
#include <sndfile.h>
#include <vorbis/vorbisfile.h>

#include <mutex>

#include "absl/strings/match.h"
#include "base/status.h"
#include "worker/toolkit/data/audio/audio_headers.h"
#include "worker/toolkit/data/audio/audio_streams.h"

namespace cairn::data {
namespace {

AudioCursor& CursorOf(void* pointer) { return *static_cast<AudioCursor*>(pointer); }

absl::Status EndsEarly(int64_t frames) {
  return Invalid("it is cut short or damaged after ", frames, " samples; copy it again");
}

class SndfileDecoder : public Decoder {
 public:
  explicit SndfileDecoder(const AudioBytes& bytes) : cursor_{bytes} {}

  absl::Status Open() {
    SF_VIRTUAL_IO io{
        .get_filelen = [](void* it) -> sf_count_t { return CursorOf(it).bytes.size(); },
        .seek = [](sf_count_t offset, int whence, void* it) -> sf_count_t {
          return CursorOf(it).Seek(offset, whence);
        },
        .read = [](void* out, sf_count_t count, void* it) -> sf_count_t {
          return CursorOf(it).Read(out, count);
        },
        .write = nullptr,
        .tell = [](void* it) -> sf_count_t { return CursorOf(it).position; }};
    file_.reset();
    cursor_.position = position_ = 0;
    SF_INFO info{};
    static std::mutex opening;  // libsndfile keeps the reason for a failed open in a global.
    const std::scoped_lock lock(opening);
    file_.reset(sf_open_virtual(&io, SFM_READ, &info, &cursor_));
    if (file_ == nullptr) return Invalid(sf_strerror(nullptr));
    format_ = info.format;
    shape_ = {info.samplerate, info.channels, info.frames};
    return absl::OkStatus();
  }

  int type() const { return format_ & SF_FORMAT_TYPEMASK; }
  int codec() const { return format_ & SF_FORMAT_SUBMASK; }

  absl::Status CheckWhole() {
    if (shape_.frames == SF_COUNT_MAX) return CountFrames();
    if (type() == SF_FORMAT_OGG || shape_.frames == 0) return absl::OkStatus();
    if (type() == SF_FORMAT_FLAC) {
      std::vector<float> last(shape_.channels);
      if (Jump(shape_.frames - 1) && Read(last).ok()) return absl::OkStatus();
      return Invalid("it is cut short or damaged before the last of its ", shape_.frames,
                     " samples; copy it again");
    }
    if (type() == SF_FORMAT_MAT4 || type() == SF_FORMAT_XI) {
      std::string log(4096, '\0');
      sf_command(file_.get(), SFC_GET_LOG_INFO, log.data(), static_cast<int>(log.size()));
      if (absl::StrContains(log, "truncated")) return Invalid("it is cut short; copy it again");
    }
    return CheckStatedLength(cursor_.bytes, format_);
  }

  absl::Status Read(std::span<float> out) override {
    const int64_t wanted = std::ssize(out) / shape_.channels;
    const int64_t count = sf_readf_float(file_.get(), out.data(), wanted);
    // FLAC goes on with silence after a frame whose checksum is wrong.
    if (sf_error(file_.get()) != SF_ERR_NO_ERROR) return EndsEarly(position_);
    position_ += count;
    return count == wanted ? absl::OkStatus() : EndsEarly(position_);
  }

  bool Jump(int64_t frame) override {
    constexpr std::array kWithoutMemory = {SF_FORMAT_PCM_S8, SF_FORMAT_PCM_16, SF_FORMAT_PCM_24,
                                           SF_FORMAT_PCM_32, SF_FORMAT_PCM_U8, SF_FORMAT_FLOAT,
                                           SF_FORMAT_DOUBLE, SF_FORMAT_ULAW,   SF_FORMAT_ALAW};
    return std::ranges::count(kWithoutMemory, codec()) > 0 && Seek(frame);
  }

  // After a failure the place is unknown, so the caller must start afresh.
  bool Seek(int64_t frame) {
    const bool landed = sf_seek(file_.get(), frame, SEEK_SET) == frame;
    position_ = landed ? frame : INT64_MAX;
    return landed;
  }

 private:
  // FLAC that was written to a pipe does not state its length.
  absl::Status CountFrames() {
    constexpr int64_t kFrames = 4096;
    std::vector<float> block(kFrames * shape_.channels);
    int64_t frames = 0;
    for (int64_t count = 1; count > 0; frames += count) {
      count = sf_readf_float(file_.get(), block.data(), kFrames);
      if (sf_error(file_.get()) != SF_ERR_NO_ERROR) return EndsEarly(frames);
    }
    CAIRN_RETURN_IF_ERROR(Open());
    shape_.frames = frames;
    return absl::OkStatus();
  }

  AudioCursor cursor_;
  int format_ = 0;
  std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> file_{nullptr, sf_close};
};

// libsndfile decodes with the same library, but its seeks land on the wrong samples.
class VorbisDecoder : public Decoder {
 public:
  explicit VorbisDecoder(const AudioBytes& bytes) : cursor_{bytes} {}
  VorbisDecoder(const VorbisDecoder&) = delete;
  ~VorbisDecoder() override { ov_clear(&file_); }

  // Fails unless both libraries agree on the shape, and so count samples alike.
  bool Open(const formats::RecordingShape& shape) {
    const ov_callbacks io{
        .read_func = [](void* out, size_t size, size_t count, void* it) -> size_t {
          return CursorOf(it).Read(out, static_cast<int64_t>(size * count)) / size;
        },
        .seek_func = [](void* it, ogg_int64_t offset,
                        int whence) { return CursorOf(it).Seek(offset, whence) < 0 ? -1 : 0; },
        .close_func = nullptr,
        .tell_func = [](void* it) { return CursorOf(it).position; }};
    shape_ = shape;
    return ov_open_callbacks(&cursor_, &file_, nullptr, 0, io) == 0 &&
           ov_pcm_total(&file_, -1) == shape.frames;
  }

  absl::Status Read(std::span<float> out) override {
    while (!out.empty()) {
      float** channels = nullptr;
      const int wanted = static_cast<int>(out.size() / shape_.channels);
      const int64_t count = ov_read_float(&file_, &channels, wanted, nullptr);
      if (count <= 0) return EndsEarly(position_);
      for (int64_t i = 0; i < count * shape_.channels; ++i)
        out[i] = channels[i % shape_.channels][i / shape_.channels];
      out = out.subspan(count * shape_.channels);
      position_ += count;
    }
    return absl::OkStatus();
  }

  bool Jump(int64_t frame) override {
    const bool landed = ov_pcm_seek(&file_, frame) == 0;
    position_ = landed ? frame : INT64_MAX;
    return landed;
  }

 private:
  AudioCursor cursor_;
  OggVorbis_File file_{};
};

// libsndfile decodes with mpg123 too, but stops at a length that it has only estimated.
class MpegDecoder : public Decoder {
 public:
  explicit MpegDecoder(const AudioBytes& bytes) : cursor_{bytes} {}

  absl::Status Open() {
    mpg123_handle* handle = handle_.get();
    if (handle == nullptr) return absl::InternalError("mpg123 does not start");
    mpg123_param(handle, MPG123_REMOVE_FLAGS, MPG123_AUTO_RESAMPLE, 0);
    mpg123_param(handle, MPG123_ADD_FLAGS,
                 MPG123_FORCE_FLOAT | MPG123_GAPLESS | MPG123_QUIET | MPG123_NO_READAHEAD, 0);
    mpg123_param(handle, MPG123_PREFRAMES, kRunUp, 0);
    mpg123_replace_reader_handle(
        handle,
        [](void* it, void* out, size_t count) -> ssize_t {
          return CursorOf(it).Read(out, static_cast<int64_t>(count));
        },
        [](void* it, off_t offset, int whence) -> off_t {
          return CursorOf(it).Seek(offset, whence);
        },
        nullptr);
    long rate = 0;  // NOLINT(google-runtime-int): mpg123's type.
    int encoding = 0;
    if (mpg123_open_handle(handle, &cursor_) != MPG123_OK ||
        mpg123_getformat(handle, &rate, &shape_.channels, &encoding) != MPG123_OK) {
      return NoAudio();
    }
    shape_.sample_rate = static_cast<int>(rate);
    return absl::OkStatus();
  }

  absl::Status CountFrames() {
    if (mpg123_scan(handle_.get()) != MPG123_OK) return NoAudio();
    shape_.frames = std::max<int64_t>(mpg123_length(handle_.get()), 0);
    return absl::OkStatus();
  }

  Landmark LandmarkFor(int64_t frame) const override {
    off_t* offsets = nullptr;
    off_t step = 0;
    size_t count = 0;
    if (mpg123_index(handle_.get(), &offsets, &step, &count) != MPG123_OK || count == 0) return {};
    const int64_t number = frame / mpg123_spf(handle_.get()) - kRunUp;
    const int64_t entry = std::clamp<int64_t>(number / step, 0, count - 1);
    return {entry * step, offsets[entry]};
  }

  absl::Status Seek(int64_t frame, const Landmark& landmark) {
    // The seek uses the second entry alone.
    std::array<off_t, 2> offsets = {0, landmark.offset};
    mpg123_set_index(handle_.get(), offsets.data(), landmark.number, offsets.size());
    if (mpg123_seek(handle_.get(), frame, SEEK_SET) != frame) return EndsEarly(frame);
    position_ = frame;
    return absl::OkStatus();
  }

  absl::Status Read(std::span<float> out) override {
    size_t bytes = 0;
    const int result = mpg123_read(handle_.get(), out.data(), out.size_bytes(), &bytes);
    position_ += static_cast<int64_t>(bytes / sizeof(float)) / shape_.channels;
    if (result == MPG123_NEW_FORMAT) {
      return Invalid("its sample rate or its channels change after ", position_,
                     " samples; convert it with an audio tool");
    }
    return bytes == out.size_bytes() ? absl::OkStatus() : EndsEarly(position_);
  }

  bool Jump(int64_t /*frame*/) override { return false; }

 private:
  // The frames to decode ahead of a wanted one. A frame's bits may lie in the 511 bytes before it,
  // which hold this many of the smallest frames.
  static constexpr int kRunUp = 48;

  static absl::Status NoAudio() {
    return Invalid("it has no MPEG audio that can be decoded; copy it again");
  }

  AudioCursor cursor_;
  std::unique_ptr<mpg123_handle, void (*)(mpg123_handle*)> handle_{mpg123_new(nullptr, nullptr),
                                                                   mpg123_delete};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Decoder>> AudioStream::Open() const {
  if (is_mpeg) {
    auto decoder = std::make_unique<MpegDecoder>(bytes);
    CAIRN_RETURN_IF_ERROR(decoder->Open());
    CAIRN_RETURN_IF_ERROR(decoder->CountFrames());
    return decoder;
  }
  auto decoder = std::make_unique<SndfileDecoder>(bytes);
  CAIRN_RETURN_IF_ERROR(decoder->Open());
  CAIRN_RETURN_IF_ERROR(decoder->CheckWhole());
  return decoder;
}

absl::StatusOr<std::unique_ptr<Decoder>> AudioStream::OpenNear(int64_t frame,
                                                               const Landmark& landmark) const {
  if (is_mpeg) {
    auto decoder = std::make_unique<MpegDecoder>(bytes);
    CAIRN_RETURN_IF_ERROR(decoder->Open());
    if (landmark.number > 0) CAIRN_RETURN_IF_ERROR(decoder->Seek(frame, landmark));
    return decoder;
  }
  auto decoder = std::make_unique<SndfileDecoder>(WithOpenEnd(bytes));
  CAIRN_RETURN_IF_ERROR(decoder->Open());
  if (frame == 0 || decoder->Jump(frame)) return decoder;
  // The other codecs depend on what came before. After so many seconds it makes almost no
  // difference where their decoder started.
  constexpr int64_t kRunUpSeconds = 2;
  const int64_t run_up = frame - kRunUpSeconds * decoder->shape().sample_rate;
  if (run_up > 0 && decoder->codec() == SF_FORMAT_VORBIS) {
    auto vorbis = std::make_unique<VorbisDecoder>(bytes);
    if (vorbis->Open(decoder->shape()) && vorbis->Jump(frame)) return vorbis;
  } else if (run_up > 0 && decoder->Seek(run_up)) {
    return decoder;
  }
  if (decoder->position() > 0) CAIRN_RETURN_IF_ERROR(decoder->Open());
  return decoder;
}

absl::StatusOr<std::vector<AudioStream>> FindStreams(const AudioBytes& bytes,
                                                     std::unique_ptr<Decoder>& first) {
  const std::string magic = bytes.Read(SizeOfId3Tag(bytes.Read(0, 10)), 4);
  std::vector<AudioBytes> parts;
  bool is_mpeg = magic.starts_with('\xff');
  if (is_mpeg) {
    CAIRN_ASSIGN_OR_RETURN(parts, SplitMpeg(bytes));
  } else if (magic == "OggS") {
    CAIRN_ASSIGN_OR_RETURN(parts, SplitOgg(bytes));
  } else if (magic == "fLaC") {
    parts = SplitFlac(bytes);
  } else if (magic == "NIST" && absl::StrContains(bytes.Read(0, 1024), ",embedded-")) {
    return Invalid("this SPHERE file is compressed, as with shorten, which cairn cannot decode; ",
                   "convert it with `sph2pipe -p -f wav`, and list the result");
  } else {
    const AudioBytes whole = WithOpenEnd(bytes);
    auto decoder = std::make_unique<SndfileDecoder>(whole);
    CAIRN_RETURN_IF_ERROR(decoder->Open());
    CAIRN_RETURN_IF_ERROR(decoder->CheckWhole());
    // MP3 may also follow several tags, or lie in a WAV file.
    is_mpeg = decoder->type() == SF_FORMAT_MPEG || decoder->codec() == SF_FORMAT_MPEG_LAYER_III;
    if (!is_mpeg) {
      first = std::move(decoder);
      return std::vector<AudioStream>{{whole}};
    }
    CAIRN_ASSIGN_OR_RETURN(parts, SplitMpeg(bytes));
  }
  std::vector<AudioStream> streams;
  streams.reserve(parts.size());
  for (AudioBytes& part : parts) streams.push_back({std::move(part), is_mpeg});
  CAIRN_ASSIGN_OR_RETURN(first, streams[0].Open());
  return streams;
}

}  // namespace cairn::data
