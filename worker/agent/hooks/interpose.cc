// The functions of the C library that libcairn_hooks.so stands in for. It is preloaded last, so
// each goes on to the kernel or to glibc's other name for the function. Looking up the next
// definition instead would allocate, and some allocators open files while they start.
#include <alloca.h>
#include <dirent.h>
#include <dlfcn.h>
#include <link.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "worker/agent/hooks/copies.h"
#include "worker/agent/hooks/handover.h"
#include "worker/agent/hooks/pipes.h"
#include "worker/agent/hooks/protocol.h"
#include "worker/agent/hooks/python.h"
#include "worker/agent/hooks/steps.h"
#include "worker/agent/hooks/system.h"
#include "worker/agent/hooks/trace.h"

// Only another C library needs it, and the present version of it would lock older glibcs out.
#pragma weak dlsym
#ifdef __x86_64__
asm(".symver dlsym, dlsym@GLIBC_2.2.5");
#endif

namespace cairn::hooks {

// Null with another C library than glibc.
[[gnu::weak]] FILE* GlibcFopen(const char*, const char*) asm("_IO_fopen");
[[gnu::weak]] ssize_t GlibcWrite(int, const void*, size_t) asm("__write");
[[gnu::weak]] pid_t GlibcWaitpid(pid_t, int*, int) asm("__waitpid");

namespace {

// Only glibc passes the program's arguments to a library's constructor.
[[gnu::constructor]] void Start(int /*argc*/, char** argv) {
  if (GlibcFopen == nullptr) argv = nullptr;
  StartTrace(argv);
  StartPython(argv);
  StartCopies();
  StartHandovers();
  StartPipes(argv);
  AwaitSentinel();
}

[[gnu::destructor]] void Finish() { FinishTrace(); }

void BeforeWriting(int folder, const char* path) {
  AwaitHandovers(folder, path);
  NoteOpenedForWriting(path);
  NoteWritten(folder, path);
}

void AfterOpeningToRead(int folder, const char* path, int descriptor) {
  NoteOpened(folder, path, descriptor);
  SwitchToCopy(descriptor);
}

int OpenWatched(int folder, const char* path, int flags, mode_t mode) {
  if ((flags & O_ACCMODE) != O_RDONLY) {
    BeforeWriting(folder, path);
    return OpenAt(folder, path, flags, mode);
  }
  if (IsOutdatedBytecode(folder, path)) {
    errno = ENOENT;
    return -1;
  }
  const int descriptor = OpenAt(folder, path, flags, mode);
  AfterOpeningToRead(folder, path, descriptor);
  return descriptor;
}

mode_t ModeAmong(va_list arguments, int flags) {
  const bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  return creates ? va_arg(arguments, mode_t) : 0;
}

// The path by which this library was loaded.
const char* OwnPath() {
  const char* path = "";
  const auto find = [](dl_phdr_info* library, size_t, void* found) {
    const uintptr_t offset = reinterpret_cast<uintptr_t>(&OwnPath) - library->dlpi_addr;
    for (int i = 0; i < library->dlpi_phnum; ++i) {
      const ElfW(Phdr) & segment = library->dlpi_phdr[i];
      if (segment.p_type != PT_LOAD || offset - segment.p_vaddr >= segment.p_memsz) continue;
      *static_cast<const char**>(found) = library->dlpi_name;
      return 1;
    }
    return 0;
  };
  dl_iterate_phdr(find, static_cast<void*>(&path));
  return path;
}

const char* own_path = "";

// Once, since it takes a lock that a forked child could find taken for good.
[[gnu::constructor]] void FindOwnPath() { own_path = OwnPath(); }

}  // namespace

#pragma GCC visibility push(default)

// Each has a name of its own here, and the C library's for the linker. That spares it the macros
// and attributes of the C library's headers.
int Open(const char* path, int flags, ...) asm("open");
int Open(const char* path, int flags, ...) {
  va_list arguments;
  va_start(arguments, flags);
  const mode_t mode = ModeAmong(arguments, flags);
  va_end(arguments);
  return OpenWatched(AT_FDCWD, path, flags, mode);
}
[[gnu::alias("open")]] int Open64(const char*, int, ...) asm("open64");

int OpenIn(int folder, const char* path, int flags, ...) asm("openat");
int OpenIn(int folder, const char* path, int flags, ...) {
  va_list arguments;
  va_start(arguments, flags);
  const mode_t mode = ModeAmong(arguments, flags);
  va_end(arguments);
  return OpenWatched(folder, path, flags, mode);
}
[[gnu::alias("openat")]] int OpenIn64(int, const char*, int, ...) asm("openat64");

// What _FORTIFY_SOURCE makes of a call without a mode.
int OpenFortified(const char* path, int flags) asm("__open_2");
int OpenFortified(const char* path, int flags) { return OpenWatched(AT_FDCWD, path, flags, 0); }
[[gnu::alias("__open_2")]] int OpenFortified64(const char*, int) asm("__open64_2");

int OpenInFortified(int folder, const char* path, int flags) asm("__openat_2");
int OpenInFortified(int folder, const char* path, int flags) {
  return OpenWatched(folder, path, flags, 0);
}
[[gnu::alias("__openat_2")]] int OpenInFortified64(int, const char*, int) asm("__openat64_2");

int Create(const char* path, mode_t mode) asm("creat");
int Create(const char* path, mode_t mode) {
  return OpenWatched(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, mode);
}
[[gnu::alias("creat")]] int Create64(const char*, mode_t) asm("creat64");

FILE* OpenStream(const char* path, const char* mode) asm("fopen");
FILE* OpenStream(const char* path, const char* mode) {
  const bool writes = std::strpbrk(mode, "wa+") != nullptr;
  if (writes) BeforeWriting(AT_FDCWD, path);
  auto* const next = GlibcFopen != nullptr
                         ? GlibcFopen
                         : reinterpret_cast<decltype(&GlibcFopen)>(dlsym(RTLD_NEXT, "fopen"));
  FILE* const stream = next(path, mode);
  if (stream != nullptr && !writes) AfterOpeningToRead(AT_FDCWD, path, fileno(stream));
  return stream;
}
[[gnu::alias("fopen")]] FILE* OpenStream64(const char*, const char*) asm("fopen64");

DIR* OpenFolder(const char* path) asm("opendir");
DIR* OpenFolder(const char* path) {
  const int descriptor = OpenAt(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return nullptr;
  NoteListing(path);
  DIR* const listing = fdopendir(descriptor);
  if (listing == nullptr) {
    const KeepErrno keep;
    Close(descriptor);
  }
  return listing;
}

int StatOpenFile(int descriptor, struct stat* status) asm("fstat");
int StatOpenFile(int descriptor, struct stat* status) {
  const auto result = static_cast<int>(syscall(SYS_fstat, descriptor, status));
  if (result == 0) ShowOriginal(descriptor, *status);
  return result;
}
[[gnu::alias("fstat")]] int StatOpenFile64(int, struct stat*) asm("fstat64");

// What programs call that were built for a glibc before 2.33.
int StatOpenFileVersioned(int version, int descriptor, struct stat* status) asm("__fxstat");
int StatOpenFileVersioned(int /*version*/, int descriptor, struct stat* status) {
  return StatOpenFile(descriptor, status);
}
[[gnu::alias("__fxstat")]] int StatOpenFileVersioned64(int, int, struct stat*) asm("__fxstat64");

int RenameWithFlags(int from_folder, const char* from, int folder, const char* path,
                    unsigned flags) asm("renameat2");
int RenameWithFlags(int from_folder, const char* from, int folder, const char* path,
                    unsigned flags) {
  AwaitHandovers(from_folder, from);
  BeforeWriting(folder, path);
  return static_cast<int>(flags == 0
                              ? syscall(SYS_renameat, from_folder, from, folder, path)
                              : syscall(SYS_renameat2, from_folder, from, folder, path, flags));
}

int RenameIn(int from_folder, const char* from, int folder, const char* path) asm("renameat");
int RenameIn(int from_folder, const char* from, int folder, const char* path) {
  return RenameWithFlags(from_folder, from, folder, path, 0);
}

int Rename(const char* from, const char* path) asm("rename");
int Rename(const char* from, const char* path) {
  return RenameWithFlags(AT_FDCWD, from, AT_FDCWD, path, 0);
}

int UnlinkIn(int folder, const char* path, int flags) asm("unlinkat");
int UnlinkIn(int folder, const char* path, int flags) {
  AwaitHandovers(folder, path);
  return static_cast<int>(syscall(SYS_unlinkat, folder, path, flags));
}

int Unlink(const char* path) asm("unlink");
int Unlink(const char* path) { return UnlinkIn(AT_FDCWD, path, 0); }

int CloseDescriptor(int descriptor) asm("close");
int CloseDescriptor(int descriptor) {
  NoteClosing(descriptor);
  return Close(descriptor);
}

int Duplicate(int descriptor, int copy) asm("dup2");
int Duplicate(int descriptor, int copy) {
  AwaitRedirectedHandovers();
  NoteDuplicated(descriptor);
  if (copy == STDOUT_FILENO) NoteStandardOutput(descriptor);
  if (descriptor == copy) return fcntl(descriptor, F_GETFD) < 0 ? -1 : copy;
  return static_cast<int>(syscall(SYS_dup3, descriptor, copy, 0));
}

ssize_t Write(int descriptor, const void* bytes, size_t size) asm("write");
ssize_t Write(int descriptor, const void* bytes, size_t size) {
  const ssize_t written = GlibcWrite != nullptr ? GlibcWrite(descriptor, bytes, size)
                                                : syscall(SYS_write, descriptor, bytes, size);
  if (written < 0 && errno == EPIPE && descriptor == STDOUT_FILENO) NoteBrokenOutput();
  if (written > 0) AwaitHandoverIn({static_cast<const char*>(bytes), static_cast<size_t>(written)});
  return written;
}

pid_t AwaitProcess(pid_t process, int* status, int options) asm("waitpid");
pid_t AwaitProcess(pid_t process, int* status, int options) {
  const auto ended =
      GlibcWaitpid != nullptr
          ? GlibcWaitpid(process, status, options)
          : static_cast<pid_t>(syscall(SYS_wait4, process, status, options, nullptr));
  if (ended > 0 && status != nullptr) ForgiveBrokenPipe(ended, *status);
  return ended;
}

// Neither `LD_PRELOAD=libtcmalloc.so python train.py` nor Python's `subprocess.run(..., env={...})`
// must drop this library.
int Execute(const char* path, char* const* argv, char* const* environment) asm("execve");
int Execute(const char* path, char* const* argv, char* const* environment) {
  NoteProgram(path);
  NoteStageProgram(path);
  size_t count = 0;
  while (environment != nullptr && environment[count] != nullptr) ++count;
  auto* const variables = static_cast<const char**>(alloca((count + 3) * sizeof(char*)));
  Path preloads;
  Path trace;
  (trace += kTraceVariable) += "=";
  bool has_trace = false;
  size_t preloads_at = count;
  for (size_t i = 0; i < count; ++i) {
    const std::string_view variable = variables[i] = environment[i];
    if (variable.starts_with("LD_PRELOAD=")) preloads_at = i;
    has_trace = has_trace || variable.starts_with(trace.view());
  }
  const bool has_preloads = preloads_at < count;
  preloads += has_preloads ? variables[preloads_at] : "LD_PRELOAD=";
  // An LD_PRELOAD that was emptied on purpose stays so.
  const bool is_emptied = has_preloads && preloads.view().ends_with('=');
  if (!is_emptied && preloads.view().find(own_path) == std::string_view::npos) {
    (preloads += has_preloads ? ":" : "") += own_path;
    if (!preloads.view().empty())
      variables[has_preloads ? preloads_at : count++] = preloads.c_str();
  }
  if (!has_trace && *TraceFile() != '\0') variables[count++] = (trace += TraceFile()).c_str();
  variables[count] = nullptr;
  return static_cast<int>(syscall(SYS_execve, path, argv, variables));
}

// A program that was built with the address sanitizer refuses to start after a preloaded library.
const char* SanitizerOptions() asm("__asan_default_options");
const char* SanitizerOptions() { return "verify_asan_link_order=0"; }

#pragma GCC visibility pop

}  // namespace cairn::hooks
