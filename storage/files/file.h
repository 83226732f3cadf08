// File operations whose errors name the file, and which can be made to survive a crash.
// A full disk or quota is kResourceExhausted, and a missing file kNotFound.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace cairn {

namespace fs = std::filesystem;

// "cannot ACTION PATH: reason", for the errno value `error`.
absl::Status FileError(int error, std::string_view action, const fs::path& path);

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  int get() const { return fd_; }
  bool is_open() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// open(2), always with O_CLOEXEC.
absl::StatusOr<Descriptor> OpenFile(const fs::path& path, int flags, mode_t mode = 0666);

absl::StatusOr<std::string> ReadFile(const fs::path& path);

// Up to `size` bytes from `offset`; fewer only at the end of the file.
absl::StatusOr<std::string> ReadRange(const fs::path& path, int64_t offset, size_t size);

// Writes every byte at the descriptor's position. `path` is for the message.
absl::Status WriteAll(const Descriptor& file, std::string_view bytes, const fs::path& path);

// Creates or overwrites a file in place, with no sync: use it only for what can be made again.
absl::Status WriteFile(const fs::path& path, std::string_view bytes);

// A file that appears whole under its name, or not at all. It replaces the name, never the old
// bytes, so hard links to an earlier version keep theirs.
class AtomicFile {
 public:
  static absl::StatusOr<AtomicFile> Create(const fs::path& path, mode_t mode = 0666);
  AtomicFile(AtomicFile&&) = default;
  ~AtomicFile();  // Discards what was not committed.

  absl::Status Append(std::string_view bytes);  // Unbuffered.
  absl::Status Commit();                        // Syncs, renames and syncs the folder.

  // For libraries that write by descriptor.
  const Descriptor& descriptor() const { return file_; }

 private:
  AtomicFile(Descriptor file, fs::path temporary, fs::path path);

  Descriptor file_;
  fs::path temporary_;
  fs::path path_;
};

absl::Status WriteFileAtomically(const fs::path& path, std::string_view bytes, mode_t mode = 0666);

// Creates `folder` and whichever of its parents are missing.
absl::Status MakeFolders(const fs::path& folder);

// Flushes one file, or one folder's list of names, to disk.
absl::Status Sync(const fs::path& path);

// Gives the file or folder `from` the new name `to`, creating its parents: by hard links where the
// file system allows, else by copying. Symbolic links are followed.
absl::Status LinkOrCopy(const fs::path& from, const fs::path& to);

// Like LinkOrCopy, but the result shares nothing with `from` and is writable.
absl::Status Copy(const fs::path& from, const fs::path& to);

// Removes a file or a whole folder; nothing being there is fine.
absl::Status RemoveAll(const fs::path& path);

// The folder that holds the running program, where its companion programs are too.
fs::path ProgramFolder();

}  // namespace cairn
