// Which of the user's own files an attempt has run, and what they held (docs/writing/ids.md).
#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>

#include "cairn/v1/worker.pb.h"
#include "storage/files/content.h"
#include "worker/agent/environment/record.h"
#include "worker/agent/hooks/protocol.h"

namespace cairn::worker {

// What a worker's attempts have learnt of files, so that a sweep reads each once. For any thread.
class SourceMemory : public Listing::Cache {
 public:
  std::optional<std::string> Find(const Listing::Entry& file) override;
  void Remember(const Listing::Entry& file, const std::string& digest) override;

  // Whether a folder, whose path has no symbolic links, belongs to installed software or to a
  // cache.
  bool IsInstalled(const fs::path& folder);

  OriginMemory& origins() { return origins_; }

 private:
  OriginMemory origins_;
  std::mutex mutex_;
  std::map<std::string, std::pair<std::string, std::string>> digests_;  // With their metadata.
  std::map<fs::path, bool> installed_;
};

// Reads the trace that the hooks write for one attempt.
class SourceRecorder {
 public:
  SourceRecorder(fs::path trace, const fs::path& store, const v1::Assignment& job,
                 const std::optional<Installed>& installed, SourceMemory& memory)
      : trace_(std::move(trace)),
        store_(store),
        job_(job),
        memory_(memory),
        software_(job, installed, memory.origins()) {}
  ~SourceRecorder();

  // Takes in what the job's processes have noted since the last call. The sooner that is, the more
  // likely a file still is what ran.
  void Read();

  // Adds all the files so far to `report`, and the software that the job ran in.
  void Fill(v1::Report& report) const;

 private:
  void Take(const hooks::TraceRecord& record, const fs::path& opened);
  const v1::InputCheck* InputWith(const fs::path& opened, const fs::path& real);

  const fs::path trace_;
  const fs::path& store_;
  const v1::Assignment& job_;
  SourceMemory& memory_;
  SoftwareRecorder software_;
  int64_t offset_ = 0;
  fs::path real_store_;
  std::map<fs::path, const v1::InputCheck*> inputs_;  // By their paths, with and without links.
  std::set<std::pair<fs::path, int64_t>> seen_;       // With the time of their last change.
  int settings_files_ = 0;
  std::map<std::pair<std::string, std::string>, fs::path> files_;  // Path and digest, to real path.
  std::set<fs::path> written_;
  std::set<const v1::InputCheck*> inputs_run_;
};

}  // namespace cairn::worker
