// The stored bytes of a recording, which lie in a file or in memory.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>

#include "storage/files/file.h"

namespace cairn::data {

// Copies and slices share the bytes.
class AudioBytes {
 public:
  explicit AudioBytes(std::string bytes)
      : size_(std::ssize(bytes)), memory_(std::make_shared<std::string>(std::move(bytes))) {}
  explicit AudioBytes(Descriptor file)
      : size_(std::max<int64_t>(lseek(file.get(), 0, SEEK_END), 0)),
        file_(std::make_shared<Descriptor>(std::move(file))) {}

  int64_t size() const { return size_; }
  int64_t offset() const { return first_; }  // Of a slice, within the whole.

  AudioBytes Slice(int64_t begin, int64_t end) const {
    AudioBytes slice = *this;
    slice.first_ += begin;
    slice.size_ = end - begin;
    return slice;
  }

  // Returns how many there were. A file that cannot be read seems to end there.
  int64_t Copy(int64_t offset, int64_t count, char* out) const {
    count = std::min(count, size_ - offset);
    if (offset < 0 || count <= 0) return 0;
    if (memory_) return static_cast<int64_t>(memory_->copy(out, count, first_ + offset));
    int64_t done = 0;
    while (done < count) {
      const ssize_t got = pread(file_->get(), out + done, count - done, first_ + offset + done);
      if (got <= 0) break;
      done += got;
    }
    return done;
  }

  std::string Read(int64_t offset, int64_t count) const {
    std::string bytes(std::clamp<int64_t>(size_ - offset, 0, count), '\0');
    bytes.resize(Copy(offset, std::ssize(bytes), bytes.data()));
    return bytes;
  }

 private:
  int64_t first_ = 0;
  int64_t size_;
  std::shared_ptr<const std::string> memory_;
  std::shared_ptr<const Descriptor> file_;
};

// What a decoding library reads through, as it would through a file.
struct AudioCursor {
  AudioBytes bytes;
  int64_t position = 0;

  int64_t Read(void* out, int64_t count) {
    const int64_t done = bytes.Copy(position, count, static_cast<char*>(out));
    position += done;
    return done;
  }

  int64_t Seek(int64_t offset, int whence) {
    const int64_t base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? position : bytes.size();
    if (offset < -base) return -1;
    return position = std::min(offset, bytes.size() - base) + base;
  }
};

inline uint64_t NumberFromBytes(std::string_view bytes, bool big_endian) {
  uint64_t number = 0;
  for (size_t i = 0; i < bytes.size(); ++i)
    number = number << 8 | static_cast<uint8_t>(bytes[big_endian ? i : bytes.size() - 1 - i]);
  return number;
}

// The size of the ID3v2 tag at the front of `bytes`, of which ten are enough, or 0.
inline int64_t SizeOfId3Tag(std::string_view bytes) {
  if (bytes.size() < 10 || !bytes.starts_with("ID3") || bytes[3] < 2 || bytes[3] > 4) return 0;
  int64_t size = 0;
  for (const char digit : bytes.substr(6, 4)) size = size << 7 | (digit & 0x7f);
  const bool has_footer = (bytes[5] & 0x10) != 0;
  return size + (has_footer ? 20 : 10);
}

}  // namespace cairn::data
