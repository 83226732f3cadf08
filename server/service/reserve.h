// Room on the database's disk that is set aside for the day it is full, since making room takes a
// commit or two. It is in several files, because a quota may also limit their number.
#pragma once

#include <string_view>

#include "proto/workspace/workspace.h"

namespace cairn::server {

// Of the message with which an attempt ended. The worker and FileError give this remedy for a full
// disk or quota, and for nothing else.
inline bool BlamesAFullDisk(std::string_view message) {
  return message.find("free some space") != std::string_view::npos;
}

// Sets aside what is missing, as far as there is room.
void FillReserve(const Workspace& workspace);

// Frees a part, but never the last, as a job that is still writing would take whatever is freed.
void SpendSomeReserve(const Workspace& workspace);

void SpendReserve(const Workspace& workspace);

}  // namespace cairn::server
