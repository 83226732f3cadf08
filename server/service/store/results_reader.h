// Quick questions about one experiment's folder under results/, and about its jobs' folders in the
// store.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "server/service/store/store.h"

namespace cairn::server {

// A large experiment asks about each of its jobs, so the paths start from folders that stay open.
// Any number of threads may call at once.
class ResultsReader {
 public:
  ResultsReader(const Store& store, const std::string& experiment);

  // Whether the job of this name has a folder under results/, or has this entry in it.
  bool Has(const std::string& name, std::string_view entry = ".") const;
  bool HasLogOf(const core::JobId& id, uint32_t attempt) const;
  // Whether that folder is whole, and links to the results of the job with this id.
  bool Shows(const std::string& name, const core::JobId& id) const;

 private:
  Descriptor folder_;
  Descriptor store_;
};

}  // namespace cairn::server
