#include "ops/maker/build.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdlib>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/environment.h"
#include "base/status.h"
#include "hwy/targets.h"
#include "ops/maker/embedded.h"
#include "ops/maker/source.h"
#include "storage/files/digest.h"
#include "storage/files/process.h"

namespace cairn::maker {
namespace {

using Command = std::vector<std::string>;

constexpr const char* kArchive = "builtin_ops.a";
// Stands for the build folder in a command, because the folder's name is that command's digest.
constexpr const char* kFolder = "{folder}/";
constexpr const char* kUnfinished = "unfinished.so";

void Append(Command& command, const Command& more) {
  command.insert(command.end(), more.begin(), more.end());
}

// Returns what the command printed, which is also the message if it fails.
absl::StatusOr<std::string> Run(const Command& command) {
  CAIRN_ASSIGN_OR_RETURN(const MemoryFile log, MemoryFile::Create());
  const pid_t child =
      Spawn(command, {{log.descriptor(), STDOUT_FILENO}, {log.descriptor(), STDERR_FILENO}});
  if (child < 0)
    return WithContext(FileError(errno, "run", command[0]), "set CXX to a C++ compiler");
  const int status = AwaitChild(child);
  CAIRN_ASSIGN_OR_RETURN(std::string output, log.Read());
  if (status != 0)
    return Invalid(output.empty() ? command[0] + " failed without a message" : output);
  return output;
}

// $CXX may have several words, as in "ccache g++".
Command HostCompiler(const BuildOptions& options) {
  if (!options.compiler.empty()) return {options.compiler};
  const std::string named = EnvironmentVariable("CXX");
  Command words = absl::StrSplit(named, ' ', absl::SkipEmpty());
  if (!words.empty()) return words;
  if (access(CAIRN_BUILD_COMPILER, X_OK) != 0) return {"c++"};
  // This compiler needs a newer C++ runtime than a user's Python has loaded.
  return {CAIRN_BUILD_COMPILER, "-static-libstdc++", "-Xlinker", "--exclude-libs=libstdc++.a"};
}

Command LinkedFrom(const fs::path& folder) {
  return {"-Xlinker", "-rpath", "-Xlinker", folder, "-L" + folder.string()};
}

// The Highway library that this process has loaded. The build, an installation and the wheel each
// have it in another place, and the wheel under another name.
fs::path HighwayLibrary() {
  Dl_info loaded{};
  dladdr(reinterpret_cast<const void*>(&hwy::SupportedTargets), &loaded);
  return fs::absolute(loaded.dli_fname).lexically_normal();
}

struct Recipe {
  std::map<std::string, std::string> files;
  Command command;
  std::string versions;
};

absl::StatusOr<Recipe> Plan(const Description& description, const BuildOptions& options) {
  Recipe recipe{.files = GenerateSources(description), .command = HostCompiler(options)};
  Command& command = recipe.command;
  Command version = command;
  version.emplace_back("--version");
  CAIRN_ASSIGN_OR_RETURN(recipe.versions, Run(version));
  const bool builtin = description.Mentions("cairn_run_builtin");
  const bool products = description.Mentions("Ndarray_sgemm") || description.Mentions("affine_raw");
  Command libraries;
  if (options.cuda) {
    if (builtin)
      return Invalid(
          "built-in ops are compiled for the CPU only; on a GPU use their functions in cairn.ops");
    const std::string nvcc = FindNvcc();
    if (nvcc.empty()) return Invalid("there is no nvcc; put it on PATH or set CUDA_HOME");
    CAIRN_ASSIGN_OR_RETURN(const std::string nvcc_version, Run({nvcc, "--version"}));
    recipe.versions += nvcc_version;
    const Command host = std::move(command);
    const auto flags =
        std::ranges::find_if(host.begin() + 1, host.end(),
                             [](const std::string& word) { return word.starts_with('-'); });
    command = {nvcc, "-ccbin", flags[-1], "-x", "cu", "-Xcompiler", "-fPIC", "-arch=all-major"};
    for (auto flag = flags; flag != host.end(); ++flag) Append(command, {"-Xcompiler", *flag});
    if (products) libraries = LinkedFrom(fs::canonical(nvcc).parent_path().parent_path() / "lib64");
    if (products) libraries.emplace_back("-lcublas");
  } else {
    if (description.fields()["cpu_support"] == false)
      return Invalid("its cpu_support is false, so it needs CUDA");
    // Without the last two flags, ops that are loaded together would share functions of one name.
    Append(command, {"-fPIC", "-Wl,--no-undefined", "-Wl,-Bsymbolic", "-fno-gnu-unique"});
    if (recipe.versions.find("clang") != std::string::npos) command.pop_back();
    if (products || options.blas.named) {
      CAIRN_ASSIGN_OR_RETURN(const Blas blas, FindBlas(options.blas));
      if (!blas.library.empty()) {
        libraries = LinkedFrom(fs::path(blas.library).parent_path());
        Append(libraries, {"-DCAIRN_OP_BLAS", blas.library});
        if (blas.is_numpys) libraries.emplace_back("-DCAIRN_OP_NUMPY_BLAS");
      }
    }
  }
  if (products) command.emplace_back("-DCAIRN_OP_PRODUCTS");
  if (builtin) {
    recipe.files[kArchive] = OpMakerFile("libcairn_builtin_ops.a");
    const fs::path highway = HighwayLibrary();
    Append(libraries, LinkedFrom(highway.parent_path()));
    Append(libraries,
           {absl::StrCat(kFolder, kArchive), "-Wl,--exclude-libs,ALL", highway, "-fopenmp"});
  }
  Append(command, {"-std=c++17", "-O2", "-shared"});
  Append(command, options.compile_flags);
  Append(command, {absl::StrCat(kFolder, kMainSource), "-o", absl::StrCat(kFolder, kUnfinished)});
  Append(command, libraries);
  Append(command, options.link_flags);
  return recipe;
}

std::string KeyOf(const Recipe& recipe) {
  std::string digests = DigestOf(recipe.versions);
  for (const std::string& word : recipe.command) digests += DigestOf(word);
  for (const auto& [name, contents] : recipe.files) digests += DigestOf(name) + DigestOf(contents);
  return DigestOf(digests).substr(0, 24);
}

// The kernel releases the lock when its holder ends, however it ends.
absl::StatusOr<Descriptor> Lock(const fs::path& folder, int flags) {
  const fs::path path = folder.string() + ".lock";
  CAIRN_ASSIGN_OR_RETURN(Descriptor lock, OpenFile(path, O_RDWR | O_CREAT));
  while (flock(lock.get(), LOCK_EX | flags) != 0) {
    if (errno != EINTR) return FileError(errno, "lock", path);
  }
  return lock;
}

// Removes the other builds of the same op that nobody has asked for in 60 days.
void RemoveUnused(const fs::path& siblings) {
  const auto oldest_kept = fs::file_time_type::clock::now() - std::chrono::days(60);
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(siblings, error)) {
    if (!fs::exists(entry.path() / kMainSource, error)) continue;
    const absl::StatusOr<Descriptor> lock = Lock(entry.path(), LOCK_NB);
    if (lock.ok() && fs::last_write_time(entry.path(), error) < oldest_kept)
      RemoveAll(entry.path()).IgnoreError();
  }
}

absl::StatusOr<Built> BuildOnce(const Description& description, const BuildOptions& options) {
  CAIRN_ASSIGN_OR_RETURN(Recipe recipe, Plan(description, options));
  const fs::path folder = fs::absolute(options.cache) / description.name() / KeyOf(recipe);
  Built built{.library = folder / (description.name() + ".so")};
  CAIRN_RETURN_IF_ERROR(MakeFolders(folder.parent_path()));
  CAIRN_ASSIGN_OR_RETURN(const Descriptor lock, Lock(folder, 0));
  std::error_code ignored;
  if (fs::exists(built.library, ignored)) {
    fs::last_write_time(folder, fs::file_time_type::clock::now(), ignored);
    return built;
  }

  CAIRN_RETURN_IF_ERROR(MakeFolders(folder));
  for (const auto& [name, contents] : recipe.files)
    CAIRN_RETURN_IF_ERROR(WriteFile(folder / name, contents));
  const std::string prefix = folder.string() + "/";
  for (std::string& word : recipe.command) {
    if (word.starts_with(kFolder)) word.replace(0, std::string_view(kFolder).size(), prefix);
  }
  const absl::StatusOr<std::string> output = Run(recipe.command);
  if (!output.ok())
    return Invalid("\n", absl::StrReplaceAll(output.status().message(), {{prefix, ""}}));
  built.log = absl::StrCat(absl::StrJoin(recipe.command, " "), "\n", *output);
  CAIRN_ASSIGN_OR_RETURN(const std::string library, ReadFile(folder / kUnfinished));
  CAIRN_RETURN_IF_ERROR(WriteFileAtomically(built.library, library, 0777));
  for (const char* name : {kUnfinished, kArchive}) CAIRN_RETURN_IF_ERROR(RemoveAll(folder / name));
  RemoveUnused(folder.parent_path());
  return built;
}

}  // namespace

fs::path DefaultCacheFolder() {
  if (std::string own = EnvironmentVariable("CAIRN_OP_CACHE"); !own.empty()) return own;
  const fs::path shared = EnvironmentVariable("XDG_CACHE_HOME");
  return (shared.empty() ? fs::path(EnvironmentVariable("HOME")) / ".cache" : shared) / "cairn" /
         "ops";
}

std::string FindNvcc() {
  const std::string home = EnvironmentVariable("CUDA_HOME");
  const std::string folders = (home.empty() ? "" : home + "/bin:") + EnvironmentVariable("PATH");
  for (const std::string_view folder : absl::StrSplit(folders, ':', absl::SkipEmpty())) {
    if (const fs::path nvcc = fs::path(folder) / "nvcc"; access(nvcc.c_str(), X_OK) == 0)
      return nvcc;
  }
  return "";
}

absl::StatusOr<Built> Build(const Description& description, const BuildOptions& options) {
  absl::StatusOr<Built> built = BuildOnce(description, options);
  CAIRN_RETURN_IF_ERROR(WithContext(built.status(), "cannot compile " + description.name()));
  return built;
}

}  // namespace cairn::maker
