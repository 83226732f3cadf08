#include "ops/maker/blas.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>

#include "base/status.h"

namespace cairn::maker {
namespace {

// The file that provides sgemm_ to `library`: itself, or one that it depends on.
absl::StatusOr<Blas> Provider(const std::string& library) {
  // Never closed: a BLAS may have started threads by now.
  void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (handle == nullptr) return Invalid(dlerror());
  Dl_info info;
  void* plain = dlsym(handle, "sgemm_");
  void* sgemm = plain != nullptr ? plain : dlsym(handle, "scipy_sgemm_64_");
  if (sgemm == nullptr || dladdr(sgemm, &info) == 0) return Invalid(library, " has no sgemm_");
  return Blas{std::filesystem::absolute(info.dli_fname).lexically_normal(), plain == nullptr};
}

// MKL's interface layers have sgemm_ too, but cannot be linked alone; its libmkl_rt can.
void AddLoaded(std::vector<std::string>& libraries) {
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* found) {
        const std::string name = std::filesystem::path(info->dlpi_name).filename();
        for (const char* prefix : {"libopenblas", "libblas", "libblis", "libmkl_rt"}) {
          if (name.starts_with(prefix))
            static_cast<std::vector<std::string>*>(found)->emplace_back(info->dlpi_name);
        }
        return 0;
      },
      &libraries);
}

}  // namespace

absl::StatusOr<Blas> FindBlas(const BlasSearch& search) {
  if (search.named) {
    absl::StatusOr<Blas> provider = Provider(*search.named);
    CAIRN_RETURN_IF_ERROR(
        WithContext(provider.status(), "blas_lib must name a shared BLAS library"));
    return provider;
  }
  std::vector<std::string> libraries;
  if (search.loaded) AddLoaded(libraries);
  libraries.insert(libraries.end(), search.candidates.begin(), search.candidates.end());
  if (search.system) libraries.insert(libraries.end(), {"libopenblas.so.0", "libblas.so.3"});
  for (const std::string& library : libraries) {
    if (absl::StatusOr<Blas> provider = Provider(library); provider.ok()) return provider;
  }
  return Blas();
}

}  // namespace cairn::maker
