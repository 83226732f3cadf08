#include "worker/toolkit/tasks/keep_input.h"

#include "base/status.h"

namespace cairn::tasks {

absl::Status KeepInput(const fs::path& input, const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(input, error);
  if (error) return FileError(error.value(), "read", input);
  if (fs::is_directory(status)) {
    CAIRN_RETURN_IF_ERROR(MakeFolders(path));
    for (fs::directory_iterator entry(input, error), end; !error && entry != end;
         entry.increment(error)) {
      CAIRN_RETURN_IF_ERROR(KeepInput(entry->path(), path / entry->path().filename()));
    }
    return error ? FileError(error.value(), "list", input) : absl::OkStatus();
  }
  if (fs::equivalent(input, path, error)) return absl::OkStatus();
  CAIRN_RETURN_IF_ERROR(RemoveAll(path));
  const bool writable = (status.permissions() & fs::perms::owner_write) != fs::perms::none;
  return writable ? Copy(input, path) : LinkOrCopy(input, path);
}

}  // namespace cairn::tasks
