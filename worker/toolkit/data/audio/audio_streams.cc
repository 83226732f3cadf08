#include "worker/toolkit/data/audio/audio_streams.h"

#include <ogg/ogg.h>

#include <array>
#include <cstring>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "base/status.h"

namespace cairn::data {
namespace {

constexpr int64_t kScanBytes = 1 << 18;

absl::Status DamagedAt(int64_t offset) {
  return Invalid("it is damaged at byte ", offset, "; copy it again");
}

struct MpegFrame {
  int64_t size;
  // Only for the silent first frame in which an encoder describes the stream.
  bool is_description = false;
  int64_t stated_frames = 0;  // 0 if they are not stated.
  int64_t stated_bytes = 0;
};

// The frame at the front of `bytes`, which need not hold all of it (ISO 11172-3 and 13818-3).
std::optional<MpegFrame> MpegFrameAt(std::string_view bytes) {
  // In units of 8 kbit/s: MPEG-1's layers I, II and III, then MPEG-2's layer I and its others.
  constexpr std::array<std::array<int, 15>, 5> kBitRates = {{
      {0, 4, 8, 12, 16, 20, 24, 28, 32, 36, 40, 44, 48, 52, 56},
      {0, 4, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48},
      {0, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40},
      {0, 4, 6, 7, 8, 10, 12, 14, 16, 18, 20, 22, 24, 28, 32},
      {0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 18, 20},
  }};
  constexpr std::array kSampleRates = {44100, 48000, 32000};
  if (bytes.size() < 4 || bytes[0] != '\xff') return std::nullopt;
  const uint64_t header = NumberFromBytes(bytes.substr(0, 4), /*big_endian=*/true);
  const auto bits = [&](int lowest, int count) {
    return static_cast<int>(header >> lowest & ((1 << count) - 1));
  };
  const int version = bits(19, 2), layer = 4 - bits(17, 2), speed = bits(12, 4);
  if (bits(21, 3) != 7 || version == 1 || layer == 4 || speed % 15 == 0 || bits(10, 2) == 3)
    return std::nullopt;
  const bool is_mpeg1 = version == 3;
  const int rate = kSampleRates[bits(10, 2)] / (is_mpeg1 ? 1 : version == 2 ? 2 : 4);
  const int bytes_per_second = 1000 * kBitRates[is_mpeg1 ? layer - 1 : layer == 1 ? 3 : 4][speed];
  const int samples = layer == 1 ? 384 : layer == 3 && !is_mpeg1 ? 576 : 1152;
  const int64_t slot = layer == 1 ? 4 : 1;
  MpegFrame frame{(samples / slot * bytes_per_second / rate + bits(9, 1)) * slot};

  const bool is_mono = bits(6, 2) == 3;
  const size_t after_side_information = is_mpeg1 ? (is_mono ? 21 : 36) : (is_mono ? 13 : 21);
  const auto field = [&](size_t at, size_t count = 4) {
    return bytes.substr(std::min(at, bytes.size()), count);
  };
  const auto number = [&](size_t at) {
    return static_cast<int64_t>(NumberFromBytes(field(at), /*big_endian=*/true));
  };
  if (const size_t at = after_side_information; field(at) == "Xing" || field(at) == "Info") {
    frame.is_description = true;
    if (number(at + 4) & 1) frame.stated_frames = number(at + 8);
    if ((number(at + 4) & 3) == 3) frame.stated_bytes = number(at + 12);
  } else if (field(36) == "VBRI") {
    frame = {frame.size, true, number(50), number(46)};
  }
  return frame;
}

// One header alone can be an accident of other bytes.
bool StartsMpegFrames(std::string_view bytes) {
  for (int count = 0; count < 4; ++count) {
    const std::optional<MpegFrame> frame = MpegFrameAt(bytes);
    if (!frame || frame->size > std::ssize(bytes)) return false;
    bytes.remove_prefix(frame->size);
    if (bytes.empty()) return count > 0;
  }
  return true;
}

// Takes one stream's frames from the front of `bytes`.
absl::Status TakeMpegStream(std::string_view& bytes) {
  const size_t before = bytes.size();
  const MpegFrame first = *MpegFrameAt(bytes);
  // Encoders differ in whether they count the description.
  const auto lacks_frames = [&](int64_t frames) {
    const bool has_all_bytes =
        first.stated_bytes > 0 && std::cmp_greater_equal(before - bytes.size(), first.stated_bytes);
    return frames + (has_all_bytes ? 1 : 0) < first.stated_frames;
  };
  if (first.is_description) bytes.remove_prefix(std::min<size_t>(first.size, bytes.size()));
  int64_t frames = 0;
  for (; first.stated_frames == 0 || frames < first.stated_frames; ++frames) {
    const std::optional<MpegFrame> frame = MpegFrameAt(bytes);
    if (frame ? frame->size > std::ssize(bytes) : bytes.size() < 4 && bytes.starts_with('\xff'))
      return Invalid("it is cut short within its last frame; copy it again");
    if (!frame || frame->is_description) break;
    bytes.remove_prefix(frame->size);
  }
  if (!lacks_frames(frames)) return absl::OkStatus();
  return Invalid("it is cut short or damaged: its header counts ", first.stated_frames,
                 " frames, and ", frames, " follow; copy it again");
}

}  // namespace

absl::StatusOr<std::vector<AudioBytes>> SplitOgg(const AudioBytes& bytes) {
  ogg_sync_state pages;
  ogg_sync_init(&pages);
  const absl::Cleanup free_pages = [&] { ogg_sync_clear(&pages); };
  std::vector<AudioBytes> streams;
  std::optional<int64_t> begin;  // Of the stream that has not ended yet.
  int64_t last_number = 0;
  int64_t at = 0;
  for (int64_t fed = 0;;) {
    ogg_page page;
    const int64_t size = ogg_sync_pageseek(&pages, &page);  // It verifies the checksum.
    if (size == 0) {
      const int64_t count = bytes.Copy(fed, kScanBytes, ogg_sync_buffer(&pages, kScanBytes));
      if (count == 0) break;
      ogg_sync_wrote(&pages, count);
      fed += count;
    } else if (size < 0) {  // Between streams, these may be tags.
      if (begin || bytes.Read(at, 4) == "OggS") return DamagedAt(at);
      at -= size;
    } else {
      if (ogg_page_bos(&page) && begin) {
        return Invalid("a stream begins at byte ", at,
                       " before the one before it has ended; it holds several tracks, or is cut "
                       "short there");
      }
      if (ogg_page_bos(&page)) {
        begin = at;
      } else if (!begin || ogg_page_pageno(&page) != last_number + 1) {
        return DamagedAt(at);
      }
      last_number = ogg_page_pageno(&page);
      at += size;
      if (ogg_page_eos(&page)) streams.push_back(bytes.Slice(*std::exchange(begin, {}), at));
    }
  }
  const std::string rest = bytes.Read(at, 4);
  if (begin || streams.empty() || (!rest.empty() && std::string_view("OggS").starts_with(rest)))
    return Invalid("it is cut short, for it lacks its last page; copy it again");
  return streams;
}

absl::StatusOr<std::vector<AudioBytes>> SplitMpeg(const AudioBytes& bytes) {
  const std::string whole = bytes.Read(0, bytes.size());
  if (std::ssize(whole) < bytes.size()) return DamagedAt(std::ssize(whole));
  std::string_view rest = whole;
  const auto at = [&] { return std::ssize(whole) - std::ssize(rest); };
  std::vector<AudioBytes> streams;
  // Bytes that are no frame are harmless, unless they stand where frames once were.
  std::optional<int64_t> gap;
  bool is_complete = false;  // Whether the last stream has shown that by its count of frames.
  while (!rest.empty()) {
    constexpr int64_t kId3v1Bytes = 128;
    const int64_t tag = rest.starts_with("TAG") && !gap ? kId3v1Bytes : SizeOfId3Tag(rest);
    const std::optional<MpegFrame> frame = MpegFrameAt(rest);
    if (tag > 0 && tag <= std::ssize(rest)) {
      rest.remove_prefix(tag);
      gap.reset();
    } else if (frame && (!gap || StartsMpegFrames(rest))) {
      if (gap && !streams.empty() && !frame->is_description) return DamagedAt(*gap);
      const int64_t begin = at();
      is_complete = frame->stated_frames > 0;
      CAIRN_RETURN_IF_ERROR(TakeMpegStream(rest));
      streams.push_back(bytes.Slice(begin, at()));
      gap.reset();
    } else {
      gap = gap.value_or(at());
      rest.remove_prefix(1);
    }
  }
  if (streams.empty())
    return Invalid("it has no MPEG frames of a standard bit rate; convert it with an audio tool");
  // A download that broke off can leave the rest of the file as zeros.
  constexpr size_t kMaxPaddingBytes = 2048;
  const std::string_view tail = std::string_view(whole).substr(gap.value_or(at()));
  if (!is_complete && tail.size() > kMaxPaddingBytes && !absl::StrContains(tail, "APETAGEX") &&
      !tail.starts_with("LYRICS")) {
    return DamagedAt(*gap);
  }
  return streams;
}

std::vector<AudioBytes> SplitFlac(const AudioBytes& bytes) {
  // The marker, and the header of the block that must follow it and may be the last.
  constexpr std::array<std::string_view, 2> kStarts = {std::string_view("fLaC\0\0\0\x22", 8),
                                                       std::string_view("fLaC\x80\0\0\x22", 8)};
  std::vector<int64_t> starts;
  for (int64_t first = 0; first < bytes.size(); first += kScanBytes) {
    const std::string block = bytes.Read(first, kScanBytes + 7);
    for (size_t at = block.find("fLaC"); at < kScanBytes; at = block.find("fLaC", at + 1)) {
      if (std::ranges::count(kStarts, block.substr(at, 8)) > 0)
        starts.push_back(first + static_cast<int64_t>(at));
    }
  }
  if (starts.empty()) return {bytes};
  starts.push_back(bytes.size());
  std::vector<AudioBytes> streams;
  for (size_t i = 0; i + 1 < starts.size(); ++i)
    streams.push_back(bytes.Slice(starts[i], starts[i + 1]));
  return streams;
}

}  // namespace cairn::data
