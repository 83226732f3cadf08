// An ending says how an attempt ended. It is the last thing that a worker reports of one.
#pragma once

#include <string_view>

#include "base/text.h"
#include "cairn/v1/worker.pb.h"

namespace cairn::worker {

// The message may quote any bytes, but protobuf carries only valid UTF-8.
inline v1::Ending MakeEnding(v1::Outcome outcome, std::string_view message) {
  v1::Ending ending;
  ending.set_outcome(outcome);
  ending.set_message(ToValidUtf8(message));
  return ending;
}

}  // namespace cairn::worker
