// Memory straight from the system. It is taken only once it is touched, and can be given back in
// parts.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "storage/files/file.h"

namespace cairn::ngram {

class Pages {
 public:
  Pages() = default;
  static absl::StatusOr<Pages> Zeros(size_t bytes);
  // Read-only, and shared with all who map the file. It must never be changed in place.
  static absl::StatusOr<Pages> OfFile(const fs::path& path);

  Pages(Pages&& other) noexcept { *this = std::move(other); }
  Pages& operator=(Pages&& other) noexcept;
  ~Pages();

  char* data() const { return data_; }
  size_t size() const { return size_; }
  // Gives the first `bytes` of memory from Zeros back to the system. It is cheap to call often.
  void ReleaseFront(size_t bytes);

 private:
  Pages(void* data, size_t size);

  char* data_ = nullptr;
  size_t size_ = 0;
  size_t released_ = 0;
};

}  // namespace cairn::ngram
