#include "client/cli/console/signals.h"

#include <semaphore.h>

#include <atomic>
#include <csignal>
#include <utility>

namespace cairn::cli {
namespace {

sem_t arrivals;
std::atomic<bool> closing;

// Handlers, unlike a mask or SIG_IGN, are not passed on to the jobs.
void Handle(int number, void (*handler)(int)) {
  struct sigaction action{};
  sigaction(number, nullptr, &action);
  if (number == SIGHUP && action.sa_handler == SIG_IGN) return;
  action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(number, &action, nullptr);
}

}  // namespace

SignalWatch::SignalWatch(std::function<void()> on_signal) {
  sem_init(&arrivals, 0, 0);
  closing = false;
  for (const int number : {SIGINT, SIGTERM, SIGHUP})
    Handle(number, [](int) { sem_post(&arrivals); });
  Handle(SIGPIPE, [](int) {});
  thread_ = std::thread([on_signal = std::move(on_signal)] {
    while (!closing) {
      if (sem_wait(&arrivals) == 0 && !closing) on_signal();
    }
  });
}

SignalWatch::~SignalWatch() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) Handle(number, SIG_DFL);
  closing = true;
  sem_post(&arrivals);
  thread_.join();
}

}  // namespace cairn::cli
