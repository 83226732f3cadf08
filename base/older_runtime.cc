// Functions that code from a new g++ calls, and that an older C++ runtime lacks. `import torch`
// loads the machine's runtime, so a library that Python loads has this file among its sources.
#include <string>

#if _GLIBCXX_RELEASE >= 13
// The headers have its code, but leave it to the runtime.
template void std::string::_M_replace_cold(char*, size_t, const char*, size_t, size_t);

// <iostream> names this function only to ask for a runtime that sets up std::cout by itself. In a
// process with an older one, PyTorch has done that.
extern "C" void IostreamsMarker() __asm__("_ZSt21ios_base_library_initv");
void IostreamsMarker() {}
#endif
