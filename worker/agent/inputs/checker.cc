#include "worker/agent/inputs/checker.h"

#include <unistd.h>

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "storage/formats/corpora/input_listing.h"
#include "worker/agent/common/ending.h"
#include "worker/agent/environment/check.h"

namespace cairn::worker {
namespace {

// Opening a folder makes an NFS client ask again what is in it.
void Refresh(const fs::path& path) {
  std::error_code ignored;
  const fs::directory_iterator listing(path.parent_path(), ignored);
}

v1::Ending Unreadable(const absl::Status& status) {
  if (!absl::IsUnavailable(status)) return MakeEnding(v1::OUTCOME_LAUNCH_FAILED, status.message());
  v1::Ending ending = MakeEnding(v1::OUTCOME_RETURNED, "");
  ending.set_back_off(true);
  return ending;
}

// Gives kAborted, with a file's path as its message, if that has been touched since the first
// check.
absl::Status CheckUntouched(const void* subject, const Listing& listing, bool is_output,
                            Sightings& sightings) {
  const auto [first, is_new] = sightings.files.try_emplace(subject, listing, is_output);
  const std::optional<fs::path> touched =
      is_new ? std::nullopt : first->second.FindTouched(listing);
  return touched ? absl::AbortedError(touched->native()) : absl::OkStatus();
}

absl::Status CheckConsumed(const fs::path& path, const v1::Output& output, Sightings& sightings) {
  CAIRN_ASSIGN_OR_RETURN(const Listing listing, Listing::Of(path));
  if (listing.OutputStamp() != output.stamp()) {
    CAIRN_RETURN_IF_ERROR(CheckOutput(path, output.digest(), output.stamp()));
  }
  return CheckUntouched(&output, listing, /*is_output=*/true, sightings);
}

v1::Ending Touched(const absl::Status& status) {
  return MakeEnding(
      v1::OUTCOME_INPUT_CHANGED,
      absl::StrCat(status.message(), " was changed while the job ran. It is as it was ",
                   "now, but the job may have read it in between; run it again"));
}

}  // namespace

absl::Status InputChecker::CheckInput(const v1::InputCheck& input, const Listing& listing) {
  const std::string stamp = listing.InputStamp();
  if (!stamp.empty() && stamp == input.stamp()) return absl::OkStatus();
  const std::pair key(input.path(), input.manifest());
  std::string digest;
  {
    const std::lock_guard lock(mutex_);
    if (const auto seen = seen_.find(key); seen != seen_.end() && seen->second.first == stamp) {
      digest = seen->second.second;
    }
  }
  if (digest.empty()) {
    CAIRN_ASSIGN_OR_RETURN(digest, listing.Digest());
    const std::lock_guard lock(mutex_);
    if (!stamp.empty()) seen_[key] = {stamp, digest};
  }
  return digest == input.digest() ? absl::OkStatus() : absl::DataLossError("");
}

std::optional<v1::Ending> InputChecker::Check(const v1::Assignment& assignment,
                                              Sightings& sightings,
                                              absl::FunctionRef<bool()> wait_more) {
  for (const v1::InputCheck& input : assignment.inputs()) {
    bool may_be_late = false;
    absl::Status status;
    const auto is_amiss = [&] { return absl::IsNotFound(status) || absl::IsDataLoss(status); };
    const auto check = [&]() -> absl::Status {
      may_be_late = true;
      if (input.digest().empty()) {
        return access(input.path().c_str(), R_OK) == 0 ? absl::OkStatus()
                                                       : FileError(errno, "read", input.path());
      }
      CAIRN_ASSIGN_OR_RETURN(const Listing listing,
                             formats::ListInput(input.path(), input.manifest()));
      may_be_late = listing.is_folder() && !input.manifest();  // It may still lack some files.
      CAIRN_RETURN_IF_ERROR(CheckInput(input, listing));
      return CheckUntouched(&input, listing, /*is_output=*/false, sightings);
    };
    while (status = check(), is_amiss() && may_be_late && wait_more()) {
      Refresh(input.path());
    }
    if (status.ok()) continue;
    if (absl::IsAborted(status)) return Touched(status);
    if (!is_amiss() && !absl::IsInvalidArgument(status)) return Unreadable(status);
    const bool is_image = input.path() == assignment.own_environment().path();
    return MakeEnding(
        v1::OUTCOME_INPUT_CHANGED,
        absl::StrCat(is_image ? "the image " : "the input ", input.path(),
                     " has changed since it was submitted",
                     status.message().empty() ? "" : absl::StrCat(" (", status.message(), ")"),
                     "; put it back, or submit again"));
  }
  for (const v1::Output& output : assignment.consumed()) {
    const fs::path path = store_ / output.path();
    absl::Status status;
    while (status = CheckConsumed(path, output, sightings),
           (absl::IsNotFound(status) || (absl::IsDataLoss(status) && output.is_folder())) &&
               wait_more()) {
      Refresh(path);
    }
    if (status.ok()) continue;
    if (absl::IsAborted(status)) return Touched(status);
    if (!absl::IsNotFound(status) && !absl::IsDataLoss(status)) return Unreadable(status);
    v1::Ending ending = MakeEnding(v1::OUTCOME_OUTPUT_LOST, status.message());
    ending.set_lost_path(output.path());
    ending.set_lost_is_altered(absl::IsDataLoss(status));
    return ending;
  }
  if (!assignment.has_own_environment()) return std::nullopt;
  return CheckEnvironment(assignment.own_environment(), sightings.environment);
}

}  // namespace cairn::worker
