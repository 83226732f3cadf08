// The verbs that give a job's output: get and path.
#include "base/display.h"
#include "base/shell_word.h"
#include "base/status.h"
#include "client/cli/console/json.h"
#include "client/cli/console/terminal.h"
#include "client/cli/console/wording.h"
#include "client/cli/session/session.h"
#include "client/cli/verbs/verbs.h"

namespace cairn::cli {
namespace {

constexpr size_t kBlockBytes = 1 << 20;

absl::Status PrintFile(const fs::path& path) {
  for (int64_t offset = 0;; offset += kBlockBytes) {
    CAIRN_ASSIGN_OR_RETURN(const std::string bytes, ReadRange(path, offset, kBlockBytes));
    Write(bytes);
    CAIRN_RETURN_IF_ERROR(Flush());
    if (bytes.size() < kBlockBytes) return absl::OkStatus();
  }
}

// On standard error, since scripts read the value itself.
void WarnIfStale(const Arguments& arguments, const v1::Output& output) {
  if (output.stale().empty()) return;
  Warn(absl::StrCat(arguments.subject, " is stale: ", output.stale()));
}

}  // namespace

absl::Status Get(const Arguments& arguments) {
  Session session;
  CAIRN_ASSIGN_OR_RETURN(const v1::Output output, session.client().GetOutput(arguments.subject));
  WarnIfStale(arguments, output);
  if (arguments.json || output.path().empty()) {
    PrintLine(arguments.json ? ToJson(output, "stamp") : PlainValue(output.json()));
    return absl::OkStatus();
  }
  if (output.is_folder()) {
    return Invalid(arguments.subject, " is a folder; `cairn path ", ShellWord(arguments.subject),
                   "` says where it is");
  }
  if (session.owns_server()) {
    session.Close();  // The reader may take its time.
    return PrintFile(output.path());
  }
  return session.client().ReadOutput(arguments.subject, [](std::string_view bytes) {
    Write(bytes);
    return Flush().ok();
  });
}

absl::Status Path(const Arguments& arguments) {
  CAIRN_ASSIGN_OR_RETURN(const v1::Output output,
                         Session().client().GetOutput(arguments.subject, arguments.unfinished));
  WarnIfStale(arguments, output);
  if (output.path().empty()) {
    return Invalid(arguments.subject, " is a value, not a file; `cairn get ",
                   ShellWord(arguments.subject), "` prints it");
  }
  // A script needs the path as it is.
  PrintLine(arguments.json ? ToJson(output, "stamp")
            : IsTerminal() ? Printable(output.path())
                           : output.path());
  return absl::OkStatus();
}

}  // namespace cairn::cli
