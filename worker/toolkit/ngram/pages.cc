#include "worker/toolkit/ngram/pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/status.h"
#include "base/units.h"

namespace cairn::ngram {
namespace {

constexpr size_t kHugePageBytes = 2 << 20;

}  // namespace

Pages::Pages(void* data, size_t size) : data_(static_cast<char*>(data)), size_(size) {
  // Lookups jump about, and with small pages each would also miss the address cache.
  if (size >= 8 * kHugePageBytes) madvise(data, size, MADV_HUGEPAGE);
}

absl::StatusOr<Pages> Pages::Zeros(size_t bytes) {
  bytes = std::max<size_t>(bytes, 1);
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data != MAP_FAILED) return Pages(data, bytes);
  return absl::ResourceExhaustedError(absl::StrCat(
      "cannot get ", FormatBytes(static_cast<int64_t>(bytes)), " of memory for n-grams"));
}

absl::StatusOr<Pages> Pages::OfFile(const fs::path& path) {
  CAIRN_ASSIGN_OR_RETURN(const Descriptor file, OpenFile(path, O_RDONLY));
  struct stat status{};
  if (fstat(file.get(), &status) != 0) return FileError(errno, "read", path);
  void* data = mmap(nullptr, status.st_size, PROT_READ, MAP_SHARED, file.get(), 0);
  if (data == MAP_FAILED) return FileError(errno, "map", path);
  return Pages(data, status.st_size);
}

Pages& Pages::operator=(Pages&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  std::swap(released_, other.released_);
  return *this;
}

Pages::~Pages() {
  if (data_ != nullptr) munmap(data_, size_);
}

void Pages::ReleaseFront(size_t bytes) {
  bytes -= bytes % kHugePageBytes;
  if (bytes <= released_) return;
  madvise(data_ + released_, bytes - released_, MADV_DONTNEED);
  released_ = bytes;
}

}  // namespace cairn::ngram
