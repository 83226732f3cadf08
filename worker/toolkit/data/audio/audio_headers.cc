#include "worker/toolkit/data/audio/audio_headers.h"

#include <sndfile.h>

#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "base/status.h"

namespace cairn::data {
namespace {

// Where the samples are, by the header.
struct Extent {
  int64_t begin;
  uint64_t size;
};

// A sequence of chunks, each of a name, a size and its content.
struct ChunkLayout {
  int64_t first;
  std::string_view samples_name;
  bool big_endian = false;
  int name_bytes = 4;
  int size_bytes = 4;
  int alignment = 2;
  bool size_has_header = false;
};

// A program that writes to a pipe cannot know the size, and states one near the largest that it
// can: ffmpeg 2^32 - 1, arecord 2^31, sox a little less than 2^31 or than 0x7f000000.
bool IsPlaceholder(uint64_t size) {
  const auto near = [&](uint64_t limit) {
    return size + 0x10000 >= limit && size <= limit + 0x100;
  };
  return near(0x7f000000) || near(0x80000000) || near(0xffffffff) || size >= uint64_t{1} << 62;
}

std::optional<Extent> FindSampleChunk(const AudioBytes& bytes, const ChunkLayout& layout) {
  const int header_bytes = layout.name_bytes + layout.size_bytes;
  for (int64_t at = layout.first;;) {
    const std::string header = bytes.Read(at, header_bytes);
    if (std::ssize(header) < header_bytes) return std::nullopt;
    uint64_t size = NumberFromBytes(header.substr(layout.name_bytes), layout.big_endian);
    if (layout.size_has_header) size -= header_bytes;
    at += header_bytes;
    if (header.starts_with(layout.samples_name)) return Extent{at, size};
    if (std::cmp_greater(size, bytes.size())) return std::nullopt;
    at += static_cast<int64_t>(size + -size % layout.alignment);
  }
}

std::optional<Extent> FindSphereSamples(const AudioBytes& bytes) {
  const std::string header = bytes.Read(0, 1024);
  const auto number_after = [&](std::string_view key, uint64_t otherwise) {
    const size_t at = header.find(key);
    if (at == std::string::npos) return otherwise;
    const std::string rest = header.substr(at + key.size());
    uint64_t number = 0;
    return absl::SimpleAtoi(rest.substr(0, rest.find('\n')), &number) ? number : otherwise;
  };
  const uint64_t count = number_after("\nsample_count -i", 0);
  if (count == 0) return std::nullopt;
  const auto begin = static_cast<uint32_t>(number_after("NIST_1A\n", 1024));
  const uint64_t of_one_channel = count * number_after("\nsample_n_bytes -i", 1);
  // Some of LDC's corpora count the samples of all channels together.
  if (std::cmp_equal(begin + of_one_channel, bytes.size())) return Extent{begin, of_one_channel};
  return Extent{begin, of_one_channel * number_after("\nchannel_count -i", 1)};
}

// MATLAB's files hold the sample rate and then the samples, each as an element of a stated size.
std::optional<Extent> FindMatlabSamples(const AudioBytes& bytes) {
  const bool big_endian = bytes.Read(126, 2) == "MI";
  const auto size_at = [&](int64_t at) { return NumberFromBytes(bytes.Read(at, 4), big_endian); };
  const auto second = static_cast<int64_t>(136 + size_at(132));
  // libsndfile states 8 bytes too many, so the tag of the element is taken to count.
  return Extent{second, size_at(second + 4)};
}

// Only the first block of sound, since libsndfile takes the headers of later ones for samples.
std::optional<Extent> FindVocSamples(const AudioBytes& bytes) {
  for (int64_t at = 26; at + 4 <= bytes.size();) {
    const std::string header = bytes.Read(at, 4);
    const uint64_t size = NumberFromBytes(header.substr(1), /*big_endian=*/false);
    if (header[0] == 1 || header[0] == 9) return Extent{at + 4, size};
    at += static_cast<int64_t>(4 + size);
  }
  return std::nullopt;
}

std::optional<Extent> FindSamples(const AudioBytes& bytes, int type) {
  const std::string magic = bytes.Read(0, 4);
  const auto number = [&](int64_t at, int count, bool big_endian) {
    return NumberFromBytes(bytes.Read(at, count), big_endian);
  };
  switch (type) {
    case SF_FORMAT_WAV:
    case SF_FORMAT_WAVEX:
      return FindSampleChunk(bytes, {12, "data", /*big_endian=*/magic == "RIFX"});
    case SF_FORMAT_RF64: {
      std::optional<Extent> extent = FindSampleChunk(bytes, {12, "data"});
      if (extent && bytes.Read(12, 4) == "ds64") extent->size = number(28, 8, false);
      return extent;
    }
    case SF_FORMAT_W64:
      return FindSampleChunk(bytes, {.first = 40,
                                     .samples_name = "data",
                                     .name_bytes = 16,
                                     .size_bytes = 8,
                                     .alignment = 8,
                                     .size_has_header = true});
    case SF_FORMAT_AIFF: {
      // With a size of 0, libsndfile reads to the end.
      const auto extent = FindSampleChunk(bytes, {12, "SSND", /*big_endian=*/true});
      return extent && extent->size > 0 ? extent : std::nullopt;
    }
    case SF_FORMAT_SVX:
      return FindSampleChunk(bytes, {12, "BODY", /*big_endian=*/true});
    case SF_FORMAT_CAF:
      return FindSampleChunk(bytes, {.first = 8,
                                     .samples_name = "data",
                                     .big_endian = true,
                                     .size_bytes = 8,
                                     .alignment = 1});
    case SF_FORMAT_AU:
      return Extent{static_cast<int64_t>(number(4, 4, magic == ".snd")),
                    number(8, 4, magic == ".snd")};
    case SF_FORMAT_NIST:
      return FindSphereSamples(bytes);
    case SF_FORMAT_MAT5:
      return FindMatlabSamples(bytes);
    case SF_FORMAT_AVR:  // Frames, by bytes a sample, by channels.
      return Extent{128,
                    number(26, 4, true) * number(14, 2, true) / 8 * (number(12, 2, true) % 2 + 1)};
    case SF_FORMAT_MPC2K:
      return Extent{42, number(30, 4, false) * 2 * (number(21, 1, false) + 1)};
    case SF_FORMAT_VOC:
      return FindVocSamples(bytes);
    case SF_FORMAT_WVE:
      return Extent{32, number(18, 4, true)};
    default:
      return std::nullopt;
  }
}

bool IsAllZero(const AudioBytes& bytes, int64_t from) {
  constexpr int64_t kBlock = 1 << 16;
  for (; from < bytes.size(); from += kBlock) {
    if (bytes.Read(from, kBlock).find_first_not_of('\0') != std::string::npos) return false;
  }
  return true;
}

// Chunks, tags and padding may follow the samples. Anything else is a second recording, or what
// was recorded after the header was last written.
absl::Status CheckTail(const AudioBytes& bytes, int64_t at, int type) {
  constexpr int64_t kMaxStrayBytes = 128;
  const std::string magic = bytes.Read(0, 4);
  const bool big_endian = type == SF_FORMAT_AIFF || magic == "RIFX";
  const int size_bytes = type == SF_FORMAT_CAF ? 8 : 4;
  while (bytes.size() - at > kMaxStrayBytes) {
    std::string header = bytes.Read(at, 24);
    const size_t padding = header.find_first_not_of('\0');
    if (padding < 8) {
      at += static_cast<int64_t>(padding);
      header.erase(0, padding);
    }
    if (header.starts_with(magic)) {
      return Invalid("a second file begins at byte ", at,
                     "; join recordings with an audio tool, and not with cat");
    }
    const bool is_named =
        header.size() >= 16 && std::all_of(header.begin(), header.begin() + 4, absl::ascii_isprint);
    const bool is_tag =
        SizeOfId3Tag(header) > 0 || header.starts_with("APETAGEX") || header.starts_with("TAG");
    if (is_tag || (!is_named && IsAllZero(bytes, at))) break;
    const uint64_t size =
        !is_named ? UINT64_MAX
        : type == SF_FORMAT_W64
            ? NumberFromBytes(bytes.Read(at + 16, 8), false) - 8
            : NumberFromBytes(header.substr(4, size_bytes), big_endian || type == SF_FORMAT_CAF);
    if (std::cmp_greater(size, bytes.size() - at)) {
      return Invalid("its last ", bytes.size() - at,
                     " bytes are not counted in its header, as when a recording was broken off; "
                     "repair it with an audio tool");
    }
    at += static_cast<int64_t>(4 + size_bytes + size);
  }
  return absl::OkStatus();
}

}  // namespace

AudioBytes WithOpenEnd(const AudioBytes& bytes) {
  if (bytes.Read(0, 4) != "RIFF") return bytes;
  const std::optional<Extent> samples = FindSamples(bytes, SF_FORMAT_WAV);
  if (!samples || samples->size > 0 || CheckTail(bytes, samples->begin, SF_FORMAT_WAV).ok())
    return bytes;
  std::string whole = bytes.Read(0, bytes.size());
  if (std::ssize(whole) < bytes.size()) return bytes;
  for (const int64_t size_at : {int64_t{4}, samples->begin - 4})
    whole.replace(size_at, 4, 4, '\xff');
  return AudioBytes(std::move(whole));
}

absl::Status CheckStatedLength(const AudioBytes& bytes, int format) {
  const int type = format & SF_FORMAT_TYPEMASK;
  const AudioBytes file =
      bytes.Slice(std::min(SizeOfId3Tag(bytes.Read(0, 10)), bytes.size()), bytes.size());
  const std::optional<Extent> samples = FindSamples(file, type);
  if (!samples) return absl::OkStatus();
  const int64_t present = std::max<int64_t>(file.size() - samples->begin, 0);
  if (std::cmp_less_equal(samples->size, present))
    return CheckTail(file, samples->begin + static_cast<int64_t>(samples->size), type);
  if (IsPlaceholder(samples->size)) return absl::OkStatus();
  return Invalid("it is cut short: its header counts ", samples->size,
                 " bytes of samples, and the file has ", present, "; copy it again");
}

}  // namespace cairn::data
