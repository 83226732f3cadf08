// A worker and its connection as the scheduler sees them, following worker.proto.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "server/core/events.h"

namespace cairn::sim {

// The source of all random choices in a run, so that one seed repeats it.
class Chance {
 public:
  explicit Chance(uint64_t seed) : engine_(seed) {}

  uint32_t Below(size_t bound) { return engine_() % bound; }
  bool OneIn(uint32_t count) { return Below(count) == 0; }
  template <typename List>
  auto& Pick(List& list) {
    return list[Below(list.size())];
  }

 private:
  std::mt19937_64 engine_;
};

struct Hello {
  core::WorkerOffer offer;
  std::vector<core::AttemptKey> held;
};
struct Heartbeat {};
struct GpuNews {
  std::string id;
  std::string unavailable;
};
struct Staged {
  std::set<uint64_t> fingerprints;
};
using Request = std::variant<Hello, core::Report, Heartbeat, GpuNews, Staged>;

struct Assignment {
  core::AttemptKey key;
  uint32_t node;
  core::Settings needs;
  std::vector<std::string> gpus;
  bool ahead;
  std::vector<uint64_t> staged;  // The fingerprints of what it reads from the local disk.
  int64_t memory_bytes;          // What it really takes, whatever it asks for.
};

struct Response {
  std::vector<core::AttemptKey> stop;
  std::vector<core::AttemptKey> acknowledged;
  std::vector<Assignment> assignments;
};

// Messages arrive in order while the connection lasts, as with TCP. What is under way when it
// breaks is lost, and each side learns of the break in its own time.
struct Connection {
  std::deque<Request> requests;
  std::deque<Response> responses;
  bool broken = false;
  core::WorkerId known_as = 0;  // To the server; 0 before its hello, and after it was dropped.
};

// The outputs of every job: it publishes kPart while it runs, and makes kWhole when it ends.
inline constexpr char kPart[] = "parts.1";
inline constexpr char kWhole[] = "out";

// What a machine keeps when its worker is replaced.
struct Machine {
  std::deque<uint64_t> staged;  // The oldest copy first.
  std::set<std::string> broken_gpus;
};

class SimulatedWorker {
 public:
  // An attempt that the worker has, until the server has acknowledged its end.
  struct Held {
    Assignment job;
    enum class Phase { kQueued, kRunning, kEnded } phase = Phase::kQueued;
    bool stop = false;
    bool published = false;
    std::deque<core::Report> reports;
    bool sent = false;  // The first of `reports` is sent, and awaits its acknowledgement.
  };

  SimulatedWorker(core::WorkerOffer offer, Machine& machine)
      : offer_(std::move(offer)), machine_(machine) {}

  const core::WorkerOffer& offer() const { return offer_; }
  const std::vector<Held>& held() const { return held_; }

  // Sends the hello that opens a connection, with the attempts that the worker holds.
  void Greet(Connection& connection);
  void Obey(const Response& response);
  // Sends its news and each attempt's next report, or else a heartbeat.
  void Speak(Connection& connection);

  // Somebody outside cairn takes the card, or gives it back.
  void SetUnavailable(size_t gpu, bool is_unavailable);

  // Moves one of its attempts on, and returns it if its process has just started.
  std::optional<Assignment> Work(Chance& chance, bool faults);

 private:
  Held* Find(const core::AttemptKey& key);
  bool HasRoom(const Assignment& job) const;
  bool FindsAGpuTaken(const Assignment& job) const;
  bool StageNext(const Assignment& job);
  bool IsKilledForMemory(const Held& held) const;
  void Advance(Held& held, Chance& chance, bool faults);
  static core::Report& End(Held& held, core::Outcome outcome);

  core::WorkerOffer offer_;
  Machine& machine_;
  std::vector<Held> held_;
  bool has_news_ = false;  // Of its cards or its disk.
};

}  // namespace cairn::sim
