#include "server/service/submission/content_source.h"

#include <unistd.h>

#include <cerrno>

#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "storage/db/digest_cache.h"
#include "storage/files/installed.h"
#include "storage/formats/corpora/input_listing.h"

namespace cairn::server {
namespace {

constexpr int64_t kMostCodeBytes = int64_t{1} << 30;

std::string NearestFile(const fs::path& missing) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(missing.parent_path(), error), end;
       !error && entry != end && names.size() < 1000; entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  const std::string advice = Suggest(missing.filename().native(), names);
  return advice.starts_with("did you mean") ? ToValidUtf8(advice) : "create it or correct the path";
}

}  // namespace

absl::Status FileContentSource::CheckExists(const std::string& path) {
  if (!path.starts_with('/')) return Invalid("'", path, "' is not an absolute path");
  if (access(path.c_str(), R_OK) == 0) return absl::OkStatus();
  if (errno != ENOENT) return FileError(errno, "read", path);
  return absl::NotFoundError(absl::StrCat(path, " does not exist; ", NearestFile(path)));
}

// Two submissions at once do not wait for each other: the second finds the cache busy, and reads.
absl::StatusOr<std::string> FileContentSource::DigestCached(const Listing& listing) const {
  db::DigestCache cache(store_.DigestCacheFile());
  return listing.Digest(&cache);
}

absl::Status FileContentSource::Digest(spec::RecipeInput& input) {
  CAIRN_ASSIGN_OR_RETURN(const Listing listing, formats::ListInput(input.path, input.manifest));
  CAIRN_ASSIGN_OR_RETURN(input.digest, DigestCached(listing));
  input.stamp = listing.InputStamp();
  return absl::OkStatus();
}

absl::Status FileContentSource::Describe(spec::RecipeEnvironment& environment) {
  const std::string& path = environment.path;
  if (!path.starts_with('/')) return Invalid("'", path, "' is not an absolute path");
  CAIRN_ASSIGN_OR_RETURN(environment.type, TypeOfEnvironment(path));
  if (environment.type == kImageType) {
    CAIRN_ASSIGN_OR_RETURN(const Listing image, Listing::Of(path));
    CAIRN_ASSIGN_OR_RETURN(environment.digest, DigestCached(image));
    environment.stamp = image.InputStamp();
    return absl::OkStatus();
  }
  // PATH cannot hold a folder with a colon in its name, so the job would run another Python.
  if (path.find(':') != std::string::npos) return Invalid(path, " has a colon; rename it");
  CAIRN_ASSIGN_OR_RETURN(const Installed installed, Installed::In(path));
  environment.digest = installed.digest;
  environment.has_python = installed.python_version.starts_with("3.");
  return absl::OkStatus();
}

absl::StatusOr<std::string> FileContentSource::DigestCode(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) CAIRN_RETURN_IF_ERROR(CheckExists(path));
  CAIRN_ASSIGN_OR_RETURN(const Listing code, Listing::OfCode(paths));
  if (code.size_bytes() > kMostCodeBytes) {
    return Invalid("it is ", FormatBytes(code.size_bytes()), ", and at most ",
                   FormatBytes(kMostCodeBytes), " is copied; make the data in it an input");
  }
  CAIRN_ASSIGN_OR_RETURN(std::string digest, DigestCached(code));
  if (!keep_code_) return digest;
  return store_.KeepCode(code, digest);
}

}  // namespace cairn::server
