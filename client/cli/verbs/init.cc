// The verb init writes one of the files in starters/.
#include <fcntl.h>

#include "absl/strings/ascii.h"
#include "base/display.h"
#include "base/shell_word.h"
#include "base/status.h"
#include "client/cli/console/terminal.h"
#include "client/cli/console/wording.h"
#include "client/cli/verbs/verbs.h"
#include "storage/files/file.h"

namespace cairn {

std::string_view EmbeddedFile(std::string_view name);

namespace cli {

absl::Status Init(const Arguments& arguments) {
  fs::path path = arguments.subject.empty() ? "experiment.yaml" : arguments.subject;
  if (std::error_code ignored; fs::is_directory(path, ignored) || !path.has_extension()) {
    path /= "experiment.yaml";
  }
  const std::string ending = absl::AsciiStrToLower(path.extension().native());
  const bool python = ending == ".py";
  if (!python && ending != ".yaml" && ending != ".yml") {
    return Invalid("there is no starter for ", path.native(), "; name a .yaml or .py file");
  }
  if (path.has_parent_path()) CAIRN_RETURN_IF_ERROR(MakeFolders(path.parent_path()));
  const absl::StatusOr<Descriptor> file = OpenFile(path, O_WRONLY | O_CREAT | O_EXCL);
  if (absl::IsAlreadyExists(file.status())) {
    return Invalid(path.native(),
                   " is there already; name another file, as in `cairn init b.yaml`");
  }
  CAIRN_RETURN_IF_ERROR(file.status());
  CAIRN_RETURN_IF_ERROR(
      WriteAll(*file, EmbeddedFile(python ? "recipe.py" : "experiment.yaml"), path));
  PrintLine("Wrote ", Printable(path.native()), "; `cairn run ", ShellWord(path.native()),
            "` runs it.");
  return absl::OkStatus();
}

}  // namespace cli
}  // namespace cairn
