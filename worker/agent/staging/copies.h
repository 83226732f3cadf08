// The copies in a scratch folder. Several processes work on it at once, and any may be killed.
//
//   KEY.BYTES/      A whole copy. Its files are named 0, 1, ... in the order of the original's
//                   listing, and `stamp` says what they looked like when their digest was right.
//                   The folder's time is that of its last use.
//   new-KEY.BYTES/  One that is being made.
//   old-N.BYTES/    One that was found altered, while a job may still read it.
//   lock            Its first byte is locked to change this list. Each folder has the byte after
//                   its inode's number, which is locked while it is made or read. The kernel drops
//                   a dead process's locks, so nothing here is ever held by nobody.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "storage/files/content.h"

namespace cairn::worker {

// The keys of the whole copies, sorted. If there are very many, it gives those of the largest,
// since the server gains most by sending a job to where those are.
std::vector<std::string> KeysOfCopies(const fs::path& scratch);

struct StagedCopy {
  fs::path folder;
  ino_t inode = 0;
  std::vector<int64_t> changed_ns;  // Of each file.
  std::string stamp;
  int64_t bytes = 0;
  bool is_new = false;

  // Whether a file of it has been written to. A file that has been deleted does not count, since no
  // job can have read wrong bytes from it.
  bool WasAltered() const;
};

// One attempt's hold on the copies that it reads. None of them is removed while this lives.
class CopyHolder {
 public:
  // Waits for that long, which may be 0, and returns false if the attempt has been stopped.
  using Pause = std::function<bool(std::chrono::milliseconds)>;

  // A `limit_bytes` of 0 means half of the disk.
  static absl::StatusOr<CopyHolder> Open(const fs::path& scratch, int64_t limit_bytes, Pause pause);

  // Finds the copy of `original`, or makes it, or waits for whoever is making it. An empty `digest`
  // means that the content is not known, and the copy is then that of these very files.
  // kCancelled: `pause` said so. kDataLoss: the original does not have that digest.
  absl::StatusOr<StagedCopy> Hold(const std::string& key, const std::string& digest,
                                  const Listing& original);

  // Marks a copy as just used, so that what a long job has just read is not the first to go.
  static void Touch(const fs::path& folder);

 private:
  class Turn;

  bool Lock(int64_t byte, short type) const;
  void Take(ino_t folder);
  void Release(ino_t folder);
  bool IsHeld(ino_t folder) const;
  absl::StatusOr<Turn> AwaitTurn() const;
  absl::Status AwaitDraft(const fs::path& draft, ino_t inode) const;
  absl::Status MakeRoom(int64_t bytes) const;
  absl::Status Fill(const fs::path& draft, const std::string& digest,
                    const Listing& original) const;
  absl::Status Make(const fs::path& draft, const std::string& digest, const Listing& original,
                    StagedCopy& copy);
  absl::Status Retire(const StagedCopy& copy);

  fs::path scratch_;
  int64_t limit_bytes_ = 0;
  Pause pause_;
  Descriptor locks_;
  std::set<ino_t> held_;  // The kernel does not tell us of our own locks.
};

}  // namespace cairn::worker
