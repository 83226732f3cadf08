#include "worker/toolkit/train/user_code/trust.h"

#include <nlohmann/json.hpp>

#include "base/environment.h"
#include "base/status.h"
#include "storage/files/digest.h"
#include "storage/files/file.h"

namespace cairn::train {
namespace {

// A mark is an empty file that is named after the code's digest. There is one in the store, since
// workers need not share a home folder, and one in the home folder, since that is all that a user's
// workspaces share.
std::vector<fs::path> TrustMarks(const nlohmann::json& live) {
  const std::string name = DigestOf(live.dump());
  const std::string home = EnvironmentVariable("HOME");
  fs::path cache = EnvironmentVariable("XDG_CACHE_HOME");
  if (cache.empty() && !home.empty()) cache = fs::path(home) / ".cache";
  std::vector<fs::path> marks;
  if (!cache.empty()) marks.push_back(cache / "cairn/trusted-code" / name);
  if (const fs::path store = EnvironmentVariable("CAIRN_STORE"); !store.empty())
    marks.push_back(store / "trusted-code" / name);
  return marks;
}

}  // namespace

void NoteAsTrusted(const nlohmann::json& live) {
  for (const fs::path& mark : TrustMarks(live)) {
    // A failure does no harm here: a job that finds no mark tells the user what to do.
    if (MakeFolders(mark.parent_path()).ok()) WriteFile(mark, "").IgnoreError();
  }
}

absl::Status CheckTrusted(const nlohmann::json& live) {
  for (const fs::path& mark : TrustMarks(live)) {
    if (std::error_code ignored; fs::exists(mark, ignored)) return absl::OkStatus();
  }
  return absl::PermissionDeniedError(
      "its module runs as Python code that the checkpoint holds, and no training of yours has run "
      "that code; if you trust where it came from, set `trust_code: true`");
}

}  // namespace cairn::train
