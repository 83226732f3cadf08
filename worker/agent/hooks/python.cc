#include "worker/agent/hooks/python.h"

#include <dirent.h>
#include <sys/auxv.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "worker/agent/hooks/protocol.h"
#include "worker/agent/hooks/system.h"
#include "worker/agent/hooks/trace.h"

namespace cairn::hooks {

// Null unless the program is a Python, which exports this for its compiled modules.
[[gnu::weak]] const char* PythonVersion() asm("Py_GetVersion");

namespace {

// Made absolute at the start, as the process may change its folder. Zeros until then.
std::array<char, PATH_MAX> interpreter;
std::atomic<bool> has_introduced_itself = false;
// Hashes of the folders that have been reported. A Python that lists more such folders than this is
// searching a disk.
std::array<std::atomic<uint64_t>, 32> listed_folders;

bool IsNewFolder(std::string_view folder) {
  uint64_t fingerprint = 1;
  for (const char c : folder) fingerprint = fingerprint * 1'099'511'628'211 + c;
  for (std::atomic<uint64_t>& slot : listed_folders) {
    uint64_t held = 0;
    if (slot.compare_exchange_strong(held, fingerprint)) return true;
    if (held == fingerprint) return false;
  }
  return false;
}

bool IsInPythonPath(std::string_view folder) {
  const char* paths = std::getenv("PYTHONPATH");
  return paths != nullptr && std::string_view(paths).find(folder) != std::string_view::npos;
}

// Fields are gathered in a Path, and a record goes out whenever that is full.
class PackageRecords {
 public:
  explicit PackageRecords(std::string_view folder) {
    const std::string_view version = PythonVersion();
    Add(interpreter.data());
    Add(UpTo(version, version.find(' ')));
    Add(folder);
    heading_size_ = fields_.view().size();
  }

  void AddName(std::string_view name) {
    if (fields_.view().size() + name.size() + 1 >= PATH_MAX) Send();
    Add(name);
  }

  void Send() {
    if (!fields_.view().empty()) AppendPython(fields_.view());
    fields_.Truncate(heading_size_);
  }

 private:
  void Add(std::string_view field) { (fields_ += field) += std::string_view("\0", 1); }

  Path fields_;
  size_t heading_size_ = 0;
};

void NotePackagesIn(const Path& folder, std::initializer_list<std::string_view> endings) {
  const int descriptor = OpenAt(AT_FDCWD, folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  DIR* const listing = fdopendir(descriptor);
  if (listing == nullptr) {
    Close(descriptor);
    return;
  }
  PackageRecords records(folder.view());
  while (const dirent* entry = readdir(listing)) {
    const std::string_view name = entry->d_name;
    if (std::ranges::any_of(endings, [&](std::string_view end) { return name.ends_with(end); }))
      records.AddName(name);
  }
  records.Send();
  closedir(listing);
}

}  // namespace

void StartPython(char** argv) {
  if (PythonVersion == nullptr || *TraceFile() == '\0') return;
  const KeepErrno keep;
  // For a script that starts with #!, the kernel names the interpreter only in the arguments.
  const bool is_named = argv != nullptr && argv[0] != nullptr &&
                        std::string_view(argv[0]).find('/') != std::string_view::npos;
  const Path path(AT_FDCWD, is_named ? argv[0]
                                     // NOLINTNEXTLINE(*-no-int-to-ptr)
                                     : reinterpret_cast<const char*>(getauxval(AT_EXECFN)));
  std::ranges::copy(path.view(), interpreter.begin());
}

void NoteListing(const char* folder) {
  if (PythonVersion == nullptr || interpreter[0] == '\0') return;
  const KeepErrno keep;
  if (!has_introduced_itself.exchange(true)) PackageRecords("").Send();
  const std::string_view name = LastName(folder);
  const bool is_site = name == "site-packages" || name == "dist-packages";
  if (*folder != '/' || !(is_site || IsInPythonPath(folder)) || !IsNewFolder(folder)) return;
  Path path(AT_FDCWD, folder);
  NotePackagesIn(path, {".dist-info", ".egg-info", ".egg-link", ".egg"});
  if (is_site) NotePackagesIn(path += "/../../../conda-meta", {".json"});
}

}  // namespace cairn::hooks
