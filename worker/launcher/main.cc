// The program cairn-torch. It links no LibTorch, so that it can say what is wrong with one.
#include <dlfcn.h>

#include <cstdio>

#include "storage/files/file.h"

int main(int argc, char** argv) {
  const auto path = cairn::ProgramFolder().parent_path() / "lib/cairn/libcairn_trainer.so";
  void* trainer = dlopen(path.c_str(), RTLD_LAZY | RTLD_GLOBAL);
  void* entry = trainer == nullptr ? nullptr : dlsym(trainer, "cairn_trainer_main");
  if (entry == nullptr) {
    std::fprintf(stderr, "error: %s\n", dlerror());
    return 1;
  }
  return reinterpret_cast<int (*)(int, char**)>(entry)(argc, argv);
}
