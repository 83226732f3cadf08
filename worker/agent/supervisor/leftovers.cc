#include "worker/agent/supervisor/leftovers.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "worker/agent/supervisor/kernel_files.h"
#include "worker/agent/supervisor/process_tree.h"

namespace cairn::supervisor {
namespace {

namespace fs = std::filesystem;

// A process that has done nothing to an output for this long is not about to.
constexpr std::chrono::seconds kIdleAfter(3);

uint64_t StampOfFile(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return 0;
  return status.st_size + status.st_mtim.tv_sec * 1'000'000'000ULL + status.st_mtim.tv_nsec;
}

uint64_t StampOfOutput(const fs::path& path) {
  uint64_t stamp = StampOfFile(path);
  std::error_code error;
  for (fs::recursive_directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    stamp += StampOfFile(entry->path());
  }
  return stamp;
}

bool IsAtWork(pid_t process) {
  std::error_code error;
  for (fs::directory_iterator thread("/proc/" + std::to_string(process) + "/task", error), end;
       !error && thread != end; thread.increment(error)) {
    const std::string status = ReadKernelFile(thread->path() / "status");
    if (status.find("State:\tR") != status.npos || status.find("State:\tD") != status.npos) {
      return true;
    }
  }
  return false;
}

}  // namespace

Leftovers::Leftovers(std::vector<std::string> outputs, Clock::duration patience)
    : outputs_(std::move(outputs)),
      deadline_(start_ + std::max<Clock::duration>(patience, kIdleAfter)) {
  for (std::string& output : outputs_) {
    std::error_code ignored;
    output = (fs::weakly_canonical(output, ignored) / "").parent_path();
    stamps_.push_back(StampOfOutput(output));
  }
}

std::optional<uint32_t> Leftovers::FindOpenOutput(const std::vector<pid_t>& processes) const {
  for (const pid_t process : processes) {
    std::error_code error;
    for (fs::directory_iterator link("/proc/" + std::to_string(process) + "/fd", error), end;
         !error && link != end; link.increment(error)) {
      // The link's own permissions say how the file was opened.
      struct stat status{};
      if (lstat(link->path().c_str(), &status) != 0 || (status.st_mode & S_IWUSR) == 0) continue;
      std::error_code ignored;
      const std::string file = fs::read_symlink(link->path(), ignored);
      const auto output = std::ranges::find_if(outputs_, [&](const std::string& path) {
        return file == path || file.starts_with(path + "/");
      });
      if (output != outputs_.end()) return output - outputs_.begin();
    }
  }
  return std::nullopt;
}

std::optional<uint32_t> Leftovers::FindChangedOutput() {
  std::optional<uint32_t> changed;
  for (uint32_t i = 0; i < outputs_.size(); ++i) {
    const uint64_t stamp = StampOfOutput(outputs_[i]);
    if (std::exchange(stamps_[i], stamp) != stamp) changed = i;
  }
  return changed;
}

// A process that computes may yet add a file to a folder, which would pass for whole without it.
std::optional<uint32_t> Leftovers::FindFolderIfBusy(const std::vector<pid_t>& processes) {
  constexpr int kLooksToBeBusy = 10;
  busy_looks_ = std::ranges::any_of(processes, IsAtWork) ? busy_looks_ + 1 : 0;
  const auto folder = std::ranges::find_if(outputs_, [](const std::string& path) {
    std::error_code ignored;
    return !fs::is_regular_file(path, ignored);
  });
  if (busy_looks_ < kLooksToBeBusy || folder == outputs_.end()) return std::nullopt;
  return folder - outputs_.begin();
}

Leftovers::Verdict Leftovers::Look() {
  const std::vector<pid_t> processes = DescendantsOf(getpid());
  std::optional<uint32_t> output = FindChangedOutput();
  if (!output) output = FindOpenOutput(processes);
  if (!output) output = FindFolderIfBusy(processes);
  const Clock::time_point now = Clock::now();
  if (output) {
    written_output_ = output;
    last_active_ = now;
  }
  if (now - last_active_ >= kIdleAfter) return Verdict::kIdle;
  return output && now >= deadline_ ? Verdict::kStillWriting : Verdict::kWait;
}

}  // namespace cairn::supervisor
