#include "worker/agent/environment/record.h"

#include <sys/stat.h>

#include <ctime>
#include <span>
#include <vector>

#include "absl/strings/str_split.h"
#include "base/text.h"
#include "worker/agent/common/file_times.h"

namespace cairn::worker {
namespace {

// pip fills a package's folder some time after it has made it.
constexpr int64_t kSecondsToInstall = 60;
// A job that makes and tries environments may have any number.
constexpr size_t kMostPythons = 20;
constexpr size_t kMostPackageFolders = 1000;

}  // namespace

std::shared_ptr<const OriginMemory::Origins> OriginMemory::Of(const fs::path& folder) {
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0) return std::make_shared<Origins>();
  const int64_t changed_ns = InNanoseconds(status.st_ctim);
  {
    const std::lock_guard lock(mutex_);
    const auto known = known_.find(folder);
    if (known != known_.end() && known->second.first == changed_ns) return known->second.second;
  }
  const auto origins = std::make_shared<Origins>();
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().extension() != ".dist-info") continue;
    if (std::string origin = OriginOf(entry->path()); !origin.empty())
      origins->emplace(entry->path().filename(), std::move(origin));
  }
  if (error || std::time(nullptr) - status.st_ctim.tv_sec < kSecondsToInstall) return origins;
  const std::lock_guard lock(mutex_);
  if (known_.size() >= kMostPackageFolders) known_.clear();
  known_[folder] = {changed_ns, origins};
  return origins;
}

void SoftwareRecorder::Take(std::string_view fields) {
  constexpr size_t kHeadingFields = 3;
  const std::vector<std::string_view> parts = absl::StrSplit(fields, absl::ByChar('\0'));
  if (parts.size() <= kHeadingFields) return;
  const fs::path interpreter = fs::path(ToValidUtf8(parts[0])).lexically_normal();
  const std::pair key(interpreter.parent_path().native(), ToValidUtf8(parts[1]));
  if (pythons_.size() == kMostPythons && !pythons_.contains(key)) return;
  Python& python = pythons_.try_emplace(key, interpreter.native()).first->second;
  std::shared_ptr<const OriginMemory::Origins> origins;
  for (const std::string_view name : std::span(parts).subspan(kHeadingFields)) {
    if (const std::optional<Package> package = CondaPackageOf(name))
      conda_packages_.insert(*package);
    // Python lists its folders in the order in which it searches them.
    std::optional<Package> package = PythonPackageOf(name);
    if (!package || python.packages.contains(package->first)) continue;
    // An image's folders are not this machine's, and its digest says where all came from.
    if (job_.own_environment().type() != kImageType) {
      if (origins == nullptr) origins = origins_.Of(parts[2]);
      if (const auto origin = origins->find(name); origin != origins->end())
        package->second += origin->second;
    }
    python.packages.insert(*std::move(package));
  }
}

void SoftwareRecorder::Fill(v1::Report& report) const {
  if (!job_.has_own_environment() && pythons_.empty()) return;
  v1::Software& software = *report.mutable_software() = v1::Software();
  const v1::EnvironmentCheck& environment = job_.own_environment();
  software.set_type(environment.type());
  software.set_path(environment.path());
  software.set_digest(installed_ ? installed_->digest : environment.digest());
  const auto add = [&](const std::string& path, const std::string& version,
                       const Packages& packages) {
    v1::Python& python = *software.add_pythons();
    python.set_interpreter(path);
    python.set_version(version);
    python.mutable_packages()->insert(packages.begin(), packages.end());
  };
  for (const auto& [key, python] : pythons_) add(python.interpreter, key.second, python.packages);
  if (installed_) {
    // The hooks are not in every process, so it may have run unseen.
    if (pythons_.empty() && !installed_->python_version.empty())
      add(environment.path() + "/bin/python3", installed_->python_version, installed_->packages);
    const Packages& packages = installed_->conda_packages;
    software.mutable_conda_packages()->insert(packages.begin(), packages.end());
  }
  software.mutable_conda_packages()->insert(conda_packages_.begin(), conda_packages_.end());
}

}  // namespace cairn::worker
