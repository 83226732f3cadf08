// Reading and writing the little-endian numbers of binary formats.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace cairn::formats {

static_assert(std::endian::native == std::endian::little, "stored numbers are copied as they are");

template <typename Number>
void AppendNumber(Number number, std::string& out) {
  out.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

// Reads from the front of untrusted bytes. Past their end it gives zeros and sets failed(), so a
// caller checks once after several reads.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : rest_(bytes) {}

  bool failed() const { return failed_; }
  bool done() const { return rest_.empty(); }

  std::string_view Take(uint64_t size) {
    if (size > rest_.size()) return Fail();
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  // Without its "\n".
  std::string_view Line() {
    const std::string_view line = Take(rest_.find('\n'));
    Take(1);
    return line;
  }

  template <typename Number>
  Number Fixed() {
    Number number{};
    Take(sizeof(number)).copy(reinterpret_cast<char*>(&number), sizeof(number));
    return number;
  }

  uint64_t Varint() {
    uint64_t number = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = Fixed<uint8_t>();
      number |= static_cast<uint64_t>(byte & 0x7f) << shift;
      if (byte < 0x80) return number;
    }
    Fail();
    return 0;
  }

  std::string_view Fail() {
    failed_ = true;
    rest_ = "";
    return rest_;
  }

 private:
  std::string_view rest_;
  bool failed_ = false;
};

}  // namespace cairn::formats
