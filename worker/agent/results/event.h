// The meaning of one line that a job has appended to $CAIRN_EVENTS.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "cairn/v1/state.pb.h"
#include "proto/spec/event_lines.h"

namespace cairn::worker {

struct ProgressEvent {
  v1::Progress progress;
  std::optional<v1::Usage> usage;
};

// The job hands over a file or folder that others may use at once.
struct PublishEvent {
  std::string output;
  std::string path;
};

// The job hands over the state from which a later attempt is to go on.
struct ResumeEvent {
  std::string path;
  bool move = false;  // The job no longer needs it, so it is not copied.
};

struct ValueEvent {
  std::string output;
  std::optional<std::string> json;  // Unset if the line lacks the value.
};

// An `error` event that ends the job at once.
struct FatalErrorEvent {
  std::string message;
};

struct SkippedLine {
  std::string problem;
  // It is not JSON, or lacks a field, or has one of the wrong type. So it may have been meant as
  // any event.
  bool is_malformed = false;
};

// std::monostate stands for a line that calls for nothing: a blank one, or an error that is not
// fatal.
using Event = std::variant<std::monostate, ProgressEvent, spec::Metric, PublishEvent, ResumeEvent,
                           ValueEvent, FatalErrorEvent, SkippedLine>;

Event ParseEvent(std::string_view line);

// The message of an `error` event, fatal or not. Unset for any other line.
std::optional<std::string> ErrorMessageIn(std::string_view line);

}  // namespace cairn::worker
