// What a worker and one of its supervisors say over their socket. Both come from one build.
#pragma once

#include <csignal>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace cairn::supervisor {

// The descriptor at which a supervisor finds its end of the socket.
inline constexpr int kSocket = 3;

// This signal has a supervisor end its job as kKilledForMemory. Its value is a process of that job,
// so that it
// cannot strike the next one.
inline int OutOfMemorySignal() { return SIGRTMIN; }

struct Process {
  std::string folder;
  std::string log;
  std::string events;
  std::vector<std::string> argv;
  std::vector<std::string> environment;  // NAME=VALUE, on top of the supervisor's own.
  std::vector<std::string> outputs;      // Paths that nothing may still be writing when it ends.
};

struct Order {
  enum class Type : int32_t { kRun, kStop };

  // A limit of 0 means none.
  struct Header {
    Type type = Type::kRun;
    int64_t grace_ms = 0;  // Between SIGTERM and SIGKILL, when it is stopped or out of time.
    int64_t time_ms = 0;
    int64_t silence_ms = 0;  // Of the first process.
    int64_t memory_bytes = 0;
    bool inherits_environment = true;  // If not, the processes get their own variables only.
  } header;
  std::vector<Process> processes;
};

// Sent once nothing of the job is left.
struct Result {
  enum class Reason : int32_t {
    kExited,
    kNotStarted,
    kStopped,
    kOutOfTime,
    kOutOfMemory,
    kKilledForMemory,  // Not its own limit, but its machine's or its allocation's, was reached.
    kSilent,
    kLeftWriting,   // It succeeded, but what it left running would not finish an output.
    kWriterFailed,  // The same, but that failed.
  };

  Reason reason = Reason::kExited;
  uint32_t process = 0;     // The first that failed.
  int32_t wait_status = 0;  // Its status from waitpid.
  int32_t error = 0;        // With kNotStarted, an errno value.
  uint32_t output = 0;      // With the last two reasons: which of the first process's.
  int32_t got_sigterm = 0;  // Whether the supervisor itself has, during this job or before it.
  double seconds = 0;
  double cpu_seconds = 0;
  int64_t peak_memory_bytes = 0;
};

// Each fails only when the other side has gone.
bool Send(int socket, const Order& order);
bool Send(int socket, const Result& result);
std::optional<Order> ReceiveOrder(int socket);
std::optional<Result> ReceiveResult(int socket);

}  // namespace cairn::supervisor
