#include "server/service/store/results_reader.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "absl/strings/str_cat.h"

namespace cairn::server {

ResultsReader::ResultsReader(const Store& store, const std::string& experiment)
    : folder_(open(store.ResultsOf(experiment).c_str(), O_PATH | O_CLOEXEC)),
      store_(open(store.location().c_str(), O_PATH | O_CLOEXEC)) {}

bool ResultsReader::Has(const std::string& name, std::string_view entry) const {
  return folder_.get() >= 0 &&
         faccessat(folder_.get(), absl::StrCat(Store::ResultFolderName(name), "/", entry).c_str(),
                   F_OK, 0) == 0;
}

bool ResultsReader::HasLogOf(const core::JobId& id, uint32_t attempt) const {
  struct stat file{};
  return fstatat(store_.get(), AttemptPaths(id.ToHex(), attempt).log().c_str(), &file, 0) == 0;
}

bool ResultsReader::Shows(const std::string& name, const core::JobId& id) const {
  const std::string link = absl::StrCat(Store::ResultFolderName(name), "/", kProvenanceName);
  std::array<char, 256> target{};
  const ssize_t length = readlinkat(folder_.get(), link.c_str(), target.data(), target.size());
  const std::string hex = id.ToHex();
  const std::string stored = absl::StrCat(hex.substr(0, 2), "/", hex, "/", kProvenanceName);
  if (length <= 0 || !std::string_view(target.data(), length).ends_with(stored)) return false;
  // The file is not synced, so a power cut can leave it empty.
  struct stat file{};
  return fstatat(store_.get(), stored.c_str(), &file, 0) == 0 && file.st_size > 0;
}

}  // namespace cairn::server
