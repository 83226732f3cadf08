// Compiles a described op into a shared library with the interface of op_interface.h.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ops/maker/blas.h"
#include "ops/maker/description.h"
#include "storage/files/file.h"

namespace cairn::maker {

// $CAIRN_OP_CACHE, or cairn/ops in the user's cache folder.
fs::path DefaultCacheFolder();

// nvcc on PATH or under $CUDA_HOME, or "" if there is none.
std::string FindNvcc();

struct BuildOptions {
  fs::path cache = DefaultCacheFolder();
  bool cuda = false;
  std::string compiler;  // By default $CXX, then the one that built cairn, then c++.
  std::vector<std::string> compile_flags;
  std::vector<std::string> link_flags;
  BlasSearch blas;
};

struct Built {
  fs::path library;
  std::string log;  // The command and the compiler's output; empty if the cache had the library.
};

// The cache is keyed on the sources, the compiler's version and the flags. Any number of threads
// and processes may call this at once: one builds and the others wait for it.
absl::StatusOr<Built> Build(const Description& description, const BuildOptions& options);

}  // namespace cairn::maker
