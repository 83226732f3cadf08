// While no server is up, the other verbs start one in their own process. Python cannot, so its
// client starts the verb embed as a child for that. People do not use it, and the help does not
// list it.
//
// It prints {"format", "address", "token"}, with an empty address if another server is up, and
// serves until its input ends. Any input instead asks it to finish the jobs that it has for others;
// if there are some, it prints a line first.
#include <poll.h>
#include <unistd.h>

#include <atomic>

#include "base/status.h"
#include "client/cli/console/json.h"
#include "client/cli/console/signals.h"
#include "client/cli/console/terminal.h"
#include "client/cli/session/flags.h"
#include "client/cli/session/session.h"
#include "client/cli/verbs/verbs.h"

namespace cairn::cli {
namespace {

bool AwaitInput(const std::atomic<bool>& signalled) {
  constexpr int kLookAgainMs = 100;
  for (pollfd input = {STDIN_FILENO, POLLIN}; !signalled;) {
    if (char byte = 0; poll(&input, 1, kLookAgainMs) > 0) return read(input.fd, &byte, 1) == 1;
  }
  return false;
}

}  // namespace

absl::Status Embed(const Arguments& arguments) {
  CAIRN_ASSIGN_OR_RETURN(const worker::Options options, WorkerOptions(arguments));
  Session session(arguments.subject == "run" ? Session::Use::kRun : Session::Use::kLook, options);
  std::atomic<bool> signalled = false;
  const SignalWatch signals([&] {
    session.Interrupt();
    signalled = true;
  });
  CAIRN_ASSIGN_OR_RETURN(const Endpoint endpoint, session.Lend());
  PrintLine(R"({"format": 1, "address": )", JsonString(endpoint.address), R"(, "token": )",
            JsonString(endpoint.token), "}");
  if (Flush().ok() && session.owns_server() && AwaitInput(signalled) &&
      session.DrainIfBusy().value_or(0) > 0) {
    PrintLine("finishing");
    Flush().IgnoreError();
    session.AwaitWorker();
  }
  session.Close();
  return absl::OkStatus();
}

}  // namespace cairn::cli
