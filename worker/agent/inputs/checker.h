// Makes sure that a job gets the bytes that its id stands for.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "cairn/v1/worker.pb.h"
#include "storage/files/file.h"
#include "storage/files/installed.h"
#include "worker/agent/inputs/sighting.h"

namespace cairn::worker {

// What an attempt's inputs, the outputs that it uses and its environment looked like at its first
// check. Later checks compare with that.
struct Sightings {
  std::map<const void*, Sighting> files;  // By the address of its entry in the assignment.
  std::optional<Installed> environment;
};

// Any thread may use it.
class InputChecker {
 public:
  explicit InputChecker(fs::path store) : store_(std::move(store)) {}

  // The ending that the attempt must have, if anything is amiss. A network file system may show a
  // file late, so while one is missing, `wait_more` is called. That pauses, or returns false to
  // give up.
  std::optional<v1::Ending> Check(const v1::Assignment& assignment, Sightings& sightings,
                                  absl::FunctionRef<bool()> wait_more);

 private:
  absl::Status CheckInput(const v1::InputCheck& input, const Listing& listing);

  const fs::path store_;
  std::mutex mutex_;
  // The last stamp and digest of each input, so that a touched corpus is read once and not for
  // every job. Guarded by mutex_.
  std::map<std::pair<std::string, bool>, std::pair<std::string, std::string>> seen_;
};

}  // namespace cairn::worker
