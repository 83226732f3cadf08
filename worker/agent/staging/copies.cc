#include "worker/agent/staging/copies.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <map>
#include <memory>
#include <tuple>

#include "absl/strings/numbers.h"
#include "base/status.h"
#include "base/units.h"
#include "storage/files/digest.h"
#include "worker/agent/common/file_times.h"

namespace cairn::worker {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kDraftPrefix = "new-";
constexpr std::string_view kRetiredPrefix = "old-";
constexpr char kStampName[] = "stamp";
constexpr size_t kKeyDigits = 64;
constexpr int64_t kDiskBlockBytes = 4096;
constexpr size_t kCopyPieceBytes = 1 << 20;
// A twentieth of the disk stays free for jobs' own temporary files, but no more than this.
constexpr int64_t kMostKeptFree = int64_t{10} << 30;
// Another worker that holds things up for this long is frozen, or its file server is.
constexpr auto kPatienceWithOthers = 3min;

int64_t LockByteOf(ino_t folder) { return static_cast<int64_t>(folder % (uint64_t{1} << 62)) + 1; }

// 0 if it is not there.
ino_t InodeOf(const fs::path& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

fs::path RetiredFolder(const StagedCopy& copy) {
  return copy.folder.parent_path() / absl::StrCat(kRetiredPrefix, copy.inode, ".", copy.bytes);
}

struct ScratchEntry {
  fs::path path;
  int64_t bytes = 0;
  bool is_draft = false;
  bool is_whole = false;
};

std::vector<ScratchEntry> ListScratch(const fs::path& scratch) {
  std::vector<ScratchEntry> all;
  std::error_code error;
  for (fs::directory_iterator entry(scratch, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    ScratchEntry one = {.path = entry->path(),
                        .is_draft = name.starts_with(kDraftPrefix),
                        .is_whole = name.find('.') == kKeyDigits};
    if ((one.is_draft || one.is_whole || name.starts_with(kRetiredPrefix)) &&
        absl::SimpleAtoi(name.substr(name.rfind('.') + 1), &one.bytes)) {
      all.push_back(std::move(one));
    }
  }
  return all;
}

int64_t BytesOnDisk(const Listing& listing) {
  int64_t blocks = 0;
  for (const Listing::Entry& entry : listing.entries()) {
    if (S_ISREG(entry.status.st_mode))
      blocks += (entry.status.st_size + kDiskBlockBytes - 1) / kDiskBlockBytes;
  }
  return blocks * kDiskBlockBytes;
}

// Fills in `changed_ns`. A write moves that time, and nobody can set it back. Copies are never
// synced, so those from before the machine's last start have another stamp too.
std::string StampOfCopy(const fs::path& folder, const Listing& original, StagedCopy& copy) {
  static const std::string& boot =
      *new std::string(ReadFile("/proc/sys/kernel/random/boot_id").value_or(""));
  Sha256 hash;
  hash.Update(boot);
  copy.changed_ns.clear();
  for (const Listing::Entry& entry : original.entries()) {
    if (!S_ISREG(entry.status.st_mode)) continue;
    struct stat status{};
    if (lstat((folder / absl::StrCat(copy.changed_ns.size())).c_str(), &status) != 0 ||
        status.st_size != entry.status.st_size) {
      return "";
    }
    copy.changed_ns.push_back(InNanoseconds(status.st_ctim));
    hash.Update(absl::StrCat(status.st_ino, " ", copy.changed_ns.back(), " "));
  }
  return hash.Finish();
}

// Gives a listing the digests of what was copied, so that the original is read only once.
class CopiedDigests : public Listing::Cache {
 public:
  explicit CopiedDigests(const Listing& listing)
      : first_(listing.entries().data()), digests_(listing.entries().size()) {}

  std::optional<std::string> Find(const Listing::Entry& file) override {
    return digests_[&file - first_];
  }
  void Remember(const Listing::Entry& file, const std::string& digest) override {
    digests_[&file - first_] = digest;
  }

 private:
  const Listing::Entry* first_;
  std::vector<std::string> digests_;
};

// Gives the digest of what it has written. `go_on` is asked before each piece.
absl::StatusOr<std::string> CopyAndDigest(const Listing::Entry& file, const fs::path& to,
                                          char* buffer, absl::FunctionRef<bool()> go_on) {
  CAIRN_ASSIGN_OR_RETURN(const Descriptor from, OpenFile(file.path, O_RDONLY));
  CAIRN_ASSIGN_OR_RETURN(const Descriptor copy, OpenFile(to, O_WRONLY | O_CREAT | O_EXCL, S_IRUSR));
  Sha256 hash;
  for (ssize_t size = 1; size != 0;) {
    if (!go_on()) return absl::CancelledError();
    size = read(from.get(), buffer, kCopyPieceBytes);
    if (size < 0 && errno != EINTR) return FileError(errno, "read", file.path);
    if (size <= 0) continue;
    const std::string_view piece(buffer, size);
    hash.Update(piece);
    CAIRN_RETURN_IF_ERROR(WriteAll(copy, piece, to));
  }
  struct stat now{};
  if (fstat(from.get(), &now) != 0 || now.st_ino != file.status.st_ino ||
      now.st_size != file.status.st_size ||
      InNanoseconds(now.st_mtim) != InNanoseconds(file.status.st_mtim)) {
    return absl::AbortedError(absl::StrCat(file.path.native(), " changed while it was copied"));
  }
  // For a program that looks at the copy through a descriptor that the hooks do not know.
  const std::array<timespec, 2> times = {now.st_atim, now.st_mtim};
  futimens(copy.get(), times.data());
  return hash.Finish();
}

}  // namespace

std::vector<std::string> KeysOfCopies(const fs::path& scratch) {
  constexpr size_t kMostKeys = 10'000;
  std::vector<ScratchEntry> all = ListScratch(scratch);
  std::ranges::sort(all, std::greater(),
                    [](const ScratchEntry& one) { return std::tie(one.bytes, one.path); });
  std::set<std::string> keys;
  for (const ScratchEntry& one : all) {
    const std::string key = one.path.filename().native().substr(0, kKeyDigits);
    if (one.is_whole && key.find_first_not_of("0123456789abcdef") == key.npos) keys.insert(key);
    if (keys.size() == kMostKeys) break;
  }
  return {keys.begin(), keys.end()};
}

bool StagedCopy::WasAltered() const {
  const fs::path now = InodeOf(folder) == inode ? folder : RetiredFolder(*this);
  // If it was deleted, a new copy may have got its name and even its inode.
  if (const auto written = ReadFile(now / kStampName); written.ok() && *written != stamp)
    return false;
  for (size_t number = 0; number < changed_ns.size(); ++number) {
    struct stat status{};
    if (lstat((now / absl::StrCat(number)).c_str(), &status) == 0 &&
        InNanoseconds(status.st_ctim) != changed_ns[number]) {
      return true;
    }
  }
  return false;
}

// A turn is the right to change the list of copies. It holds the lock on the lock file's first
// byte.
class CopyHolder::Turn {
 public:
  explicit Turn(const CopyHolder& holder) : holder_(&holder) {}
  Turn(Turn&& other) noexcept : holder_(std::exchange(other.holder_, nullptr)) {}
  ~Turn() {
    if (holder_ != nullptr) holder_->Lock(0, F_UNLCK);
  }

 private:
  const CopyHolder* holder_;
};

absl::StatusOr<CopyHolder> CopyHolder::Open(const fs::path& scratch, int64_t limit_bytes,
                                            Pause pause) {
  CopyHolder holder;
  holder.scratch_ = scratch;
  holder.limit_bytes_ = limit_bytes;
  holder.pause_ = std::move(pause);
  CAIRN_ASSIGN_OR_RETURN(holder.locks_,
                         OpenFile(scratch / "lock", O_RDWR | O_CREAT, S_IRUSR | S_IWUSR));
  Touch(scratch / "lock");  // Sites remove what looks unused.
  return holder;
}

void CopyHolder::Touch(const fs::path& folder) {
  utimensat(AT_FDCWD, folder.c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
}

// These locks belong to the open file and not to the process, so they also hold between threads.
bool CopyHolder::Lock(int64_t byte, short type) const {
  struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  return fcntl(locks_.get(), F_OFD_SETLK, &range) == 0;
}

// All locks on folders are shared ones: whoever finds a folder locked leaves it alone.
void CopyHolder::Take(ino_t folder) {
  Lock(LockByteOf(folder), F_RDLCK);
  held_.insert(folder);
}

void CopyHolder::Release(ino_t folder) {
  Lock(LockByteOf(folder), F_UNLCK);
  held_.erase(folder);
}

bool CopyHolder::IsHeld(ino_t folder) const {
  struct flock range = {
      .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = LockByteOf(folder), .l_len = 1};
  return held_.contains(folder) || fcntl(locks_.get(), F_OFD_GETLK, &range) != 0 ||
         range.l_type != F_UNLCK;
}

absl::StatusOr<CopyHolder::Turn> CopyHolder::AwaitTurn() const {
  const auto deadline = std::chrono::steady_clock::now() + kPatienceWithOthers;
  while (!Lock(0, F_WRLCK)) {
    if (errno != EAGAIN && errno != EACCES) return FileError(errno, "lock", scratch_ / "lock");
    if (!pause_(5ms)) return absl::CancelledError();
    if (std::chrono::steady_clock::now() > deadline)
      return Invalid("another worker keeps ", scratch_.native(), " locked");
  }
  return Turn(*this);
}

// Waits until another holder's unfinished copy is whole, or has been given up.
absl::Status CopyHolder::AwaitDraft(const fs::path& draft, ino_t inode) const {
  auto deadline = std::chrono::steady_clock::time_point::max();
  int64_t modified_ns = 0;
  for (struct stat status{};
       lstat(draft.c_str(), &status) == 0 && status.st_ino == inode && IsHeld(inode);) {
    const auto now = std::chrono::steady_clock::now();
    if (std::exchange(modified_ns, InNanoseconds(status.st_mtim)) != InNanoseconds(status.st_mtim))
      deadline = now + kPatienceWithOthers;
    if (now > deadline) return Invalid("another job is copying it, and gets nowhere");
    if (!pause_(50ms)) return absl::CancelledError();
  }
  return absl::OkStatus();
}

// The caller must hold a Turn. This removes no whole copy unless that makes enough room.
absl::Status CopyHolder::MakeRoom(int64_t bytes) const {
  std::vector<ScratchEntry> kept;
  int64_t used = 0;
  int64_t promised = 0;
  for (ScratchEntry& one : ListScratch(scratch_)) {
    if (!one.is_whole && !IsHeld(InodeOf(one.path)) && RemoveAll(one.path).ok()) continue;
    used += one.bytes;
    promised += one.is_draft ? one.bytes : 0;
    if (one.is_whole) kept.push_back(std::move(one));
  }
  struct statvfs disk{};
  if (statvfs(scratch_.c_str(), &disk) != 0) return FileError(errno, "read", scratch_);
  const auto size = static_cast<int64_t>(disk.f_blocks * disk.f_frsize);
  const int64_t limit = limit_bytes_ > 0 ? limit_bytes_ : size / 2;
  if (bytes > limit) {
    return Invalid("it takes ", FormatBytes(bytes), ", and the limit for ", scratch_.native(),
                   " is ", FormatBytes(limit), "; --scratch-limit raises that");
  }
  const int64_t available = static_cast<int64_t>(disk.f_bavail * disk.f_frsize) - promised -
                            std::min(size / 20, kMostKeptFree);
  int64_t lacking = std::max(used + bytes - limit, bytes - available);
  if (lacking <= 0) return absl::OkStatus();
  std::multimap<int64_t, const ScratchEntry*> by_last_use;
  int64_t removable = 0;
  for (const ScratchEntry& one : kept) {
    struct stat status{};
    if (lstat(one.path.c_str(), &status) != 0 || IsHeld(status.st_ino)) continue;
    by_last_use.emplace(InNanoseconds(status.st_mtim), &one);
    removable += one.bytes;
  }
  if (removable < bytes - available) {
    return Invalid("it takes ", FormatBytes(bytes), ", and the disk of ", scratch_.native(),
                   " is too full for that");
  }
  if (removable < lacking) {
    return Invalid("it takes ", FormatBytes(bytes), ", and running jobs read too much of the ",
                   FormatBytes(limit), " that ", scratch_.native(), " may hold");
  }
  for (auto oldest = by_last_use.begin(); lacking > 0; ++oldest) {
    CAIRN_RETURN_IF_ERROR(RemoveAll(oldest->second->path));
    lacking -= oldest->second->bytes;
  }
  return absl::OkStatus();
}

absl::Status CopyHolder::Fill(const fs::path& draft, const std::string& digest,
                              const Listing& original) const {
  const auto buffer = std::make_unique_for_overwrite<char[]>(kCopyPieceBytes);
  auto next_sign = std::chrono::steady_clock::now();
  const auto go_on = [&] {
    if (const auto now = std::chrono::steady_clock::now(); now > next_sign) {
      Touch(draft);  // Shows those who wait for this copy that it is getting on.
      next_sign = now + 1s;
    }
    return pause_(0ms);
  };
  CopiedDigests digests(original);
  size_t number = 0;
  for (const Listing::Entry& entry : original.entries()) {
    if (!S_ISREG(entry.status.st_mode)) continue;
    CAIRN_ASSIGN_OR_RETURN(
        const std::string copied,
        CopyAndDigest(entry, draft / absl::StrCat(number++), buffer.get(), go_on));
    digests.Remember(entry, copied);
  }
  CAIRN_ASSIGN_OR_RETURN(const std::string whole, original.Digest(&digests));
  return digest.empty() || whole == digest ? absl::OkStatus() : absl::DataLossError("");
}

absl::Status CopyHolder::Make(const fs::path& draft, const std::string& digest,
                              const Listing& original, StagedCopy& copy) {
  CAIRN_RETURN_IF_ERROR(Fill(draft, digest, original));
  copy.stamp = StampOfCopy(draft, original, copy);
  if (copy.stamp.empty()) return Invalid(draft.native(), " was changed while it was made");
  CAIRN_RETURN_IF_ERROR(WriteFile(draft / kStampName, copy.stamp));
  CAIRN_ASSIGN_OR_RETURN(const Turn turn, AwaitTurn());
  if (rename(draft.c_str(), copy.folder.c_str()) != 0)
    return FileError(errno, "create", copy.folder);
  copy.is_new = true;
  return absl::OkStatus();
}

// Moves an altered copy out of the way. The attempts that still read it find it under its new name,
// and learn there that it was altered.
absl::Status CopyHolder::Retire(const StagedCopy& copy) {
  CAIRN_ASSIGN_OR_RETURN(const Turn turn, AwaitTurn());
  const bool is_there = InodeOf(copy.folder) == copy.inode;
  if (is_there && rename(copy.folder.c_str(), RetiredFolder(copy).c_str()) != 0)
    return FileError(errno, "move", copy.folder);
  Release(copy.inode);
  return absl::OkStatus();
}

absl::StatusOr<StagedCopy> CopyHolder::Hold(const std::string& key, const std::string& digest,
                                            const Listing& original) {
  StagedCopy copy = {.bytes = BytesOnDisk(original)};
  std::string name = key;
  if (digest.empty()) {
    const std::string stamp = original.InputStamp();
    if (stamp.empty()) return Invalid("it was written to a moment ago");
    absl::StrAppend(&name, ".", stamp);
  }
  absl::StrAppend(&name, ".", copy.bytes);
  copy.folder = scratch_ / name;
  const fs::path draft = scratch_ / absl::StrCat(kDraftPrefix, name);
  while (true) {
    ino_t others_draft = 0;
    bool is_ours_to_make = false;
    {
      CAIRN_ASSIGN_OR_RETURN(const Turn turn, AwaitTurn());
      copy.inode = InodeOf(copy.folder);
      if (const ino_t inode = InodeOf(draft); copy.inode == 0 && inode != 0 && IsHeld(inode)) {
        others_draft = inode;
      } else if (copy.inode == 0) {
        CAIRN_RETURN_IF_ERROR(MakeRoom(copy.bytes));
        if (mkdir(draft.c_str(), S_IRWXU) != 0) return FileError(errno, "create", draft);
        copy.inode = InodeOf(draft);
        is_ours_to_make = true;
      }
      if (others_draft == 0) Take(copy.inode);
    }
    if (others_draft != 0) {
      CAIRN_RETURN_IF_ERROR(AwaitDraft(draft, others_draft));
    } else if (is_ours_to_make) {
      absl::Status made = Make(draft, digest, original, copy);
      if (made.ok()) return copy;
      RemoveAll(draft).IgnoreError();
      Release(copy.inode);
      return made;
    } else if (copy.stamp = StampOfCopy(copy.folder, original, copy);
               !copy.stamp.empty() &&
               copy.stamp == ReadFile(copy.folder / kStampName).value_or("")) {
      Touch(copy.folder);
      return copy;
    } else {
      CAIRN_RETURN_IF_ERROR(Retire(copy));
    }
  }
}

}  // namespace cairn::worker
