#include "worker/hooks/handover.h"

#include <poll.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>

#include "worker/hooks/protocol.h"
#include "worker/hooks/system.h"

namespace cairn::hooks {
namespace {

Setting events_file;
Setting taken_file;
// No line of events before this offset has a file waiting to be copied.
std::atomic<int64_t> settled_bytes = 0;

int64_t SizeOf(const Setting& file) {
  struct stat status{};
  return Stat(AT_FDCWD, file.c_str(), status) ? status.st_size : 0;
}

// Whether the line may name the file or a folder above it. Waiting in vain only costs a moment, so
// the line is not parsed.
bool MayName(std::string_view line, std::string_view path) {
  if (line.find('\\') != line.npos) return true;
  for (; !path.empty(); path = UpTo(path, path.rfind('/'))) {
    const std::string_view name = LastName(path);
    for (size_t at = 0; !name.empty() && (at = line.find(name, at + 1)) != line.npos;) {
      if ((line[at - 1] == '"' || line[at - 1] == '/') &&
          From(line, at + name.size()).find_first_of("\"/") == 0) {
        return true;
      }
    }
  }
  return false;
}

// The end of the last line from `start` on that hands the file over, or 0.
int64_t FindHandover(std::string_view events, size_t start, int folder, const char* path) {
  int64_t found = 0;
  bool is_settled = true;
  for (size_t end = 0; (end = events.find('\n', start)) != events.npos; start = end + 1) {
    const std::string_view line = From(UpTo(events, end), start);
    if (std::ranges::any_of(kHandoverWords,
                            [&](const char* word) { return line.find(word) != line.npos; })) {
      is_settled = false;
      if (MayName(line, Path(folder, path).view())) found = static_cast<int64_t>(end) + 1;
    }
    if (is_settled) settled_bytes = static_cast<int64_t>(end) + 1;
  }
  return found;
}

}  // namespace

void StartHandovers() {
  taken_file.Read(kTakenVariable);
  if (taken_file.is_set()) events_file.Read("CAIRN_EVENTS");
}

void AwaitHandover(int folder, const char* path) {
  if (!events_file.is_set() || path == nullptr || std::string_view(path) == events_file.c_str()) {
    return;
  }
  const KeepErrno keep;
  const int64_t size = SizeOf(events_file);
  if (size <= settled_bytes) return;
  const int64_t start = std::max(settled_bytes.load(), SizeOf(taken_file));
  settled_bytes = start;
  if (size <= start) return;
  const int file = OpenAt(AT_FDCWD, events_file.c_str(), O_RDONLY | O_CLOEXEC);
  void* const bytes = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  Close(file);
  if (bytes == MAP_FAILED) return;
  const int64_t needed =
      FindHandover({static_cast<char*>(bytes), static_cast<size_t>(size)}, start, folder, path);
  munmap(bytes, size);
  while (needed > 0 && SizeOf(taken_file) < needed) poll(nullptr, 0, 2);
}

}  // namespace cairn::hooks
