#include "worker/agent/environment/binds.h"

#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <set>

#include "base/status.h"
#include "storage/files/pytorch.h"
#include "storage/formats/corpora/input_listing.h"
#include "worker/agent/common/hooks_library.h"

namespace cairn::worker {
namespace {

// Each bind is a mount, and a corpus may have thousands of folders. Beyond this many, their parents
// are bound instead.
constexpr size_t kMostBinds = 64;
constexpr int kMostLinksInARow = 40;

// 0 for the root.
int64_t DepthOf(const fs::path& path) { return std::distance(path.begin(), path.end()) - 1; }

bool StartsInSystemFolder(const fs::path& path) {
  static const auto& tops = *new std::set<fs::path>{"bin",  "dev", "etc",  "lib", "lib64", "opt",
                                                    "proc", "run", "sbin", "sys", "usr",   "var"};
  return DepthOf(path) > 0 && tops.contains(*std::next(path.begin()));
}

// Whether the image may have its own software in this folder, which a bind would hide.
bool MayBeTheImages(const fs::path& folder) {
  return DepthOf(folder) == 0 || (StartsInSystemFolder(folder) && DepthOf(folder) <= 3);
}

class BindSet {
 public:
  // A folder, or a file together with what lies beside it, as a script may import that.
  void Add(const fs::path& path) {
    const fs::path real = Follow(path, 0);
    std::error_code ignored;
    const fs::file_status status = fs::status(real, ignored);
    if (fs::is_regular_file(status)) AddWithFolder(real);
    if (fs::is_directory(status) && DepthOf(real) > 0) paths_.insert(real);
  }

  void AddAlone(const fs::path& path) { paths_.insert(Follow(path, 0)); }

  // What the links below `listing`'s top lead to.
  void AddLinked(const Listing& listing) {
    for (const Listing::Entry& entry : listing.entries()) {
      if (entry.through_link) Add(entry.path);
    }
  }

  std::vector<fs::path> Reduced() && {
    std::vector<fs::path> outermost = Outermost();
    int64_t depth = 0;
    for (const fs::path& path : outermost) depth = std::max(depth, DepthOf(path));
    for (; outermost.size() > kMostBinds && depth > 1; --depth) {
      for (const fs::path& path : outermost) {
        if (DepthOf(path) == depth && (depth > 2 || !StartsInSystemFolder(path)))
          paths_.insert(path.parent_path());
      }
      outermost = Outermost();
    }
    return outermost;
  }

 private:
  // Gives the path without links. The links on the way must be there too.
  fs::path Follow(const fs::path& path, int links) {
    if (!path.has_relative_path()) return path;
    auto folder = real_folders_.find(path.parent_path());
    if (folder == real_folders_.end())
      folder = real_folders_.emplace(path.parent_path(), Follow(path.parent_path(), links)).first;
    const fs::path name = path.filename();
    if (name.empty() || name == ".") return folder->second;
    if (name == "..") return folder->second.parent_path();
    fs::path here = folder->second / name;
    std::error_code is_no_link;
    const fs::path target = fs::read_symlink(here, is_no_link);
    if (is_no_link || links == kMostLinksInARow || access(here.c_str(), F_OK) != 0) return here;
    // Every image has a /bin and a /lib.
    if (DepthOf(here) > 1 || !StartsInSystemFolder(here)) AddWithFolder(here);
    return Follow(folder->second / target, links + 1);
  }

  void AddWithFolder(const fs::path& path) {
    paths_.insert(MayBeTheImages(path.parent_path()) ? path : path.parent_path());
  }

  // Paths are ordered by their parts, so what lies inside one comes right after it.
  std::vector<fs::path> Outermost() const {
    std::vector<fs::path> kept;
    for (const fs::path& path : paths_) {
      if (kept.empty() || std::ranges::mismatch(kept.back(), path).in1 != kept.back().end())
        kept.push_back(path);
    }
    return kept;
  }

  std::set<fs::path> paths_;
  std::map<fs::path, fs::path> real_folders_;
};

// cairn's other programs find their libraries where this one has found Abseil.
std::set<fs::path> FoldersOfOwnLibraries() {
  std::set<fs::path> folders;
  const auto add = [](dl_phdr_info* library, size_t, void* found) {
    const fs::path path = library->dlpi_name;
    if (path.filename().native().starts_with("libabsl"))
      static_cast<std::set<fs::path>*>(found)->insert(path.parent_path());
    return 0;
  };
  dl_iterate_phdr(add, &folders);
  return folders;
}

// Each program finds the rest of the installation from where it really is.
void AddInstallation(const fs::path& prefix, BindSet& binds) {
  binds.Add(prefix / "bin/cairn-task");
  binds.Add(prefix / "bin/cairn-torch");  // The other may pass a job on to it.
  binds.Add(prefix / "lib/cairn");
  binds.Add(prefix / "python");
  if (const absl::StatusOr<Listing> package = Listing::Of(prefix / "python"); package.ok())
    binds.AddLinked(*package);
}

void AddBuiltInProgram(const std::string& name, BindSet& binds) {
  const fs::path program = ProgramFolder() / name;
  binds.Add(program);
  std::error_code ignored;
  AddInstallation(fs::weakly_canonical(program, ignored).parent_path().parent_path(), binds);
  for (const fs::path& folder : FoldersOfOwnLibraries()) binds.Add(folder);
  if (const absl::StatusOr<LinkedPyTorch> torch = LinkedPyTorch::Read(); torch.ok()) {
    binds.Add(torch->folder);
    for (const fs::path& folder : torch->library_folders) binds.Add(folder);
  }
}

absl::Status AddInput(const v1::InputCheck& input, BindSet& binds) {
  binds.Add(input.path());
  if (input.manifest()) {
    CAIRN_ASSIGN_OR_RETURN(const std::vector<fs::path> listed, formats::ListedFiles(input.path()));
    for (const fs::path& file : listed) binds.Add(file);
  }
  // An input without a digest has a declared id, which users give to what is too large to look
  // through.
  if (input.digest().empty()) return absl::OkStatus();
  CAIRN_ASSIGN_OR_RETURN(const Listing listing, Listing::Of(input.path()));
  binds.AddLinked(listing);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<fs::path>> BindsFor(const fs::path& store, const v1::Assignment& job,
                                               const std::vector<fs::path>& folders) {
  BindSet binds;
  binds.Add(store.parent_path());
  binds.Add(store);
  binds.Add(store / job.code_path());
  binds.Add(HooksFolder());
  if (!job.program().empty()) AddBuiltInProgram(job.program(), binds);
  for (const fs::path& folder : folders) {
    if (folder.is_absolute()) binds.Add(folder);
  }
  for (const v1::InputCheck& input : job.inputs()) {
    if (input.path() != job.own_environment().path()) CAIRN_RETURN_IF_ERROR(AddInput(input, binds));
  }
  for (const v1::Output& output : job.consumed()) {
    CAIRN_ASSIGN_OR_RETURN(const Listing listing, Listing::Of(store / output.path()));
    binds.AddLinked(listing);
  }
  for (const std::string& path : job.own_environment().binds()) {
    if (access(path.c_str(), F_OK) != 0)
      return WithContext(FileError(errno, "find", path), "binds");
    binds.AddAlone(path);
  }
  return std::move(binds).Reduced();
}

}  // namespace cairn::worker
