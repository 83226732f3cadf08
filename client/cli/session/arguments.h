// The command line, once it is parsed. main.cc says which verb takes which of these.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace cairn::cli {

struct Arguments {
  std::string verb;
  bool json = false;
  // The one thing that a verb is about: a file, a job, an output, a kind or a worker.
  std::string subject;
  std::string other;  // The second job of diff.
  std::vector<std::string> targets;
  std::vector<std::string> overrides;

  std::string output;  // A file to write instead of printing.

  bool quiet = false;
  bool watch = false;
  bool all = false;
  bool summary = false;
  bool values = false;
  std::vector<std::string> states;
  bool unfinished = false;
  bool alone = false;
  bool apply = false;
  bool rebuild = false;
  bool check_gpus = false;
  std::string patience = "20s";
  std::string since;

  struct {
    bool follow = false;
    uint32_t tail = 0;
    uint32_t attempt = 0;
    std::optional<uint32_t> rank;
  } log;

  struct {
    std::vector<std::string> curves;
    std::string tensorboard;
    bool svg = false;
    bool log_scale = false;
    uint32_t width = 0;
    uint32_t height = 0;
  } plot;

  struct {
    std::vector<std::string> values, maximize;
    std::string format;
    std::optional<uint32_t> decimals;
  } table;

  struct {
    bool shell = false;
    bool fresh = false;
    std::string code;
  } debug;

  // Empty means the default.
  struct {
    std::string listen, advertise, tls_certificate, tls_key, tls_trust, lease, metrics, health, ui;
    std::string stall;
    std::string slurm;      // For how long to serve from Slurm jobs, or "stop".
    std::string slurm_job;  // What such a job is told by whoever submitted it.
    bool scale = false;
  } server;

  struct {
    uint32_t cpus = 0;
    std::optional<std::string> gpus;
    bool share_gpus = false;
    std::string gpu_idle;
    std::string scratch, scratch_limit;
    std::vector<std::string> labels;
    std::string name, memory, address, grace, file_wait, idle, time_left;
  } worker;

  struct {
    std::string interval = "10s";
    bool dry_run = false;
  } scale;

  struct {
    std::string group;
    bool everyone = false;
    bool stop = false;
  } share;
};

}  // namespace cairn::cli
