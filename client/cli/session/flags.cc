#include "client/cli/session/flags.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/units.h"
#include "client/site/site.h"

namespace cairn::cli {
namespace {

// Takes the flags, or else what site.yaml says. A mistake in that file must not stop a worker whose
// jobs stage nothing. So it is kept as `refusal`, which only the jobs that do stage get to see.
absl::StatusOr<worker::ScratchOptions> ReadScratchOptions(const Arguments& arguments) {
  const auto& flags = arguments.worker;
  worker::ScratchOptions scratch;
  if (const absl::StatusOr<site::Site> site = site::ReadSite(Workspace::Locate()); site.ok()) {
    scratch = {site->scratch.path, site->scratch.limit_bytes};
  } else if (flags.scratch.empty() || flags.scratch_limit.empty()) {
    scratch.refusal = site.status().message();
  }
  if (!flags.scratch.empty()) {
    std::error_code ignored;
    const bool is_plain = flags.scratch != "none" && !flags.scratch.starts_with('$');
    scratch.path = is_plain ? fs::absolute(flags.scratch, ignored).native() : flags.scratch;
  }
  if (scratch.path == "none") scratch.refusal = "this worker's scratch folder is `none`";
  if (flags.scratch_limit.empty()) return scratch;
  const absl::StatusOr<int64_t> bytes = ParseBytes(flags.scratch_limit);
  if (!bytes.ok()) return WithContext(bytes.status(), "--scratch-limit");
  if (*bytes == 0)
    return Invalid("--scratch-limit must be above 0; `--scratch none` stages nothing");
  scratch.limit_bytes = *bytes;
  return scratch;
}

}  // namespace

absl::StatusOr<double> SecondsOf(std::string_view flag, const std::string& text) {
  absl::StatusOr<double> seconds = ParseSeconds(text);
  return seconds.ok() ? seconds : WithContext(seconds.status(), flag);
}

absl::Status ReadSeconds(std::string_view flag, const std::string& text, double& seconds) {
  if (text.empty()) return absl::OkStatus();
  CAIRN_ASSIGN_OR_RETURN(seconds, SecondsOf(flag, text));
  return absl::OkStatus();
}

absl::StatusOr<worker::Options> WorkerOptions(const Arguments& arguments) {
  const auto& flags = arguments.worker;
  worker::Options options = {
      .name = flags.name, .cpus = flags.cpus, .labels = flags.labels, .address = flags.address};
  if (!flags.memory.empty()) {
    const absl::StatusOr<int64_t> bytes = ParseBytes(flags.memory);
    if (!bytes.ok()) return WithContext(bytes.status(), "--mem");
    options.memory_bytes = *bytes;
  }
  if (flags.gpus) {
    options.gpus.emplace();
    for (const std::string_view part : absl::StrSplit(*flags.gpus, ',', absl::SkipWhitespace())) {
      const std::string id(absl::StripAsciiWhitespace(part));
      if (std::ranges::count(*options.gpus, id) > 0) return Invalid("--gpus names ", id, " twice");
      if (id != "none") options.gpus->push_back(id);
    }
  }
  options.share_gpus = flags.share_gpus;
  CAIRN_RETURN_IF_ERROR(ReadSeconds("--gpu-idle", flags.gpu_idle, options.gpu_idle_seconds));
  CAIRN_RETURN_IF_ERROR(ReadSeconds("--grace", flags.grace, options.grace_seconds));
  CAIRN_RETURN_IF_ERROR(ReadSeconds("--file-wait", flags.file_wait, options.file_wait_seconds));
  CAIRN_RETURN_IF_ERROR(ReadSeconds("--idle", flags.idle, options.idle_seconds));
  if (!flags.time_left.empty()) {
    CAIRN_RETURN_IF_ERROR(
        ReadSeconds("--time-left", flags.time_left, options.seconds_left.emplace()));
  }
  CAIRN_ASSIGN_OR_RETURN(options.scratch, ReadScratchOptions(arguments));
  return options;
}

}  // namespace cairn::cli
