// Recycled memory for kernels. A training step asks for the same few megabytes again and again;
// malloc hands those back to the system each time, and faulting them in costs as much as the
// arithmetic. Any thread may call these.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace cairn::ops {

// Uninitialised and aligned to 64 bytes. Throws std::bad_alloc.
void* AcquireMemory(size_t bytes);
void ReleaseMemory(void* memory);

// The most bytes that were acquired at one time since the last call.
size_t TakePeakMemory();

// An uninitialised array of a trivial type.
template <typename T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t count) : data_(static_cast<T*>(AcquireMemory(count * sizeof(T)))) {}

  T* data() const { return data_.get(); }
  T& operator[](int64_t index) const { return data_.get()[index]; }

 private:
  struct Release {
    void operator()(T* memory) const { ReleaseMemory(memory); }
  };
  std::unique_ptr<T, Release> data_;
};

}  // namespace cairn::ops
