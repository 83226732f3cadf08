#include "worker/agent/hooks/handover.h"

#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "worker/agent/hooks/protocol.h"
#include "worker/agent/hooks/system.h"

namespace cairn::hooks {
namespace {

Setting events_file;
Setting taken_file;
Setting worker_process;
// No line of events before this offset has a file waiting to be copied.
std::atomic<int64_t> settled_bytes = 0;
std::atomic<bool> has_opened_events = false;

int64_t SizeOf(const Setting& file) {
  struct stat status{};
  return Stat(AT_FDCWD, file.c_str(), status) ? status.st_size : 0;
}

bool MayHandOver(std::string_view text) {
  return std::ranges::any_of(kHandoverWords,
                             [&](const char* word) { return text.find(word) != text.npos; });
}

bool IsWorkerSuspended() {
  Path path;
  ((path += "/proc/") += worker_process.c_str()) += "/stat";
  std::array<char, 64> start{};
  const int file = OpenAt(AT_FDCWD, path.c_str(), O_RDONLY | O_CLOEXEC);
  const ssize_t size = read(file, start.data(), start.size());
  Close(file);
  return size > 0 && std::string_view(start.data(), size).find(") T ") != std::string_view::npos;
}

// While the worker is suspended, as by Ctrl-Z, the job goes on until it `would_change` a file.
void AwaitWorker(bool would_change) {
  if (!events_file.is_set()) return;
  const KeepErrno keep;
  const int64_t size = SizeOf(events_file);
  if (size <= settled_bytes) return;
  int64_t start = std::max(settled_bytes.load(), SizeOf(taken_file));
  const int file = OpenAt(AT_FDCWD, events_file.c_str(), O_RDONLY | O_CLOEXEC);
  void* const bytes = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  Close(file);
  if (bytes == MAP_FAILED) return;
  const std::string_view events(static_cast<char*>(bytes), size);
  int64_t needed = 0;
  for (size_t end = 0; (end = events.find('\n', start)) != events.npos;) {
    const bool hands_over = MayHandOver(From(UpTo(events, end), start));
    start = static_cast<int64_t>(end) + 1;
    if (hands_over) needed = start;
  }
  munmap(bytes, size);
  while (needed > 0 && SizeOf(taken_file) < needed) {
    if (!would_change && IsWorkerSuspended()) return;
    poll(nullptr, 0, 1);
  }
  settled_bytes = start;
}

}  // namespace

void StartHandovers() {
  taken_file.Read(kTakenVariable);
  worker_process.Read(kWorkerVariable);
  if (taken_file.is_set()) events_file.Read("CAIRN_EVENTS");
}

void AwaitHandovers(int folder, const char* path) {
  if (!events_file.is_set() || path == nullptr) return;
  const KeepErrno keep;
  if (SizeOf(events_file) <= settled_bytes) return;
  struct stat status{};
  AwaitWorker(/*would_change=*/std::string_view(path) != events_file.c_str() &&
              Stat(folder, path, status) && !S_ISCHR(status.st_mode));
}

void AwaitHandoverIn(std::string_view written) {
  // A line may come in two writes, the second being its end.
  constexpr size_t kLongestLook = 1 << 16;
  if (has_opened_events && written.size() <= kLongestLook && written.ends_with('\n') &&
      (written.size() == 1 || MayHandOver(written))) {
    AwaitWorker(/*would_change=*/false);
  }
}

void NoteOpenedForWriting(const char* path) {
  if (path != nullptr && std::string_view(path) == events_file.c_str()) has_opened_events = true;
}

void AwaitRedirectedHandovers() {
  if (has_opened_events) AwaitWorker(/*would_change=*/false);
}

}  // namespace cairn::hooks
