// What an experiment reads from files. These are held, which means that nothing in cairn deletes
// them. The database cannot tell what they are: it has only one set of paths for a job that several
// experiments share, and none for `code`. So each experiment has a file inputs/EXPERIMENT.json.
#pragma once

#include <set>
#include <string>

namespace cairn::server {

struct HeldInputs {
  std::set<std::string> paths;
  // The parts of the workspace that the paths led to when the experiment was submitted, written as
  // in PathTracer::Found. They are kept too, since a link under results/ may lead elsewhere later.
  std::set<std::string> attempts;
  std::set<std::string> results;

  void Add(const HeldInputs& other) {
    paths.insert(other.paths.begin(), other.paths.end());
    attempts.insert(other.attempts.begin(), other.attempts.end());
    results.insert(other.results.begin(), other.results.end());
  }
  bool operator==(const HeldInputs&) const = default;
};

}  // namespace cairn::server
