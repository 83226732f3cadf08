// Kinds that make and judge language models.
#include "proto/spec/kinds.h"

namespace cairn::spec {
namespace {}  // namespace

std::vector<Kind> TextKinds() { return {}; }

}  // namespace cairn::spec
