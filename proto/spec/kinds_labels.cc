// Kinds that make labels.
#include "proto/spec/kinds.h"

namespace cairn::spec {
namespace {}  // namespace

std::vector<Kind> LabelKinds() { return {}; }

}  // namespace cairn::spec
