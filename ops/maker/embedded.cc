#include "ops/maker/embedded.h"

// clang-format off
#define CAIRN_EMBED(function, file)                                                    \
  asm(".pushsection .rodata\n"                                                         \
      #function "_begin: .incbin \"" file "\"\n"                                       \
      #function "_end:\n"                                                              \
      ".popsection");                                                                  \
  extern "C" [[gnu::visibility("hidden")]] const char function##_begin[];              \
  extern "C" [[gnu::visibility("hidden")]] const char function##_end[];                \
  std::string_view cairn::maker::function() { return {function##_begin, function##_end}; }
// clang-format on

CAIRN_EMBED(InterfaceHeader, "op_interface.h")
CAIRN_EMBED(SupportHeader, "op_support.h")
CAIRN_EMBED(BuiltinDescriptions, "builtin_ops.yaml")
CAIRN_EMBED(BuiltinArchive, "libcairn_builtin_ops.a")
