// The addresses at which the nodes of a gang reach each other. A machine's own name will not do for
// that: Debian's /etc/hosts makes it mean 127.0.1.1, and other machines may not know it at all.
#pragma once

#include <string>

#include "proto/workspace/workspace.h"

namespace cairn::worker {

// The numeric address at which the other nodes reach this one. `dials_loopback` says whether this
// worker reaches its server through loopback.
std::string FindOwnAddress(const Workspace& workspace, bool dials_loopback);

// Gloo tells its peers the address of this machine's name. Where they could not use that, this is
// the interface that leads to `master_address`, and otherwise it is empty.
std::string InterfaceForGloo(const std::string& master_address);

}  // namespace cairn::worker
