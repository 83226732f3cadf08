// embed, through which the Python client has the server that the other verbs have in their own
// process. It is not for people, and not in the help.
//
// It prints {"format", "address", "token"}, with an empty address if another server is up, and
// serves until its input ends. Any input instead asks it to finish the jobs that it has for others;
// if there are some, it prints a line first.
#include <poll.h>
#include <unistd.h>

#include <atomic>

#include "base/status.h"
#include "client/cli/flags.h"
#include "client/cli/json.h"
#include "client/cli/session.h"
#include "client/cli/signals.h"
#include "client/cli/terminal.h"
#include "client/cli/verbs.h"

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
