// What an attempt ran in: its environment, and the Pythons and packages that the hooks saw.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "cairn/v1/worker.pb.h"
#include "storage/files/installed.h"

namespace cairn::worker {

// Where the packages of each folder came from, so that a sweep asks once. For any thread.
class OriginMemory {
 public:
  using Origins = std::map<std::string, std::string, std::less<>>;  // OriginOf, by entry.

  std::shared_ptr<const Origins> Of(const fs::path& folder);

 private:
  std::mutex mutex_;
  // With the time of the folder's last change.
  std::map<fs::path, std::pair<int64_t, std::shared_ptr<const Origins>>> known_;
};

class SoftwareRecorder {
 public:
  // `installed` is what the job's environment held at its start, unless that is an image or none.
  SoftwareRecorder(const v1::Assignment& job, const std::optional<Installed>& installed,
                   OriginMemory& origins)
      : job_(job), installed_(installed), origins_(origins) {}

  // The fields of a TraceRecord of the use kPython.
  void Take(std::string_view fields);

  // Adds all that is known so far to `report`, if there is anything.
  void Fill(v1::Report& report) const;

 private:
  struct Python {
    std::string interpreter;
    Packages packages;
  };

  const v1::Assignment& job_;
  const std::optional<Installed>& installed_;
  OriginMemory& origins_;
  // By the interpreter's folder and version, since python and python3 are one.
  std::map<std::pair<std::string, std::string>, Python> pythons_;
  Packages conda_packages_;
};

}  // namespace cairn::worker
