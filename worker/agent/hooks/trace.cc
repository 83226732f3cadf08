#include "worker/agent/hooks/trace.h"

#include <link.h>
#include <sys/auxv.h>
#include <sys/uio.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <ctime>
#include <optional>

#include "worker/agent/hooks/protocol.h"
#include "worker/agent/hooks/system.h"

namespace cairn::hooks {
namespace {

using Use = TraceRecord::Use;

// A file of settings that is larger than this is taken for data.
constexpr int64_t kLargestSettings = 1 << 20;

Setting trace_file;
bool is_shell = false;
bool is_git = false;  // It reads all of a project only to say what has changed.
int64_t started_ns = 0;
std::atomic<int> settings_files = 0;
// Fingerprints of what was written lately, so that a file that is read in a loop is noted once.
std::array<std::atomic<uint64_t>, 256> noted;

// The file that a shell opened last, until it shows what for.
struct {
  int descriptor;
  bool is_waiting;
} opened_by_shell;

// `words` has a space at each end and between any two.
bool IsOneOf(std::string_view word, std::string_view words) {
  for (size_t at = 0; !word.empty() && (at = words.find(word, at + 1)) != words.npos;) {
    if (words[at - 1] == ' ' && From(words, at + word.size()).starts_with(' ')) return true;
  }
  return false;
}

bool IsOnPythonPath(std::string_view path) {
  const char* paths = std::getenv("PYTHONPATH");
  return paths != nullptr && std::string_view(paths).find(LastName(path)) != std::string_view::npos;
}

std::optional<Use> UseByName(std::string_view path) {
  const std::string_view name = LastName(path);
  const size_t dot = name.rfind('.');
  const std::string_view ending = dot == name.npos ? "" : From(name, dot + 1);
  if (IsOneOf(ending,
              " py pyc pyx ipynb sh bash zsh pl pm R r rb js mjs jl m awk sed jar so"
              " c cc cpp cxx cu h hh hpp cuh mk ") ||
      name == "Makefile" || (IsOneOf(ending, " zip egg whl pyz ") && IsOnPythonPath(path))) {
    return Use::kCode;
  }
  if (IsOneOf(ending, " yaml yml json jsonnet toml ini cfg conf config gin "))
    return Use::kSettings;
  return std::nullopt;
}

bool IsOfTheSystem(std::string_view path) {
  if (!path.starts_with('/')) return false;
  const std::string_view top = UpTo(From(path, 1), From(path, 1).find('/'));
  return (IsOneOf(top, " usr bin sbin lib lib64 etc proc sys ") && !path.starts_with("/usr/src/") &&
          !path.starts_with("/usr/local/src/")) ||
         path.starts_with("/dev/fd/") || path.starts_with("/dev/std") ||
         path.find("/site-packages/") != path.npos || path.find("/dist-packages/") != path.npos;
}

void WriteRecord(TraceRecord record, std::string_view text) {
  record.path_size = static_cast<uint32_t>(text.size());
  const int file =
      OpenAt(AT_FDCWD, trace_file.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
  const std::array<iovec, 2> parts = {
      {{&record, sizeof record}, {const_cast<char*>(text.data()), text.size()}}};
  if (file < 0) return;
  [[maybe_unused]] const ssize_t ignored = writev(file, parts.data(), parts.size());
  Close(file);
}

void Append(Use use, const Path& path, const struct stat& status) {
  const TraceRecord record = {.use = use,
                              .size = status.st_size,
                              .modified_ns = Nanoseconds(status.st_mtim),
                              .inode = status.st_ino,
                              .device = status.st_dev};
  uint64_t fingerprint = record.modified_ns + static_cast<uint64_t>(use) + 1;
  for (const char c : path.view()) fingerprint = fingerprint * 1'099'511'628'211 + c;
  if (noted[fingerprint % noted.size()].exchange(fingerprint) == fingerprint) return;
  if (use == Use::kSettings && ++settings_files > 2 * kMostSettingsFiles) return;
  WriteRecord(record, path.view());
}

bool IsWanted(const char* path) {
  return trace_file.is_set() && path != nullptr && *path != '\0' && !IsOfTheSystem(path);
}

// Of an open file if there is a `descriptor`, since its name may already be another's.
void Note(Use use, const Path& path, int descriptor = -1) {
  struct stat status{};
  if (!IsWanted(path.c_str()) ||
      !(descriptor < 0 ? Stat(AT_FDCWD, path.c_str(), status) : Stat(descriptor, "", status)) ||
      !S_ISREG(status.st_mode) || (use == Use::kSettings && status.st_size > kLargestSettings)) {
    return;
  }
  Append(use, path, status);
}

// FOLDER/__pycache__/NAME.TAG.pyc is made of FOLDER/NAME.py, and so is PREFIX/FOLDER/NAME.TAG.pyc.
Path SourceOf(std::string_view bytecode) {
  const std::string_view name = LastName(bytecode);
  std::string_view folder = UpTo(bytecode, bytecode.size() - name.size());
  const char* prefix = std::getenv("PYTHONPYCACHEPREFIX");
  Path source;
  if (constexpr std::string_view kCache = "__pycache__/"; folder.ends_with(kCache)) {
    folder.remove_suffix(kCache.size());
  } else if (prefix != nullptr && *prefix != '\0' && folder.starts_with(prefix)) {
    folder.remove_prefix(std::string_view(prefix).size());
    source += folder.starts_with('/') ? "" : "/";
  } else {
    return source += bytecode;
  }
  return ((source += folder) += UpTo(name, name.find('.'))) += ".py";
}

// A script need not have an ending, and is not always opened by a process that we are part of.
void NoteScripts(char** argv) {
  const std::string_view program = LastName(argv[0]);
  is_shell = IsOneOf(program, " sh dash bash zsh ksh ");
  is_git = program == "git";
  bool awaits_script = is_shell || program.starts_with("python") ||
                       IsOneOf(program, " perl ruby node lua julia Rscript ");
  const bool takes_file = IsOneOf(program, " awk gawk mawk sed make ");
  for (char** word = argv + 1; *word != nullptr; ++word) {
    if (**word == '-') continue;
    if (awaits_script || UseByName(*word) == Use::kCode ||
        (takes_file && std::string_view(word[-1]) == "-f")) {
      NoteProgram(*word);
    }
    awaits_script = false;
  }
}

void NoteLibraries() {
  const auto note = [](dl_phdr_info* library, size_t, void*) {
    struct stat status{};
    const char* path = library->dlpi_name;
    if (!IsWanted(path) || LastName(path) == kLibraryName || LastName(path).starts_with("linux-") ||
        !Stat(AT_FDCWD, path, status)) {
      return 0;
    }
    // One that was rebuilt meanwhile may not be the one that was loaded.
    if (Nanoseconds(status.st_ctim) > started_ns && Nanoseconds(status.st_mtim) > started_ns) {
      status = {};
    }
    Append(Use::kCode, Path(AT_FDCWD, path), status);
    return 0;
  };
  dl_iterate_phdr(note, nullptr);
}

}  // namespace

void StartTrace(char** argv) {
  trace_file.Read(kTraceVariable);
  if (!trace_file.is_set()) return;
  const KeepErrno keep;
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  started_ns = Nanoseconds(now);
  NoteProgram(reinterpret_cast<const char*>(getauxval(AT_EXECFN)));  // NOLINT(*-no-int-to-ptr)
  if (argv != nullptr && argv[0] != nullptr) NoteScripts(argv);
  NoteLibraries();
}

const char* TraceFile() { return trace_file.c_str(); }

void FinishTrace() {
  if (trace_file.is_set()) NoteLibraries();
}

void NoteProgram(const char* path) {
  if (!IsWanted(path)) return;
  const KeepErrno keep;
  Note(Use::kCode, Path(AT_FDCWD, path));
}

void NoteOpened(int folder, const char* path, int descriptor) {
  if (descriptor < 0 || is_git || !IsWanted(path)) return;
  const std::optional<Use> use = UseByName(path);
  if (!use && is_shell) opened_by_shell = {descriptor, true};
  if (!use) return;
  const KeepErrno keep;
  const Path whole(folder, path);
  if (whole.view().ends_with(".pyc")) return Note(*use, SourceOf(whole.view()));
  Note(*use, whole, descriptor);
}

void NoteWritten(int folder, const char* path) {
  // A file without an ending may be a program that the job builds, so it is noted too.
  if (!IsWanted(path) || (!UseByName(path) && LastName(path).find('.') != std::string_view::npos)) {
    return;
  }
  const KeepErrno keep;
  const Path whole(folder, path);
  // The job's own folder does not count anyway, and may get a million files.
  const std::string_view trace = trace_file.c_str();
  if (whole.view().starts_with("/dev/null") ||
      whole.view().starts_with(UpTo(trace, trace.rfind('/')))) {
    return;
  }
  if (IsWanted(whole.c_str())) Append(Use::kWritten, whole, {});
}

void AppendPython(std::string_view fields) { WriteRecord({.use = Use::kPython}, fields); }

void NoteDuplicated(int descriptor) {
  if (descriptor == opened_by_shell.descriptor) opened_by_shell.is_waiting = false;
}

void NoteClosing(int descriptor) {
  if (!opened_by_shell.is_waiting || descriptor != opened_by_shell.descriptor) return;
  opened_by_shell.is_waiting = false;
  const KeepErrno keep;
  const Path with_slash(descriptor, "");
  Path path;
  path += UpTo(with_slash.view(), with_slash.view().size() - 1);
  if (struct stat status{}; Stat(descriptor, "", status) && status.st_size <= kLargestSettings) {
    Note(Use::kCode, path, descriptor);
  }
}

bool IsOutdatedBytecode(int folder, const char* path) {
  if (!IsWanted(path) || !std::string_view(path).ends_with(".pyc")) return false;
  const KeepErrno keep;
  struct stat bytecode{};
  struct stat source{};
  return Stat(folder, path, bytecode) &&
         Stat(AT_FDCWD, SourceOf(Path(folder, path).view()).c_str(), source) &&
         Nanoseconds(source.st_mtim) > Nanoseconds(bytecode.st_mtim) &&
         source.st_mtim.tv_sec <= bytecode.st_mtim.tv_sec + 1;
}

}  // namespace cairn::hooks
