#include "worker/agent/results/sources.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/environment.h"
#include "base/text.h"
#include "worker/agent/common/file_times.h"
#include "worker/agent/common/hooks_library.h"

namespace cairn::worker {
namespace {

using FileUse = hooks::TraceRecord::Use;

constexpr size_t kMostRemembered = 100'000;

bool IsBelow(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

bool HasAny(const fs::path& folder, std::initializer_list<const char*> names) {
  return std::ranges::any_of(
      names, [&](const char* name) { return access((folder / name).c_str(), F_OK) == 0; });
}

// Whether installed software or a cache begins at this very folder. Those above it are not looked
// at.
bool StartsAnInstallation(const fs::path& folder) {
  static const auto& tools_own = *new std::set<std::string>{
      "site-packages", "dist-packages", "node_modules", "lmod",    "modulefiles",
      ".cache",        ".cargo",        ".conda",       ".config", ".local",
      ".nv",           ".nvm",          ".pyenv",       ".rustup", ".triton"};
  static const auto& of_the_system = *new std::set<fs::path>{
      "/cvmfs",         "/etc",      "/nix",       "/snap",        "/usr/bin",
      "/usr/include",   "/usr/lib",  "/usr/lib64", "/usr/libexec", "/usr/local/bin",
      "/usr/local/lib", "/usr/sbin", "/usr/share"};
  static const auto& of_an_environment =
      *new std::set<std::string>{"bin",     "condabin", "etc",  "include", "lib",    "lib64",
                                 "libexec", "pkgs",     "sbin", "share",   "targets"};
  // RETURNN keeps what it compiles in these, under /var/tmp, and touches a file there in each run.
  static const auto& returnns_caches = *new std::set<std::string>{
      "returnn_jax_compile", "returnn_native", "returnn_py_ext_mod_cache", "returnn_tf_cache",
      "returnn_torch_cache"};
  const std::string name = folder.filename();
  if (tools_own.contains(name) || of_the_system.contains(folder) ||
      returnns_caches.contains(name) || name.starts_with("torchinductor_")) {
    return true;
  }
  if (name.starts_with("python3") && HasAny(folder, {"os.py"})) return true;
  // People also keep their own code at the top of an environment.
  return (of_an_environment.contains(name) || name.find("-conda") != std::string::npos) &&
         HasAny(folder.parent_path(), {"conda-meta", "pyvenv.cfg", ".spack", "easybuild"});
}

bool IsCairnsOwn(const fs::path& path) {
  const fs::path prefix = HooksFolder().parent_path().parent_path();
  return IsBelow(path, HooksFolder()) || IsBelow(path, prefix / "python") ||
         (path.parent_path() == prefix / "bin" && path.filename().native().starts_with("cairn"));
}

// A shell's start-up files, and what tools keep for themselves.
bool IsHidden(const fs::path& real, FileUse use) {
  const auto has_dot = [](const fs::path& name) { return name.native().starts_with('.'); };
  if (use == FileUse::kSettings) return std::ranges::any_of(real, has_dot);
  const std::string name = real.filename();
  return has_dot(name) && (name.starts_with(".bash") || name.starts_with(".zsh") ||
                           name == ".profile" || real.parent_path() == EnvironmentVariable("HOME"));
}

bool IsAsRecorded(const struct stat& status, const hooks::TraceRecord& record) {
  return status.st_size == record.size && status.st_ino == record.inode &&
         InNanoseconds(status.st_mtim) == record.modified_ns;
}

}  // namespace

std::optional<std::string> SourceMemory::Find(const Listing::Entry& file) {
  const std::lock_guard lock(mutex_);
  const auto known = digests_.find(file.path);
  if (known == digests_.end() || known->second.first != file.settled_metadata) return std::nullopt;
  return known->second.second;
}

void SourceMemory::Remember(const Listing::Entry& file, const std::string& digest) {
  if (file.settled_metadata.empty()) return;
  const std::lock_guard lock(mutex_);
  if (digests_.size() >= kMostRemembered) digests_.clear();
  digests_[file.path] = {file.settled_metadata, digest};
}

bool SourceMemory::IsInstalled(const fs::path& folder) {
  if (!folder.has_filename()) return false;
  {
    const std::lock_guard lock(mutex_);
    if (const auto known = installed_.find(folder); known != installed_.end()) return known->second;
  }
  const bool is_installed = IsInstalled(folder.parent_path()) || StartsAnInstallation(folder);
  const std::lock_guard lock(mutex_);
  if (installed_.size() >= kMostRemembered) installed_.clear();
  return installed_[folder] = is_installed;
}

SourceRecorder::~SourceRecorder() {
  if (offset_ > 0) unlink(trace_.c_str());
}

void SourceRecorder::Read() {
  constexpr size_t kPieceBytes = 1 << 16;
  // Most brief jobs run nothing of the user's, and so have no trace.
  if (offset_ == 0 && access(trace_.c_str(), F_OK) != 0) return;
  for (bool more = true; more;) {
    const std::string piece = ReadRange(trace_, offset_, kPieceBytes).value_or("");
    std::string_view rest = piece;
    for (hooks::TraceRecord record; rest.size() >= sizeof record;) {
      std::memcpy(&record, rest.data(), sizeof record);
      if (rest.size() - sizeof record < record.path_size) break;
      const std::string_view text = rest.substr(sizeof record, record.path_size);
      if (record.use == FileUse::kPython) {
        software_.Take(text);
      } else if (!job_.versioned()) {
        Take(record, text);
      }
      rest.remove_prefix(sizeof record + record.path_size);
    }
    offset_ += static_cast<int64_t>(piece.size() - rest.size());
    more = piece.size() == kPieceBytes && rest.size() < piece.size();
  }
}

const v1::InputCheck* SourceRecorder::InputWith(const fs::path& opened, const fs::path& real) {
  if (inputs_.empty()) {
    for (const v1::InputCheck& input : job_.inputs()) {
      std::error_code ignored;
      inputs_[input.path()] = inputs_[fs::canonical(input.path(), ignored)] = &input;
    }
  }
  for (fs::path path : {opened, real}) {
    for (; path.has_filename(); path = path.parent_path()) {
      if (const auto found = inputs_.find(path); found != inputs_.end()) return found->second;
    }
  }
  return nullptr;
}

void SourceRecorder::Take(const hooks::TraceRecord& record, const fs::path& opened) {
  std::error_code error;
  if (record.use == FileUse::kWritten) {
    written_.insert(fs::weakly_canonical(opened, error));
    return;
  }
  if (!seen_.emplace(opened, record.modified_ns).second || IsCairnsOwn(opened)) return;
  if (real_store_.empty()) real_store_ = fs::canonical(store_, error);
  const fs::path real = fs::canonical(opened, error);
  // What is gone already was the job's own scratch.
  if (error || IsBelow(real, real_store_)) return;
  // The path is recorded as it was opened, so that it later shows if a link on it has been pointed
  // elsewhere. But a path through ".." or the store may soon lead nowhere, so then the real one is
  // used.
  const bool lasts = std::ranges::find(opened, "..") == opened.end() && !IsBelow(opened, store_) &&
                     !IsBelow(opened, real_store_);
  const fs::path path = lasts ? opened.lexically_normal() : real;
  if (const v1::InputCheck* input = InputWith(path, real)) {
    if (record.use == FileUse::kCode && !input->digest().empty()) inputs_run_.insert(input);
    return;
  }
  // Python reads it at each start, but an environment counts by its content, wherever it is.
  if (job_.has_own_environment() && real.filename() == "pyvenv.cfg") return;
  if (IsHidden(real, record.use) || IsCairnsOwn(real) || memory_.IsInstalled(real.parent_path()))
    return;
  const absl::StatusOr<Listing> file = Listing::Of(real);
  if (!file.ok() || file->is_folder()) return;
  const struct stat& status = file->entries()[0].status;
  // An image may have a file of its own at this path, and its digest covers that.
  if (job_.own_environment().type() == kImageType && record.device != 0 &&
      record.device != status.st_dev) {
    return;
  }
  if (status.st_uid == 0 && geteuid() != 0) return;  // The administrators have installed it.
  if (record.use == FileUse::kSettings && ++settings_files_ > hooks::kMostSettingsFiles) return;
  const absl::StatusOr<std::string> digest = file->Digest(&memory_);
  if (!digest.ok()) return;
  struct stat afterwards{};
  const bool is_same = stat(real.c_str(), &afterwards) == 0 && IsAsRecorded(afterwards, record);
  files_[{ToValidUtf8(path.native()), is_same ? *digest : ""}] = real;
}

void SourceRecorder::Fill(v1::Report& report) const {
  std::map<std::pair<std::string, std::string>, bool> sorted;
  for (const auto& [file, real] : files_) {
    if (!written_.contains(real) && access(real.c_str(), F_OK) == 0) sorted[file] = false;
  }
  for (const v1::InputCheck* input : inputs_run_) {
    if (!sorted.empty()) sorted[{input->path(), input->digest()}] = true;
  }
  software_.Fill(report);
  report.clear_sources();
  for (const auto& [file, is_input] : sorted) {
    v1::SourceFile& source = *report.add_sources();
    source.set_path(file.first);
    source.set_digest(file.second);
    source.set_is_input(is_input);
  }
}

}  // namespace cairn::worker
