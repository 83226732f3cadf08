// A real disk on which a chosen step fails, and a way to try each step in turn.
#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "server/service/store/store.h"
#include "storage/files/digest.h"
#include "storage/files/random_hex.h"

namespace cairn::server {

enum class Fault {
  kFullDisk,  // From the step on, nothing that needs room works, and a write leaves half its bytes.
  kError,     // The step does nothing, and fails.
  kLateError,  // The step has its effect and still fails, as when the sync after a rename does.
};

class FaultyDisk final : public Disk {
 public:
  // The steps are counted from 0, and only between Arm and Heal.
  FaultyDisk(Fault fault, int step) : fault_(fault), step_(step) {}

  void Arm() { is_armed_ = true; }
  void Heal() { is_armed_ = false; }
  bool has_reached_its_step() const { return steps_ > step_; }

  absl::Status WriteFile(const fs::path& path, std::string_view bytes) override {
    absl::Status status = Try(path, [&] { return Disk::WriteFile(path, bytes); });
    if (absl::IsResourceExhausted(status)) {
      Disk::WriteFile(path, bytes.substr(0, bytes.size() / 2)).IgnoreError();
    }
    return status;
  }
  absl::Status WriteFileAtomically(const fs::path& path, std::string_view bytes) override {
    return Try(path, [&] { return Disk::WriteFileAtomically(path, bytes); });
  }
  absl::Status MakeFolders(const fs::path& folder) override {
    return Try(folder, [&] { return Disk::MakeFolders(folder); });
  }
  absl::Status Copy(const fs::path& from, const fs::path& to) override {
    return Try(to, [&] { return Disk::Copy(from, to); });
  }
  absl::Status LinkOrCopy(const fs::path& from, const fs::path& to) override {
    return Try(to, [&] { return Disk::LinkOrCopy(from, to); });
  }
  absl::Status Sync(const fs::path& path) override {
    return Try(path, [&] { return Disk::Sync(path); });
  }
  absl::Status Seal(const Listing& files) override {
    return Try("files", [&] { return Disk::Seal(files); });
  }
  absl::Status RemoveAll(const fs::path& path) override {
    return Try(path, [&] { return Disk::RemoveAll(path); }, kNeedsNoRoom);
  }
  int MakeFolder(const fs::path& folder, mode_t mode) override {
    return Step([&] { return Disk::MakeFolder(folder, mode); });
  }
  int Rename(const fs::path& from, const fs::path& to) override {
    return Step([&] { return Disk::Rename(from, to); });
  }
  int Symlink(const fs::path& target, const fs::path& link) override {
    return Step([&] { return Disk::Symlink(target, link); });
  }
  int HardLink(const fs::path& file, const fs::path& link) override {
    return Step([&] { return Disk::HardLink(file, link); });
  }
  int Allocate(const fs::path& file, off_t bytes) override {
    return Step([&] { return Disk::Allocate(file, bytes); });
  }
  int SetMode(const fs::path& path, mode_t mode) override {
    return Step([&] { return Disk::SetMode(path, mode); }, kNeedsNoRoom);
  }
  int SetGroup(const fs::path& path, gid_t group) override {
    return Step([&] { return Disk::SetGroup(path, group); }, kNeedsNoRoom);
  }
  int Unlink(const fs::path& path) override {
    return Step([&] { return Disk::Unlink(path); }, kNeedsNoRoom);
  }
  int RemoveEmptyFolder(const fs::path& folder) override {
    return Step([&] { return Disk::RemoveEmptyFolder(folder); }, kNeedsNoRoom);
  }

 private:
  static constexpr bool kNeedsNoRoom = false;

  int Step(absl::FunctionRef<int()> real, bool needs_room = true) {
    if (!is_armed_) return real();
    const int step = steps_++;
    if (fault_ == Fault::kFullDisk) return step >= step_ && needs_room ? ENOSPC : real();
    if (step != step_) return real();
    if (fault_ == Fault::kLateError) real();
    return EIO;
  }

  absl::Status Try(const fs::path& path, absl::FunctionRef<absl::Status()> real,
                   bool needs_room = true) {
    absl::Status status;
    const auto call = [&] {
      status = real();
      return 0;
    };
    const int error = Step(call, needs_room);
    return error == 0 ? status : FileError(error, "write", path);
  }

  const Fault fault_;
  const int step_;
  std::atomic<bool> is_armed_ = false;
  std::atomic<int> steps_ = 0;
};

// A new folder, which is removed with all that is in it.
class Scratch {
 public:
  Scratch() { EXPECT_EQ(MakeFolders(path_), absl::OkStatus()); }
  ~Scratch() { Store(Workspace(path_)).RemoveFolder(path_).IgnoreError(); }

  const fs::path& path() const { return path_; }

 private:
  // The trials sync thousands of files, which takes no time in memory.
  static fs::path Parent() {
    return fs::canonical(access("/dev/shm", W_OK) == 0 ? "/dev/shm" : testing::TempDir());
  }

  const fs::path path_ = Parent() / ("cairn-test-" + RandomHex(8));
};

inline std::string TextIn(const fs::path& file) { return ReadFile(file).value_or("(missing)"); }

inline void PutText(const fs::path& file, std::string_view text) {
  EXPECT_EQ(MakeFolders(file.parent_path()), absl::OkStatus());
  EXPECT_EQ(WriteFile(file, text), absl::OkStatus());
}

// Calls `trial` in a new folder for each fault at each step, until it no longer gets as far as that
// step. It must take at least `least_steps`, so that a trial whose writes pass the disk by is
// noticed.
inline void ForEachFault(int least_steps,
                         absl::FunctionRef<void(FaultyDisk&, const fs::path&)> trial) {
  for (const Fault fault : {Fault::kFullDisk, Fault::kError, Fault::kLateError}) {
    int step = 0;
    for (;; ++step) {
      SCOPED_TRACE(absl::StrCat("fault ", static_cast<int>(fault), " at step ", step));
      FaultyDisk disk(fault, step);
      const Scratch scratch;
      trial(disk, scratch.path());
      if (testing::Test::HasFailure()) return;
      if (!disk.has_reached_its_step()) break;
    }
    EXPECT_GE(step, least_steps);
  }
}

}  // namespace cairn::server
